"""Ways to steer how XLA cuts array code into loops on a CPU. None changes a result."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.rewriting import rewritten

_SHORT_SUM = 32


def fence(values: Array) -> Array:
    """The same values, computed by a loop of their own.

    XLA hands each reduction to a library, together with the arithmetic that feeds it. There
    broadcasts run several times slower, and are repeated for each reduction. The library takes no
    select, so one ends the chain.
    """
    return jnp.where(jnp.isnan(values), jnp.nan, values)


def stored(values: Array) -> Array:
    """The same values, computed once however widely they are broadcast.

    XLA repeats cheap work, even a strided read, for every element that uses it, but no division.
    """
    return values / jnp.where(jnp.isnan(values), values, 1)


def with_fenced_sums(function: Callable[..., Any]) -> Callable[..., Any]:
    """With a `fence` before each long sum, for a derivative, whose sums JAX writes itself."""

    def fenced_sum(values: Array, axes: Sequence[int], **_: Any) -> Array:
        is_long = any(values.shape[axis] > _SHORT_SUM for axis in axes)
        return (fence(values) if is_long else values).sum(axes)

    return rewritten(function, {"reduce_sum": fenced_sum})
