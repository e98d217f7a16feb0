"""A table whose rows devices share, as a stack of equal parts with one part to a device.

Work is mapped over the stack and then summed over it. The compiler keeps the first on each
device and turns the second into an all-reduce, whichever axes of a mesh split the rows. Indexing
the whole table would make it gather the table instead.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics import trees

T = TypeVar("T")


def split(table: T, count: int) -> T:
    return jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:]), table)


def join(parts: T) -> T:
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), parts)


def add_up(parts: T) -> T:
    return jax.tree.map(lambda leaf: leaf.sum(0, dtype=leaf.dtype), parts)


def take(parts: T, owner: Any, index: Any) -> T:
    """Row `index` of part `owner`, for each entry of the two."""
    return _from_owner(jax.vmap(lambda part: trees.take(part, index))(parts), owner)


def best(parts: T, scores: Array) -> T:
    """The first row with the greatest score."""
    tops, last = scores.max(1), len(scores) - 1
    owner = jnp.where(tops == tops.max(), jnp.arange(len(scores)), last).min()
    return _from_owner(jax.vmap(trees.take)(parts, scores.argmax(1)), owner)


def by_weight(parts: T, weights: Array) -> tuple[Array, Callable[[Array], T]]:
    """The total weight, and what finds the rows at which the running total passes levels."""
    running = jnp.cumsum(weights, 1)
    totals, order = running.max(1), np.arange(len(weights))
    # Running totals of the parts, by sums that every device gets whole.
    ends = jnp.cumsum(_from_owner(jnp.tile(totals[:, None], len(order)), order))

    def at_levels(levels: Array) -> T:
        def offer(part: T, running: Array, total: Array) -> T:
            within = jnp.minimum(levels - start, jnp.nextafter(total, 0))
            return trees.take(part, jnp.searchsorted(running, within, "right"))

        owner = jnp.searchsorted(ends, jnp.minimum(levels, jnp.nextafter(ends[-1], 0)), "right")
        start = jnp.where(owner > 0, ends[owner - 1], 0)
        return _from_owner(jax.vmap(offer)(parts, running, totals), owner)

    return ends[-1], at_levels


def _from_owner(offers: T, owner: Any) -> T:
    """Every part offers rows, of which the owner's are added to the others' zeros."""

    def mask(leaf: Array) -> Array:
        owned = jnp.arange(len(leaf)).reshape(-1, *[1] * jnp.ndim(owner)) == owner
        owned = owned.reshape(*owned.shape, *[1] * (leaf.ndim - owned.ndim))
        return jnp.where(owned, leaf, jnp.zeros_like(leaf))

    return add_up(jax.tree.map(mask, offers))
