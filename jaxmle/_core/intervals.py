"""The probability of an interval, for censoring and truncation."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle._core.domains import Domain
from jaxmle._core.rows import Rows


def censored_log_probs(model: Any, x: Array, lower: Array, upper: Array) -> Array:
    """The log-density where the bounds are equal, and elsewhere the log-mass between them."""
    exact = lower == upper
    mass = log_mass(model, jnp.where(exact, -jnp.inf, lower), jnp.where(exact, jnp.inf, upper), x)
    return jnp.where(exact, model.log_prob(x), mass)


def log_mass(model: Any, lower: Array, upper: Array, inside: Array) -> Array:
    """log P(lower < X ≤ upper), accurate in both tails and for narrow intervals.

    `inside` is a finite point that stands in for infinite bounds, whose gradients would be NaN.
    """
    low, high = model.support.bounds
    has_lower, has_upper = lower > low, upper < high
    lower, upper = jnp.where(has_lower, lower, inside), jnp.where(has_upper, upper, inside)
    ends = jnp.stack(jnp.broadcast_arrays(lower, upper, jnp.zeros(model._batch_shape))[:2])
    (cdf_lower, cdf_upper), (sf_lower, sf_upper) = model.log_cdf(ends), model.log_sf(ends)
    cdf_lower, sf_lower = (
        jnp.where(has_lower, cdf_lower, -jnp.inf),
        jnp.where(has_lower, sf_lower, 0),
    )
    cdf_upper, sf_upper = (
        jnp.where(has_upper, cdf_upper, 0),
        jnp.where(has_upper, sf_upper, -jnp.inf),
    )

    # Subtract in the nearer tail, where both probabilities are small and so are precise.
    left = cdf_upper < sf_lower
    outer, inner = jnp.where(left, cdf_upper, sf_lower), jnp.where(left, cdf_lower, sf_upper)
    unbounded = inner == -jnp.inf
    gap = jnp.where(unbounded, 1, outer - inner)
    narrow = gap < jnp.finfo(gap.dtype).eps ** (1 / 3)
    difference = outer + jnp.where(unbounded, 0, jnp.log(-jnp.expm1(-jnp.where(narrow, 1, gap))))
    width = jnp.where(narrow, upper - lower, 1)
    midpoint_rule = model.log_prob(jnp.where(narrow, lower + width / 2, inside)) + jnp.log(width)
    return jnp.where(narrow, midpoint_rule, difference)


def share_a_point(rows: Rows) -> Array | bool:
    """Whether the rows are censored and all touch one point. No model beats a spike there."""
    if rows.bounds is None:
        return False
    (lower, upper), kept = rows.bounds, True if rows.weight is None else rows.weight > 0
    return jnp.where(kept, lower, -jnp.inf).max() <= jnp.where(kept, upper, jnp.inf).min()


def run_backwards(rows: Rows, support: Domain) -> Array | bool:
    """Whether every row is open on one side, and higher limits were exceeded no less often.

    A distribution function fits that best by being flat, which takes an infinite spread.
    """
    if rows.bounds is None:
        return False

    def sums(block: Any) -> Array:
        (lower, upper), (low, high) = block.bounds, support.bounds
        left, right = (lower <= low) & (upper < high), (lower > low) & (upper >= high)
        origin = support.origin(lower)
        limit = support.step_to(origin, jnp.where(left, upper, jnp.where(right, lower, origin)))
        closed = (lower > low) & (upper < high)
        return block.sum(jnp.stack([closed, left, right, left * limit, right * limit], -1))

    closed, left, right, left_limits, right_limits = rows.total(sums)
    return (closed == 0) & (left_limits / left <= right_limits / right)
