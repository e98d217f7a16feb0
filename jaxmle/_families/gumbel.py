"""The Gumbel distribution."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.quantiles import mean_deviation
from jaxmle._numerics import special
from jaxmle._numerics.fence import fence
from jaxmle._numerics.scaling import divide

_REFINEMENTS = 3
_LOWEST_START = 6
"""How many scales below `loc` a start may leave a row. The density falls as exp(−exp(·))."""


class Gumbel(Distribution):
    """The distribution of a maximum, with P(X ≤ x) = exp(−exp(−(x − loc) / scale)).

    Newton's method finds the estimates.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.positive)

    def log_prob(self, x: Array) -> Array:
        z = self._standardize(x)
        return -z - special.bounded_exp(-z) - jnp.log(self.scale)

    def log_cdf(self, x: Array) -> Array:
        return -special.bounded_exp(-self._standardize(x))

    def log_sf(self, x: Array) -> Array:
        return special.log1mexp_exp(-self._standardize(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        return self.loc + self.scale * draws.gumbel(key, shape + self._batch_shape, self._dtype)

    @property
    def mean(self) -> Array:
        return self.loc + np.euler_gamma * self.scale

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to((math.pi * self.scale) ** 2 / 6, self._batch_shape)

    def _standardize(self, x: Array) -> Array:
        return divide(x - self.loc, self.scale)

    def _start(self, rows: Rows) -> Self:
        centre, lowest = rows.mean(rows.x) if self.loc is None else self.loc, rows.x.min()
        spread = mean_deviation(rows, rows.x, centre)
        least = (centre - lowest) / _LOWEST_START

        def refine(_: int, scale: Array) -> Array:
            """Newton's step on the profile likelihood, at a fifth of the cost of a general one."""
            z = (rows.x - lowest) * (1 / scale)
            tilted = rows.weight * jnp.exp(-z)
            total, first, second = (jnp.sum(fence(tilted * z**power)) for power in range(3))
            mean = first / total
            variance = second / total - mean**2
            new = (scale * (variance - mean) + (centre - lowest)) / (1 + variance)
            return jnp.where(new > least, new, scale)

        scale = jnp.maximum(spread, least)
        if self.loc is None and self.scale is None:
            scale = jax.lax.fori_loop(0, _REFINEMENTS, refine, scale)
        model = self._fill(scale=scale)
        # The best loc for that scale.
        heights = rows.sum(jnp.exp((lowest - rows.x) / model.scale)) / rows.weight.sum()
        return model._fill(loc=lowest - model.scale * jnp.log(heights))

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]
