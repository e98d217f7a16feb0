"""Sums over rows, taken a block at a time.

Temporaries stay in cache, memory does not grow with the number of rows, and compensated
addition keeps a float32 total accurate over any number of blocks. A CPU takes the blocks in turn.
An accelerator takes the same blocks, and so keeps the same accuracy, in many lanes at once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmle._numerics import trees

T = TypeVar("T")

_MAX_ROWS = 4096
_BRIEF_FACTOR = 4
_MAX_ELEMENTS = 2**20
_MAX_ELEMENTS_IN_LANES = 2**27


def block_size(width: int) -> int:
    """Rows per block, for work that holds `width` numbers per row."""
    return min(_MAX_ROWS, max(32, 1 << (_MAX_ELEMENTS // max(width, 1)).bit_length()))


def num_rows(table: Any) -> int:
    return len(jax.tree.leaves(table)[0])


def sum_blocks(term: Callable[[T, Array], Any], table: T, width: int) -> Any:
    """Sum `term(block, fresh)` over the rows of a pytree, copying nothing.

    The last block overlaps the one before it; `fresh` is false for the rows seen already.
    """
    rows, size = num_rows(table), block_size(width)
    if rows <= size:
        return term(table, jnp.ones(rows, bool))

    @jax.jit
    def term_at(index: Array) -> Any:
        first = jnp.minimum(index * size, rows - size)
        block = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, size), table)
        return term(block, first + jnp.arange(size) >= index * size)

    return _sum_terms(term_at, jnp.arange(-(-rows // size)), size * width)


def sum_brief_blocks(term: Callable[[T, Array], Any], table: T, width: int) -> Any:
    """`sum_blocks` for so short a `term` that a mask would double its time.

    The blocks are longer, and the rows that are left over get a compiled copy of `term`.
    """
    # Only a block of megabytes is read by several cores, which wide rows make worthwhile.
    factor = _BRIEF_FACTOR if width <= _BRIEF_FACTOR else _BRIEF_FACTOR**2
    rows, size = num_rows(table), factor * block_size(factor * width)
    if rows < 2 * size:
        return term(table, jnp.ones(rows, bool))

    def term_of(first: Any, count: int) -> Any:
        block = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, count), table)
        return term(block, jnp.ones(count, bool))

    firsts = jnp.arange(rows // size) * size
    sums = _sum_terms(jax.jit(lambda first: term_of(first, size)), firsts, size * width)
    rest = rows % size
    return jax.tree.map(jnp.add, sums, term_of(rows - rest, rest)) if rest else sums


def sum_copied_blocks(term: Callable[[T, Array], Any], table: T, width: int) -> Any:
    """`sum_blocks` over a copy in blocks, whose gradient in the rows takes linear time."""
    rows, size = num_rows(table), block_size(width)
    if rows <= size:
        return sum_blocks(term, table, width)
    fresh = jnp.arange(-(-rows // size) * size).reshape(-1, size) < rows
    term_of = jax.jit(jax.checkpoint(lambda block: term(*block), prevent_cse=False))
    return _sum_terms(term_of, (_in_blocks(table, size), fresh), size * width)


def map_blocks(function: Callable[[T], Any], table: T, width: int) -> Any:
    """`function(block)` for every block, joined along the rows."""
    rows, size = num_rows(table), block_size(width)
    if rows <= size:
        return function(table)
    function = jax.jit(function)
    results = lax.platform_dependent(
        _in_blocks(table, size),
        cpu=functools.partial(lax.map, function),
        default=lambda stack: map_in_lanes(function, stack, _num_lanes(size * width)),
    )
    return _joined(results, rows)


def map_in_lanes(function: Callable[[T], Any], table: T, most: int) -> Any:
    """`jax.vmap(function)(table)`, over at most so many rows at a time, and compiled once."""
    rows = num_rows(table)
    if rows <= most:
        return jax.vmap(function)(table)
    return _joined(lax.map(jax.vmap(function), _in_blocks(table, _even_share(rows, most))), rows)


def _even_share(count: int, most: int) -> int:
    return math.ceil(count / math.ceil(count / most))


def _joined(blocks: T, rows: int) -> T:
    return jax.tree.map(lambda a: a.reshape(len(a) * a.shape[1], *a.shape[2:])[:rows], blocks)


def _in_blocks(table: T, size: int) -> T:
    """Filled up with copies of the first rows."""

    def stack(leaf: Array) -> Array:
        filled = jnp.concatenate([leaf, leaf[: -len(leaf) % size]])
        return filled.reshape(len(filled) // size, size, *leaf.shape[1:])

    return jax.tree.map(stack, table)


def _num_lanes(elements: int) -> int:
    return max(_MAX_ELEMENTS_IN_LANES // max(elements, 1), 1)


def _sum_terms(term: Callable[[T], Any], blocks: T, elements: int) -> Any:
    """The sum over a stack of blocks, on each of which `term` holds so many numbers."""
    shapes = jax.eval_shape(lambda: term(trees.take(blocks, 0)))
    # One vector needs one kernel, where a tree needs one for each leaf.
    zero, unravel = ravel_pytree(trees.zeros_like(shapes))

    def flat(block: T) -> Array:
        return ravel_pytree(term(block))[0]

    def in_turn(term: Callable[[Any], Array], blocks: Any) -> Array:
        sums = lax.scan(lambda sums, one: (_add(*sums, term(one)), None), (zero, zero), blocks)[0]
        return sums[0] + sums[1]

    def in_lanes(blocks: T) -> Array:
        count = num_rows(blocks)
        lanes = _even_share(count, _num_lanes(elements + zero.size))
        used = jnp.arange(-(-count // lanes) * lanes).reshape(-1, lanes, 1) < count
        return in_turn(
            lambda group: jnp.where(group[1], jax.vmap(flat)(group[0]), 0).sum(0),
            (_in_blocks(blocks, lanes), used),
        )

    return unravel(
        lax.platform_dependent(blocks, cpu=functools.partial(in_turn, flat), default=in_lanes)
    )


def _add(total: Array, lost: Array, addend: Array) -> tuple[Array, Array]:
    """Kahan's summation: carry what rounding lost into the next addition."""
    addend += lost
    new = total + addend
    return new, jnp.where(jnp.isfinite(new), addend - (new - total), 0)
