"""Ways to steer how XLA cuts array code into loops on a CPU. None changes a result."""

import jax.numpy as jnp
from jax import Array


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
