"""The rows that a mixture search works on: small data whole, and samples of large data."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmle._core.rows import Rows
from jaxmle._fitting.problem import Problem

_POOL_SIZE = 2**18
_MIN_SIZE = 4096
_MAX_CELLS = 2**19


def size_for(problem: Problem) -> int:
    """Enough rows for each component's parameters, as a power of two."""
    columns = _num_columns(problem.rows)
    per_component = 256 if _is_diagonal(problem) else max(256, 24 * columns)
    count = problem.template.num_components
    # The search holds a few numbers for each row and component, so many components get fewer rows.
    wanted = count * min(max(_MAX_CELLS // count**2, per_component // 4), per_component)
    return max(_MIN_SIZE, 1 << (wanted - 1).bit_length())


def component_size(problem: Problem) -> int:
    """About the number of parameters of one component."""
    columns = _num_columns(problem.rows)
    return 2 * columns if _is_diagonal(problem) else columns * (columns + 3) // 2


def in_order(sample: Rows) -> Rows:
    """Sorted by the first column, so that the order of the data does not steer the search."""
    first = sample.x.reshape(len(sample), -1)[:, 0]
    return sample.take(jnp.argsort(jnp.where(sample.weight > 0, first, jnp.nan)))


def enriched(problem: Problem, mixture: Any, size: int) -> Rows:
    """A weighted sample with more than their share of small components and poorly fitted rows."""
    pool, mixture = problem.rows.pool(max(_POOL_SIZE, 2 * size)), mixture._prepared()

    def assess(block: Rows) -> tuple[jax.Array, jax.Array]:
        log_probs, shares = mixture._posterior(block)
        return log_probs, jnp.sum(shares / (mixture.weights[:, None] + 1 / size), 0)

    log_probs, rarity = pool.map(assess, mixture._row_width(pool))
    typical = pool.mean(jnp.nan_to_num(log_probs, neginf=0))
    surprise = jnp.nan_to_num(typical - log_probs).clip(0, 20 + _num_columns(pool)) ** 4
    rarity, surprise = (jnp.nan_to_num(term / pool.mean(term)) for term in (rarity, surprise))
    return pool.sample(size, 2 + rarity + surprise)


def halves(problem: Problem, sample: Rows) -> tuple[Problem, Problem]:
    """The problem on every other row, and on the rest, each with the whole weight."""

    def half(rows: Rows) -> Problem:
        weight = rows.weight * (problem.census.weight / rows.weight.sum())
        return problem.replace(rows=rows.replace(weight=weight))

    return half(sample.take(slice(0, None, 2))), half(sample.take(slice(1, None, 2)))


def _num_columns(rows: Rows) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves((rows.x, rows.covariates))) // len(rows)


def _is_diagonal(problem: Problem) -> bool:
    slots = problem.template._slots()
    return not any(s.name in ("covariance", "scale_matrix") and s.ndim > 2 for s in slots)
