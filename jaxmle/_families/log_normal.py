"""The log-normal distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.moments import Moments
from jaxmle._families.normal import Normal
from jaxmle._numerics import special


class LogNormal(Distribution):
    """A positive number whose logarithm is normal, with mean `loc` and deviation `scale`.

    The estimates are the normal's, of the logarithms.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.standard_deviation)

    support = domains.positive
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return self._normal().log_prob(jnp.log(x)) - jnp.log(x)

    def log_cdf(self, x: Array) -> Array:
        return special.log_ndtr(self._normal()._standardize(jnp.log(x)))

    def log_sf(self, x: Array) -> Array:
        return special.log_ndtr(-self._normal()._standardize(jnp.log(x)))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        return draws.positive(jnp.exp(self._normal().sample(key, shape)))

    @property
    def mean(self) -> Array:
        return jnp.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Array:
        return self.mean**2 * jnp.expm1(self.scale**2)

    def _normal(self) -> Normal:
        return Normal()._replace(loc=self.loc, scale=self.scale)

    def _start(self, rows: Rows) -> Self:
        return self._fill(**vars(self._normal()._start(_logs(rows))))

    def _statistics(self, rows: Rows) -> Moments:
        return self._normal()._statistics(_logs(rows))

    def _log_ratio(self, anchor: Self, statistics: Moments) -> Array:
        return self._normal()._log_ratio(anchor._normal(), statistics)

    def _estimate(self, statistics: Moments, template: Self) -> Self:
        return template._fill(**vars(self._normal()._estimate(statistics, template._normal())))

    def _standardized_change(self, other: Self) -> Array:
        return self._normal()._standardized_change(other._normal())

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        median = jnp.exp(self.loc)[None]
        return median, median * self.scale


def _logs(rows: Rows) -> Rows:
    return rows.replace(x=jnp.log(rows.x))
