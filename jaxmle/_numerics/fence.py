"""Keeping elementwise work out of the reduction that follows it."""

import jax.numpy as jnp
from jax import Array


def fence(values: Array) -> Array:
    """The same values, computed by a loop of their own.

    On a CPU, XLA hands each reduction to a library, together with the arithmetic that feeds it.
    There broadcasts run several times slower, and are repeated for each reduction. The library
    takes no select, so one ends the chain.
    """
    return jnp.where(jnp.isnan(values), jnp.nan, values)
