"""The Weibull distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.gev import standard_variance
from jaxmle._families.gumbel import Gumbel
from jaxmle._numerics import special


class Weibull(Distribution):
    """A lifetime with P(X > x) = exp(−(x / scale)^concentration).

    Newton's method finds the estimates.
    """

    concentration: Array = parameter(domains.positive)
    scale: Array = parameter(domains.positive)

    support = domains.positive
    _spike = ("scale", "concentration")

    def log_prob(self, x: Array) -> Array:
        t = self._log_cumulative_hazard(x)
        return t - special.bounded_exp(t) + jnp.log(self.concentration) - jnp.log(x)

    def log_cdf(self, x: Array) -> Array:
        return special.log1mexp_exp(self._log_cumulative_hazard(x))

    def log_sf(self, x: Array) -> Array:
        return -special.bounded_exp(self._log_cumulative_hazard(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        noise = draws.gumbel(key, shape + self._batch_shape, self._dtype)
        return draws.positive(self.scale * jnp.exp(-noise / self.concentration))

    @property
    def mean(self) -> Array:
        return self.scale * jnp.exp(jax.lax.lgamma(1 + 1 / self.concentration))

    @property
    def variance(self) -> Array:
        return (self.scale / self.concentration) ** 2 * standard_variance(-1 / self.concentration)

    def _log_cumulative_hazard(self, x: Array) -> Array:
        return self.concentration * special.log_ratio(x, self.scale)

    def _start(self, rows: Rows) -> Self:
        # log(pivot / x) has a Gumbel distribution.
        pivot = rows.x.max() if self.scale is None else self.scale
        template = Gumbel()._replace(
            loc=None if self.scale is None else jnp.zeros_like(pivot),
            scale=None if self.concentration is None else 1 / self.concentration,
        )
        gumbel = template._start(rows.replace(x=special.log_ratio(pivot, rows.x)))
        return self._fill(concentration=1 / gumbel.scale, scale=pivot * jnp.exp(-gumbel.loc))

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.scale[None], self.scale[None] / self.concentration
