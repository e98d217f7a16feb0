"""Sums over rows, taken a block at a time.

Temporaries stay in cache, memory does not grow with the number of rows, and compensated
addition keeps a float32 total accurate over any number of blocks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

_MAX_ROWS = 4096
_MAX_ELEMENTS = 2**20


def block_size(width: int) -> int:
    """Rows per block, for work that holds `width` numbers per row."""
    return min(_MAX_ROWS, max(32, 1 << (_MAX_ELEMENTS // max(width, 1)).bit_length()))


def num_rows(table: Any) -> int:
    return len(jax.tree.leaves(table)[0])


def sum_blocks(
    term: Callable[[T, Array], Any], table: T, size: int, length: Array | None = None
) -> Any:
    """Sum `term(block, fresh)` over the first `length` rows of a pytree, copying nothing.

    The last block overlaps the one before it; `fresh` is false for the rows seen already.
    """
    rows = num_rows(table)
    if rows <= size:
        return term(table, jnp.ones(rows, bool))

    def term_at(index: Array) -> Any:
        first = jnp.minimum(index * size, rows - size)
        block = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, size), table)
        return term(block, first + jnp.arange(size) >= index * size)

    # Traced once, for its shapes and for the loop.
    term_at = jax.jit(term_at)
    count = -(-(rows if length is None else length) // size)
    zero = _zeros(jax.eval_shape(term_at, jnp.zeros((), int)))
    sums = lax.fori_loop(0, count, lambda index, sums: _add(sums, term_at(index)), (zero, zero))
    return jax.tree.map(jnp.add, *sums)


def sum_copied_blocks(term: Callable[[T, Array], Any], table: T, size: int) -> Any:
    """`sum_blocks` over a copy in blocks, whose gradient in the rows takes linear time."""
    rows = num_rows(table)
    if rows <= size:
        return sum_blocks(term, table, size)
    index = jnp.arange(-(-rows // size) * size).reshape(-1, size)
    blocks = jax.tree.map(lambda leaf: leaf[jnp.minimum(index, rows - 1)], table), index < rows
    term = jax.checkpoint(term, prevent_cse=False)
    zero = _zeros(jax.eval_shape(term, *jax.tree.map(lambda leaf: leaf[0], blocks)))
    sums, _ = lax.scan(lambda sums, block: (_add(sums, term(*block)), None), (zero, zero), blocks)
    return jax.tree.map(jnp.add, *sums)


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def _add(sums: tuple[Any, Any], addend: Any) -> tuple[Any, Any]:
    """Kahan's summation: carry what rounding lost into the next addition."""
    total, lost = sums
    addend = jax.tree.map(jnp.add, addend, lost)
    new = jax.tree.map(jnp.add, total, addend)
    lost = jax.tree.map(
        lambda old, add, new: jnp.where(jnp.isfinite(new), add - (new - old), 0), total, addend, new
    )
    return new, lost
