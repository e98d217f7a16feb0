"""The Bernoulli distribution."""

from collections.abc import Mapping
from typing import Any, Self

import jax
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import outcomes
from jaxmle._families.outcomes import Outcomes
from jaxmle._families.proportions import proportion
from jaxmle._numerics import special


class Bernoulli(Distribution):
    """One toss of a coin: 1 with probability `probs`, and otherwise 0.

    The estimate is the share of ones, N₁ / N.
    """

    probs: Array = parameter(domains.unit_interval)

    support = domains.binary
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return special.xlogy(x, self.probs) + special.xlog1py(1 - x, -self.probs)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        return jax.random.bernoulli(key, self.probs, shape + self._batch_shape).astype(int)

    @property
    def mean(self) -> Array:
        return self.probs

    @property
    def variance(self) -> Array:
        return self.probs * (1 - self.probs)

    def _start(self, rows: Rows) -> Self:
        return self._fill(probs=(rows.mean(rows.x) * len(rows) + 0.5) / (len(rows) + 1))

    def _statistics(self, rows: Rows) -> Outcomes:
        return Outcomes(rows.sum(rows.x), rows.sum(1 - rows.x))

    def _log_ratio(self, anchor: Self, statistics: Outcomes) -> Array:
        return outcomes.log_ratio(statistics, self.probs, anchor.probs)

    def _estimate(self, statistics: Outcomes, template: Self) -> Self:
        return template._fill(probs=proportion(*statistics))

    def _standardized_change(self, other: Self) -> Array:
        return outcomes.root_change(self.probs, other.probs)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Outcomes | None:
        return outcomes.beta_outcomes(prior)
