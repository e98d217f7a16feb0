"""The normal distribution."""

import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families.moments import Moments, centre_and_spread
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class Normal(Distribution):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    The estimates are the mean and the standard deviation that divides by N.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.standard_deviation)

    _estimator = Estimator.CLOSED
    _is_normal = True

    def log_prob(self, x: Array) -> Array:
        return -(self._standardize(x) ** 2) / 2 + self._log_peak()

    def log_cdf(self, x: Array) -> Array:
        return special.log_ndtr(self._standardize(x))

    def log_sf(self, x: Array) -> Array:
        return special.log_ndtr(-self._standardize(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        noise = jax.random.normal(key, shape + self._batch_shape, self._dtype)
        return self.loc + self.scale * noise

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self._batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(self.scale**2, self._batch_shape)

    def _standardize(self, x: Array) -> Array:
        return divide(x - self.loc, self.scale)

    def _log_peak(self) -> Array:
        return -jnp.log(self.scale) - math.log(2 * math.pi) / 2

    def _start(self, rows: Rows) -> Self:
        loc, scale = centre_and_spread(rows, rows.x, self.loc)
        return self._fill(loc=loc, scale=scale)

    def _statistics(self, rows: Rows) -> Moments:
        z, count = self._standardize(rows.x), rows.weight.sum()
        return Moments(count, rows.sum(z), rows.sum(z**2), count)

    def _log_ratio(self, anchor: Self, statistics: Moments) -> Array:
        shift, shrink = anchor._standardize(self.loc), divide(anchor.scale, self.scale)
        squares = statistics.second + shift * (statistics.weight * shift - 2 * statistics.first)
        return statistics.weight * jnp.log(shrink) - (squares * shrink**2 - statistics.second) / 2

    def _own_log_likelihood(self, statistics: Moments) -> Array:
        return statistics.weight * self._log_peak() - statistics.second / 2

    def _estimate(self, statistics: Moments, template: Self) -> Self:
        shift = statistics.first / statistics.weight if template.loc is None else 0
        variance = jnp.maximum(statistics.second - shift * statistics.first, 0) / statistics.divisor
        return template._fill(
            loc=self.loc + self.scale * shift, scale=self.scale * jnp.sqrt(variance)
        )

    def _standardized_change(self, other: Self) -> Array:
        change = jnp.stack([other.loc - self.loc, math.sqrt(2) * (other.scale - self.scale)])
        return change / self.scale

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Moments | None:
        if not isinstance(conjugate := prior.get("loc"), NormalInverseWishart):
            return None
        count, first, second, divisor = conjugate._moments(self.loc[..., None])
        return Moments(
            count, first[..., 0] / self.scale, second[..., 0, 0] / self.scale**2, divisor
        )

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]
