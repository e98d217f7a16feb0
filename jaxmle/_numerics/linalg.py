"""Factorizations that are quick for small matrices and cannot deadlock for large ones."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics import jacobi
from jaxmle._numerics.reductions import row_sums

_UNROLLED_SIZE = 4
_LOOPED_SIZE = 96
"""Up to here plain JAX makes an EM step faster than LAPACK does."""


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` in full precision; accelerators round the operands by default."""
    if b.ndim < 2 or not 0 < b.shape[-2] <= _UNROLLED_SIZE:
        return jnp.matmul(a, b, precision="highest")
    # So few terms are quicker as elementwise operations, which also fuse with their neighbours.
    rows = jnp.unstack(b if a.ndim == 1 else b[..., None, :], axis=-2 if a.ndim == 1 else -3)
    pairs = zip(jnp.unstack(a[..., None], axis=-2), rows, strict=True)
    return functools.reduce(jnp.add, (column * row for column, row in pairs))


def weighted_sums(weights: Array, columns: Array) -> Array:
    """`weights @ columns.T`, over the rows on the last axis of both."""
    if len(columns) > _UNROLLED_SIZE:
        return matmul(weights, columns.T)
    return jnp.moveaxis(row_sums(weights * column for column in columns), 0, -1)


@jax.custom_vjp
def tall_product(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`, for a gradient in the vector alone.

    That is a sum of rows, which on a CPU is up to five times quicker than the transposed product.
    """
    return matmul(matrix, vector)


tall_product.defvjp(
    lambda matrix, vector: (matmul(matrix, vector), matrix),
    lambda matrix, slopes: (None, jnp.sum(slopes[:, None] * matrix, 0)),
)


def diagonal(matrix: Array) -> Array:
    return jnp.sum(matrix * jnp.eye(matrix.shape[-1], dtype=bool), axis=-1)


def diagonal_matrix(values: Array) -> Array:
    return jnp.where(jnp.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def from_triangle(entries: Array, size: int) -> Array:
    """The symmetric matrices whose lower triangles hold `entries`, row by row."""
    position = np.zeros((size, size), int)
    position[np.tril_indices(size)] = np.arange(entries.shape[-1])
    return entries[..., np.maximum(position, position.T)]


def outer(a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


def sandwich(bread: Array, filling: Array) -> Array:
    """`bread @ filling @ bread.T`, exactly symmetric."""
    product = matmul(matmul(bread, filling), bread.mT)
    return (product + product.mT) / 2


@jax.custom_jvp
def cholesky(matrix: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor and its inverse; not finite unless positive definite."""
    if matrix.shape[-1] == 1:
        return jnp.sqrt(matrix), lax.rsqrt(matrix)
    if matrix.shape[-1] == 2:
        return _two_by_two(matrix)
    if matrix.shape[-1] <= _LOOPED_SIZE:
        return _eliminate(matrix)
    return _lapack(_cholesky_and_inverse, "(n,n)->(n,n),(n,n)", matrix)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    factor, inverse = cholesky(*primals)
    whitened = sandwich(inverse, *tangents)
    half = jnp.tril(whitened) - diagonal_matrix(diagonal(whitened)) / 2
    return (factor, inverse), (matmul(factor, half), -matmul(half, inverse))


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and the eigenvectors, as columns. Not differentiable."""
    if matrix.shape[-1] <= jacobi.MAX_SIZE:
        return jnp.vectorize(jacobi.eigh, signature="(n,n)->(n),(n,n)")(lax.stop_gradient(matrix))
    return _lapack(lambda one: tuple(jnp.linalg.eigh(one)), "(n,n)->(n),(n,n)", matrix)


def right_singular(matrix: Array) -> tuple[Array, Array]:
    """Descending singular values and the right vectors, as rows, of a tall matrix."""
    return _lapack(
        lambda one: tuple(jnp.linalg.svd(one, full_matrices=False)[1:]), "(m,n)->(n),(n,n)", matrix
    )


def _two_by_two(matrix: Array) -> tuple[Array, Array]:
    first, cross, second = matrix[..., :1, :1], matrix[..., 1:, :1], matrix[..., 1:, 1:]
    slope = cross / first
    pivots = jnp.sqrt(jnp.concatenate([first, second - slope * cross], -1))
    identity, below = (
        jnp.eye(2, dtype=matrix.dtype),
        jnp.where(jnp.tri(2, k=-1, dtype=bool), slope, 0),
    )
    return (identity + below) * pivots, (identity - below) / pivots.mT


def _eliminate(matrix: Array) -> tuple[Array, Array]:
    """Row operations that turn [A | I] into [Lᵀ | L⁻¹]."""
    size = matrix.shape[-1]
    row = jnp.arange(size)[:, None]

    def clear_column(index: Array, table: Array) -> Array:
        pivot_row = lax.dynamic_index_in_dim(table, index, -2)
        root = jnp.sqrt(lax.dynamic_index_in_dim(pivot_row, index, -1))
        # XLA stores quotients, and so can update the table in place.
        scaled, column = pivot_row / root, lax.dynamic_index_in_dim(table, index, -1) / root
        return jnp.where(row == index, scaled, table - jnp.where(row > index, column, 0) * scaled)

    identity = jnp.broadcast_to(jnp.eye(size, dtype=matrix.dtype), matrix.shape)
    table = jnp.concatenate([matrix, identity], axis=-1)
    table = lax.fori_loop(0, size, clear_column, table)
    return jnp.tril(table[..., :size].mT), table[..., size:]


def _cholesky_and_inverse(matrix: Array) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(matrix)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return factor, jax.scipy.linalg.solve_triangular(factor, identity, lower=True)


def _lapack(routine: Callable[[Array], Any], signature: str, matrix: Array) -> Any:
    """Batch `routine`, but one matrix at a time on a CPU.

    There a batched call waits for the thread pool from inside it, and two such calls in one
    program can wait for each other for ever.
    """
    return lax.platform_dependent(
        lax.stop_gradient(matrix),
        cpu=jnp.vectorize(jax.custom_batching.sequential_vmap(routine), signature=signature),
        default=jnp.vectorize(routine, signature=signature),
    )
