"""The geometric distribution."""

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
from jaxmle._families import outcomes
from jaxmle._families.outcomes import Outcomes
from jaxmle._families.proportions import proportion
from jaxmle._numerics import special


class Geometric(Distribution):
    """The failures before the first success, in trials that succeed with probability `probs`.

    The estimate is 1 / (1 + the mean count).
    """

    probs: Array = parameter(domains.unit_interval)

    support = domains.count
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return special.xlogy(jnp.ones_like(x), self.probs) + special.xlog1py(x, -self.probs)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        wait = jax.random.exponential(key, shape + self._batch_shape, self._dtype)
        return jnp.floor(wait / -jnp.log1p(-self.probs)).astype(int)

    @property
    def mean(self) -> Array:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Array:
        return self.mean / self.probs

    def _start(self, rows: Rows) -> Self:
        return self._fill(probs=1 / (1 + rows.mean(rows.x) + 0.5 / len(rows)))

    def _statistics(self, rows: Rows) -> Outcomes:
        return Outcomes(rows.weight.sum(), rows.sum(rows.x))

    def _log_ratio(self, anchor: Self, statistics: Outcomes) -> Array:
        return outcomes.log_ratio(statistics, self.probs, anchor.probs)

    def _estimate(self, statistics: Outcomes, template: Self) -> Self:
        return template._fill(probs=proportion(*statistics))

    def _standardized_change(self, other: Self) -> Array:
        return outcomes.root_change(self.probs, other.probs) / jnp.sqrt(self.probs)

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Outcomes | None:
        return outcomes.beta_outcomes(prior)
