"""The Poisson distribution."""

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
from jaxmle._families.proportions import root_change
from jaxmle._numerics import special


class Poisson(Distribution):
    """The number of events that occur independently, `rate` of them on average.

    The estimate is the mean count.
    """

    rate: Array = parameter(domains.nonnegative)

    support = domains.count
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return special.poisson_log_mass(x, self.rate)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        rate = jnp.full(shape + self._batch_shape, self.rate, self._dtype)
        return draws.poisson(key, rate).astype(int)

    @property
    def mean(self) -> Array:
        return self.rate

    @property
    def variance(self) -> Array:
        return self.rate

    def _start(self, rows: Rows) -> Self:
        return self._fill(rate=rows.mean(rows.x) + 0.5 / len(rows))

    def _statistics(self, rows: Rows) -> Events:
        return Events(rows.sum(rows.x), rows.weight.sum())

    def _log_ratio(self, anchor: Self, statistics: Events) -> Array:
        return statistics.log_ratio(self.rate, anchor.rate)

    def _estimate(self, statistics: Events, template: Self) -> Self:
        return template._fill(rate=statistics.rate)

    def _standardized_change(self, other: Self) -> Array:
        return root_change(self.rate, other.rate)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Events | None:
        return gamma_events(prior)
