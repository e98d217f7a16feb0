"""Sums over rows, taken a block at a time.

Temporaries stay in cache, memory does not grow with the number of rows, and compensated
addition keeps a float32 total accurate over any number of blocks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics import trees

T = TypeVar("T")

_MAX_ROWS = 4096
_MAX_ELEMENTS = 2**20


def block_size(width: int) -> int:
    """Rows per block, for work that holds `width` numbers per row."""
    return min(_MAX_ROWS, max(32, 1 << (_MAX_ELEMENTS // max(width, 1)).bit_length()))


def num_rows(table: Any) -> int:
    return len(jax.tree.leaves(table)[0])


def sum_blocks(term: Callable[[T, Array], Any], table: T, size: int) -> Any:
    """Sum `term(block, fresh)` over the rows of a pytree, copying nothing.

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
    count = -(-rows // size)
    zero = trees.zeros_like(jax.eval_shape(term_at, jnp.zeros((), int)))
    sums = lax.fori_loop(0, count, lambda index, sums: _add(sums, term_at(index)), (zero, zero))
    return jax.tree.map(jnp.add, *sums)


def sum_copied_blocks(term: Callable[[T, Array], Any], table: T, size: int) -> Any:
    """`sum_blocks` over a copy in blocks, whose gradient in the rows takes linear time."""
    rows = num_rows(table)
    if rows <= size:
        return sum_blocks(term, table, size)
    index = jnp.arange(-(-rows // size) * size).reshape(-1, size)
    blocks = trees.take(table, jnp.minimum(index, rows - 1)), index < rows
    term = jax.checkpoint(term, prevent_cse=False)
    zero = trees.zeros_like(jax.eval_shape(term, *trees.take(blocks, 0)))
    sums, _ = lax.scan(lambda sums, block: (_add(sums, term(*block)), None), (zero, zero), blocks)
    return jax.tree.map(jnp.add, *sums)


def map_blocks(function: Callable[[T], Any], table: T, size: int) -> Any:
    """`function(block)` for every block, joined along the rows."""
    rows = num_rows(table)
    if rows <= size:
        return function(table)
    index = jnp.arange(-(-rows // size) * size).clip(max=rows - 1).reshape(-1, size)
    results = lax.map(function, trees.take(table, index))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:rows], results)


def _add(sums: tuple[Any, Any], addend: Any) -> tuple[Any, Any]:
    """Kahan's summation: carry what rounding lost into the next addition."""
    total, lost = sums
    addend = jax.tree.map(jnp.add, addend, lost)
    new = jax.tree.map(jnp.add, total, addend)
    lost = jax.tree.map(
        lambda old, add, new: jnp.where(jnp.isfinite(new), add - (new - old), 0), total, addend, new
    )
    return new, lost
