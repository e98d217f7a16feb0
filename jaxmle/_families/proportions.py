"""Arithmetic on probabilities and rates that stays exact at zero."""

import jax.numpy as jnp
from jax import Array


def proportion(successes: Array, failures: Array) -> Array:
    """The share of successes, which rounding never turns into 1 while there is a failure."""
    successes, failures = jnp.maximum(successes, 0), jnp.maximum(failures, 0)
    share = successes / (successes + failures)
    return jnp.where(failures > 0, jnp.minimum(share, 1 - jnp.finfo(share.dtype).epsneg), share)


def log_ratio(count: Array, new: Array, old: Array) -> Array:
    """count · log(new / old), which is 0 with a zero gradient where the count is."""
    seen = count != 0
    return count * jnp.log(jnp.where(seen, new, 1) / jnp.where(seen, old, 1))


def root_change(old: Array, new: Array) -> Array:
    """The change in 2√p, the coordinates in which a count has unit information."""
    total = jnp.sqrt(old) + jnp.sqrt(new)
    return jnp.ravel(2 * (new - old) / jnp.where(total > 0, total, 1))
