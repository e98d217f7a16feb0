"""The binomial distribution."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import constant, parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws, outcomes
from jaxmle._families.outcomes import Outcomes
from jaxmle._families.proportions import proportion
from jaxmle._numerics import special


class Binomial(Distribution):
    """The successes in `total_count` trials, each of which succeeds with probability `probs`.

    `total_count` is never estimated, and may have an entry for each row. The estimate of `probs`
    is the share of all trials that succeeded.
    """

    total_count: Array = constant(domains.count)
    probs: Array = parameter(domains.unit_interval)

    support = domains.count
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return special.binomial_log_mass(x, self.total_count, self.probs)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        probs = jnp.full(shape + self._batch_shape, self.probs, self._dtype)
        return draws.binomial(key, self.total_count, probs).astype(int)

    @property
    def mean(self) -> Array:
        return self.total_count * self.probs

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.probs)

    def _start(self, rows: Rows) -> Self:
        successes, failures = (n / rows.weight.sum() * len(rows) for n in self._statistics(rows))
        return self._fill(probs=proportion(successes + 0.5, failures + 0.5))

    def _statistics(self, rows: Rows) -> Outcomes:
        return Outcomes(rows.sum(rows.x), rows.sum(outcomes.trials(self, rows) - rows.x))

    def _log_ratio(self, anchor: Self, statistics: Outcomes) -> Array:
        return outcomes.log_ratio(statistics, self.probs, anchor.probs)

    def _estimate(self, statistics: Outcomes, template: Self) -> Self:
        return template._fill(probs=proportion(*statistics))

    def _standardized_change(self, other: Self) -> Array:
        return jnp.sqrt(self.total_count) * outcomes.root_change(self.probs, other.probs)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Outcomes | None:
        return outcomes.beta_outcomes(prior)

    def _accepts(self, rows: Rows) -> Array:
        return super()._accepts(rows) & (rows.x <= outcomes.trials(self, rows))

    def _describe_support(self) -> str:
        return "a whole number from 0 to total_count"

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        return outcomes.bind_trials(self, rows)

    def _log_probs(self, rows: Rows) -> Array:
        return self._replace(total_count=outcomes.trials(self, rows)).log_prob(rows.x)
