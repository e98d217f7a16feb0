"""The multinomial distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.domains import Shape
from jaxmle._core.node import constant, parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws, outcomes
from jaxmle._families.dirichlet import tail_sums
from jaxmle._families.proportions import Die, root_change, rounding_in
from jaxmle._numerics import special


class Multinomial(Die):
    """How often each face comes up in `total_count` rolls of a die with probabilities `probs`.

    `total_count` is never estimated, and may have an entry for each row. The estimate of `probs`
    is each face's share of all rolls.
    """

    total_count: Array = constant(domains.count)
    probs: Array = parameter(domains.simplex)

    event_ndim = 1
    support = domains.count

    def log_prob(self, x: Array) -> Array:
        return _log_mass(x, self.total_count, self.probs)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        def take_share(left: Array, face: tuple[Array, Array]) -> tuple[Array, Array]:
            count = draws.binomial(face[0], left, face[1])
            return left - count, count

        remaining = tail_sums(self.probs)
        shares = jnp.moveaxis(self.probs / jnp.where(remaining > 0, remaining, 1), -1, 0)
        total = jnp.full(shape + self._batch_shape, self.total_count, self._dtype)
        _, counts = jax.lax.scan(take_share, total, (jax.random.split(key, len(shares)), shares))
        return jnp.moveaxis(counts, 0, -1).astype(int)

    @property
    def mean(self) -> Array:
        return self.total_count[..., None] * self.probs

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.probs)

    def _statistics(self, rows: Rows) -> Array:
        return rows.sum(rows.x)

    def _standardized_change(self, other: Self) -> Array:
        return jnp.sqrt(self.total_count) * root_change(self.probs, other.probs)

    def _accepts(self, rows: Rows) -> Array:
        return super()._accepts(rows) & _adds_up(rows.x, outcomes.trials(self, rows))

    def _describe_support(self) -> str:
        return "whole numbers that are not negative and sum to total_count"

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        return outcomes.bind_trials(self, rows)

    def _log_probs(self, rows: Rows) -> Array:
        if not rows.complete:
            return super()._log_probs(rows)
        return self._replace(total_count=outcomes.trials(self, rows)).log_prob(rows.x)


def _adds_up(x: Array, total: Array) -> Array:
    """Exactly so, unless the counts are too large for the dtype to hold."""
    eps = jnp.finfo(x.dtype).eps
    return jnp.abs(x.sum(-1) - total) <= jnp.where(total * eps > 2, 4 * eps * total, 0)


@special.elementwise
def _log_mass(x: Array, total: Array, probs: Array) -> Array:
    """Independent Poisson counts, given their sum."""
    counts = special.poisson_log_mass(x, total[..., None] * probs).sum(-1)
    # This term makes the gradient x / probs off the simplex too, as the Lagrangian solver needs.
    excess = probs.sum(-1) - 1
    off_simplex = total * (excess - rounding_in(excess))
    log_mass = counts + special.log_factorial_remainder(total) + off_simplex
    return jnp.where(_adds_up(x, total), log_mass, -jnp.inf)
