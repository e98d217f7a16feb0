"""The exponential distribution."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.events import Events, gamma_events
from jaxmle._numerics import special
from jaxmle._numerics.reductions import row_sum
from jaxmle._numerics.scaling import divide


class Exponential(Distribution):
    """The wait for an event that occurs at a constant `rate`.

    The estimate is the reciprocal of the mean.
    """

    rate: Array = parameter(domains.positive)

    support = domains.nonnegative
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return jnp.log(self.rate) - self.rate * x

    def log_cdf(self, x: Array) -> Array:
        log_hazard = special.log_ratio(jnp.where(x > 0, x, 1), divide(1.0, self.rate))
        return jnp.where(x > 0, special.log1mexp_exp(log_hazard), -jnp.inf)

    def log_sf(self, x: Array) -> Array:
        return -self.rate * x

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        return -jnp.log(draws.open_uniform(key, shape + self._batch_shape, self._dtype)) / self.rate

    @property
    def mean(self) -> Array:
        return 1 / self.rate

    @property
    def variance(self) -> Array:
        return self.mean**2

    def _start(self, rows: Rows) -> Self:
        mean = rows.mean(rows.x)
        return self._fill(rate=1 / jnp.where(mean > 0, mean, 1))

    def _statistics(self, rows: Rows) -> Events:
        waits = jnp.where(rows.x < 0, jnp.nan, rows.x)
        return Events(rows.weight.sum(), row_sum(waits * rows.weight))

    def _own_log_likelihood(self, statistics: Events) -> Array:
        return statistics.number * jnp.log(self.rate) - self.rate * statistics.exposure

    def _log_ratio(self, anchor: Self, statistics: Events) -> Array:
        return statistics.log_ratio(self.rate, anchor.rate)

    def _estimate(self, statistics: Events, template: Self) -> Self:
        return template._fill(rate=statistics.rate)

    def _standardized_change(self, other: Self) -> Array:
        return jnp.ravel((other.rate - self.rate) / self.rate)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Events | None:
        return gamma_events(prior)

    def _explain(self, template: Self, rows: Rows) -> str | None:
        if not rows.complete or rows.sum(rows.x) > 0:
            return super()._explain(template, rows)
        return "Every value is 0, so the rate has no finite estimate. Give it a Gamma prior."
