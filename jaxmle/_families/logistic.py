"""The logistic distribution."""

import math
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
from jaxmle._families.quantiles import mean_deviation, quantiles
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class Logistic(Distribution):
    """The distribution with P(X ≤ x) = 1 / (1 + exp(−(x − loc) / scale)).

    Newton's method finds the estimates.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.positive)

    def log_prob(self, x: Array) -> Array:
        z = self._standardize(x)
        distance = jnp.where(z < 0, -z, z)
        return -distance - 2 * jnp.log1p(jnp.exp(-distance)) - jnp.log(self.scale)

    def log_cdf(self, x: Array) -> Array:
        return special.log_sigmoid(self._standardize(x))

    def log_sf(self, x: Array) -> Array:
        return special.log_sigmoid(-self._standardize(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        level = draws.open_uniform(key, shape + self._batch_shape, self._dtype)
        return self.loc + self.scale * jax.scipy.special.logit(level)

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self._batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to((math.pi * self.scale) ** 2 / 3, self._batch_shape)

    def _standardize(self, x: Array) -> Array:
        return divide(x - self.loc, self.scale)

    def _start(self, rows: Rows) -> Self:
        if self.loc is None and self.scale is not None:
            # Far from every row, in units of the held scale, the likelihood has no curvature.
            return self._fill(loc=quantiles(rows, rows.x, (0.5,))[0])
        model = self._fill(loc=rows.mean(rows.x))
        return model._fill(scale=mean_deviation(rows, rows.x, model.loc) / math.log(4))

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]
