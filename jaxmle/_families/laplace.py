"""The Laplace distribution."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.medians import Histogram, histogram
from jaxmle._families.quantiles import mean_deviation, quantiles
from jaxmle._numerics.scaling import divide
from jaxmle._numerics.special.rules import with_partials


class Laplace(Distribution):
    """The double exponential distribution, with density exp(−|x − loc| / scale) / (2 scale).

    The estimates are the median and the mean distance from it. Large data start from a sample's
    median, and each pass over the rows closes in on their own.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.positive)

    _estimator = Estimator.ITERATED

    def log_prob(self, x: Array) -> Array:
        z = self._standardize(x)
        return -jnp.sign(z) * z - jnp.log(2 * self.scale)

    def log_cdf(self, x: Array) -> Array:
        return _standard_log_cdf(self._standardize(x))

    def log_sf(self, x: Array) -> Array:
        return _standard_log_cdf(-self._standardize(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        level = 2 * draws.open_uniform(key, shape + self._batch_shape, self._dtype) - 1
        return self.loc - self.scale * jnp.sign(level) * jnp.log1p(-jnp.abs(level))

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self._batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(2 * self.scale**2, self._batch_shape)

    def _standardize(self, x: Array) -> Array:
        return divide(x - self.loc, self.scale)

    def _log_probs(self, rows: Rows) -> Array:
        # Newton's method sees no curvature in |r|, so it is shown that of reweighted least
        # squares, 1 / |r|, and a parabola within rounding of the kink. No value changes.
        r, eps = rows.x - self.loc, float(jnp.finfo(rows.dtype).eps)
        reach = jax.lax.stop_gradient(eps ** (2 / 3) * self.scale + 2 * eps * jnp.abs(self.loc))
        exact = -divide(_distance(r, reach), self.scale) - jnp.log(2 * self.scale)
        if rows.bounds is None:
            return exact
        return jnp.where(rows.bounds[0] == rows.bounds[1], exact, super()._log_probs(rows))

    def _start(self, rows: Rows) -> Self:
        model = self._fill(loc=quantiles(rows, rows.x, (0.5,))[0])
        return model._fill(scale=mean_deviation(rows, rows.x, model.loc))

    def _statistics(self, rows: Rows) -> Histogram:
        return histogram(self._standardize(rows.x), rows.weight)

    def _own_log_likelihood(self, statistics: Histogram) -> Array:
        distance = statistics.total_distance(jnp.zeros_like(self.loc))
        return -statistics.weight.sum() * jnp.log(2 * self.scale) - distance

    def _estimate(self, statistics: Histogram, template: Self) -> Self:
        shift = statistics.toward_median() if template.loc is None else jnp.zeros_like(self.loc)
        distance = statistics.total_distance(shift) / statistics.weight.sum()
        return template._fill(loc=self.loc + self.scale * shift, scale=self.scale * distance)

    def _standardized_change(self, other: Self) -> Array:
        return jnp.stack([other.loc - self.loc, other.scale - self.scale]) / self.scale

    def _has_kinks(self) -> bool:
        return self.loc is None

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]


@with_partials(lambda r, reach: 1 / jnp.maximum(jnp.abs(r), reach), lambda r, reach: 0 * r)
def _rounded_sign(r: Array, reach: Array) -> Array:
    return r / jnp.maximum(jnp.abs(r), reach)


@with_partials(_rounded_sign, lambda r, reach: 0 * r)
def _distance(r: Array, reach: Array) -> Array:
    return jnp.abs(r)


def _standard_log_cdf(z: Array) -> Array:
    return jnp.where(z < 0, z - math.log(2), jnp.log1p(-jnp.exp(-jnp.abs(z)) / 2))
