"""The Bernoulli distribution."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families.beta import Beta
from jaxmle._families.proportions import log_ratio, proportion, root_change


class Outcomes(NamedTuple):
    successes: Array
    failures: Array


class Bernoulli(Distribution):
    """One toss of a coin: 1 with probability `probs`, and otherwise 0.

    The estimate is the share of ones, N₁ / N.
    """

    probs: Array = parameter(domains.unit_interval)

    support = domains.binary
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        one = x == 1
        success, failure = jnp.where(one, self.probs, 1), jnp.where(one, 0, self.probs)
        return jnp.log(success) + jnp.log1p(-failure)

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
        successes = log_ratio(statistics.successes, self.probs, anchor.probs)
        return successes + log_ratio(statistics.failures, 1 - self.probs, 1 - anchor.probs)

    def _estimate(self, statistics: Outcomes, template: Self) -> Self:
        return template._fill(probs=proportion(*statistics))

    def _standardized_change(self, other: Self) -> Array:
        old, new = (jnp.stack([model.probs, 1 - model.probs]) for model in (self, other))
        return root_change(old, new)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Outcomes | None:
        beta = prior.get("probs")
        return Outcomes(beta.alpha - 1, beta.beta - 1) if isinstance(beta, Beta) else None
