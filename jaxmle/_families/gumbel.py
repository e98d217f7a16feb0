"""The Gumbel distribution."""

import math
from typing import Self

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
from jaxmle._numerics.scaling import divide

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
        model = self._fill(scale=jnp.maximum(spread, (centre - lowest) / _LOWEST_START))
        # The best loc for that scale.
        heights = rows.sum(jnp.exp((lowest - rows.x) / model.scale)) / rows.weight.sum()
        return model._fill(loc=lowest - model.scale * jnp.log(heights))

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]
