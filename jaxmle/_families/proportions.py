"""Arithmetic on probabilities and rates that stays exact at zero."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.rows import Rows
from jaxmle._families.dirichlet import Dirichlet


class Die(Distribution):
    """A family whose statistics are a count for each face, and whose `probs` are their shares."""

    if TYPE_CHECKING:
        probs: Array

    _estimator = Estimator.CLOSED

    def _start(self, rows: Rows) -> Self:
        return self._estimate(self._statistics(rows) / rows.weight.sum() * len(rows) + 0.5, self)

    def _log_ratio(self, anchor: Self, statistics: Array) -> Array:
        excess = rounding_in(jnp.sum(self.probs - anchor.probs))
        return jnp.sum(log_ratio(statistics, self.probs, anchor.probs)) - statistics.sum() * excess

    def _estimate(self, statistics: Array, template: Self) -> Self:
        counts = jnp.maximum(statistics, 0)
        return template._fill(probs=counts / counts.sum())

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Array | None:
        dirichlet = prior.get("probs")
        return dirichlet.concentration - 1 if isinstance(dirichlet, Dirichlet) else None


def proportion(successes: Array, failures: Array) -> Array:
    """The share of successes, which rounding never turns into 1 while there is a failure."""
    successes, failures = jnp.maximum(successes, 0), jnp.maximum(failures, 0)
    share = successes / (successes + failures)
    return jnp.where(failures > 0, jnp.minimum(share, 1 - jnp.finfo(share.dtype).epsneg), share)


def log_ratio(count: Array, new: Array, old: Array) -> Array:
    """count · log(new / old), which is 0 with a zero gradient where the count is."""
    seen = count != 0
    new, old = jnp.where(seen, new, 1), jnp.where(seen, old, 1)
    # A large count would magnify the rounding of a ratio near 1.
    near = jnp.abs(new - old) < old / 2
    return count * jnp.where(
        near, jnp.log1p(jnp.where(near, new - old, 0) / old), jnp.log(new / old)
    )


def rounding_in(excess: Array) -> Array:
    """An excess in a sum of probabilities if it is only rounding, which large counts magnify."""
    return lax.stop_gradient(
        jnp.where(jnp.abs(excess) < 8 * jnp.finfo(excess.dtype).eps, excess, 0)
    )


def root_change(old: Array, new: Array) -> Array:
    """The change in 2√p, the coordinates in which a count has unit information."""
    total = jnp.sqrt(old) + jnp.sqrt(new)
    return jnp.ravel(2 * (new - old) / jnp.where(total > 0, total, 1))
