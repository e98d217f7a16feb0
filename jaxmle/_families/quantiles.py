"""Locations and spreads that heavy tails do not upset, for starts."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows

_UNROLLED = 10
_MAX_COMPARED = 128
"""Up to here, comparing every pair of values is faster than XLA's sort."""


def quantiles(rows: Rows, values: Array, levels: tuple[float, ...]) -> Array:
    """Weighted quantiles of one value per row; midway where a level falls between two values."""
    if len(values) <= _MAX_COMPARED:
        below = _weight_up_to(values, rows.weight)
    else:
        values, weight = jax.lax.sort((values, rows.weight), num_keys=1)
        below = jnp.cumsum(weight)
    targets = below.max() * jnp.asarray(levels, below.dtype)[:, None]
    lower, upper = (
        jnp.where(past, values, jnp.inf).min(1) for past in (below >= targets, below > targets)
    )
    return lower + (upper - lower) / 2


def _weight_up_to(values: Array, weight: Array) -> Array:
    """For each value, the weight of those that are no greater."""

    def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.where(row[0] <= values, row[1], 0), None

    return jax.lax.scan(add, jnp.zeros_like(weight), (values, weight), unroll=_UNROLLED)[0]


def densest_third(rows: Rows, values: Array) -> tuple[Array, Array]:
    """The middle and half the length of the shortest interval with about a third of the weight.

    Ties make no interval, so for constant values the length is infinite.
    """
    points = quantiles(rows, values, tuple((index + 0.5) / 24 for index in range(24)))
    reaches = (points[8:] - points[:-8]) / 2
    reaches = jnp.where(reaches > 0, reaches, jnp.inf)
    index = jnp.argmin(reaches)
    return (points[index] + points[index + 8]) / 2, reaches[index]


def mean_deviation(rows: Rows, values: Array, centre: Array) -> Array:
    """The mean distance from `centre`; for constant values, some positive number."""
    deviation = rows.sum(jnp.abs(values - centre)) / rows.weight.sum()
    return jnp.where(deviation > 0, deviation, jnp.where(centre == 0, 1, jnp.abs(centre)))


def median_and_spread(rows: Rows, values: Array, loc: Array | None) -> tuple[Array, Array]:
    """The median, or `loc` if that is held, and a positive typical distance from it."""
    lower, median, upper = quantiles(rows, values, (0.25, 0.5, 0.75))
    centre = median if loc is None else loc
    spread = jnp.maximum((upper - lower) / 2, jnp.abs(median - centre))
    return centre, jnp.where(spread > 0, spread, mean_deviation(rows, values, centre))
