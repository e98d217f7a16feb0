"""Reductions that begin with elementwise operations.

On a CPU those fuse with the work before them and vectorize. XLA's own reductions take one number
at a time when they are small, and when they are large need every term stored first. They suit short
formulas only: the loop repeats its formula several times, and a long loop is not vectorized.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.fence import fence, stored

_MAX_UNROLLED = 16
_FOLDS = 8
_MAX_SCANNED = 8192


def combine(operation: Any, values: Array) -> Array:
    """Reduce the first axis with a ufunc."""
    if len(values) > _MAX_UNROLLED:
        return operation.reduce(fence(values))
    return functools.reduce(operation, values)


def largest(values: Array) -> Array:
    """`max` of the first axis."""
    return stored(combine(jnp.maximum, values))


def winner(scores: Array) -> Array:
    """`argmax` of the first axis of a matrix without NaN."""
    index = jnp.arange(len(scores), dtype=scores.dtype)[:, None]
    places = jnp.where(scores == combine(jnp.maximum, scores), index, len(scores) - 1)
    return stored(combine(jnp.minimum, places)).astype(int)


def first_largest(values: Array) -> Array:
    """`argmax` of a vector."""
    if len(values) <= _MAX_SCANNED:
        return jnp.argmax(values)
    index = jnp.arange(len(values), dtype=jnp.int32)
    return jnp.where(values == values.max(), index, len(values) - 1).min()


def row_sum(values: Array) -> Array:
    """The sum over the last axis."""
    return _folded(jnp.add, values).sum(-1)


def row_sums(terms: Iterable[Array]) -> Array:
    """The sums over the last axis of several arrays of one shape, stacked."""
    return jnp.stack([_folded(jnp.add, term) for term in terms]).sum(-1)


def best_rows(scores: Array) -> Array:
    """`argmax` of the last axis of a matrix, with ties broken in any way."""
    folded = _folded(jnp.maximum, scores)
    lane = jnp.arange(len(scores))
    rivals = jnp.argmax(folded, 1) + jnp.arange(0, scores.shape[1], folded.shape[1])[:, None]
    return rivals[jnp.argmax(scores[lane, rivals], 0), lane]


@functools.partial(jax.jit, static_argnums=0)
def _folded(operation: Any, values: Array) -> Array:
    """The last axis, cut into equal parts that are combined."""
    return functools.reduce(operation, jnp.split(values, math.gcd(values.shape[-1], _FOLDS), -1))
