"""Finding where a running total of weights passes given levels.

A cumulative sum costs ten times a plain one, so it is taken of groups, and only then within the
groups that hold a level.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics import linalg

_GROUP_SIZE = 32


def running_total(weight: Array, count: int) -> tuple[Array, Callable[[Array], Array]]:
    """The total, and what takes `count` levels below it to indices of positive weights."""
    size = min(max(len(weight) // count, 1), _GROUP_SIZE)
    groups = jnp.pad(weight, (0, -len(weight) % size)).reshape(-1, size)
    ends = jnp.cumsum(groups.sum(1))

    def find(levels: Array) -> Array:
        group = jnp.searchsorted(ends, levels, "right")
        members, rest = groups[group], levels - jnp.where(group > 0, ends[group - 1], 0)
        begins = linalg.matmul(members, jnp.tri(size, k=-1, dtype=weight.dtype).T)
        reached = (members > 0) & (begins <= rest[:, None])
        return group * size + jnp.where(reached, jnp.arange(size), 0).max(1)

    return ends[-1], find
