"""Eigenvectors of tiny symmetric matrices by Jacobi's rotations, which `vmap` vectorizes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.reductions import combine

MAX_SIZE = 3

_Three = tuple[Array, Array, Array]


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and the eigenvectors, as columns."""
    axes = jnp.eye(len(matrix), dtype=matrix.dtype)
    if len(matrix) == 1:
        return matrix[0], axes
    if len(matrix) == 2:
        cos, sin, shift = _rotation(matrix[0, 0], matrix[1, 1], matrix[1, 0])
        values = jnp.stack([matrix[0, 0] - shift, matrix[1, 1] + shift])
        vectors = jnp.stack(_turned(axes[0], axes[1], cos, sin), 1)
        return _ascending(values, vectors)
    diagonal = matrix[0, 0], matrix[1, 1], matrix[2, 2]
    state = diagonal, (matrix[1, 0], matrix[2, 1], matrix[2, 0]), (axes[0], axes[1], axes[2])
    sweeps = 4 if matrix.dtype == jnp.float32 else 5
    diagonal, _, columns = lax.fori_loop(0, 3 * sweeps, lambda _, state: _clear(*state), state)
    return _ascending(jnp.stack(diagonal), jnp.stack(columns, 1))


def _clear(diagonal: _Three, off: _Three, axes: _Three) -> tuple[_Three, _Three, _Three]:
    """Clear the entry between the first two axes, and move the first to the end.

    `off` holds the entries between each axis and the next.
    """
    cos, sin, shift = _rotation(diagonal[0], diagonal[1], off[0])
    first, second = _turned(axes[0], axes[1], cos, sin)
    with_first, with_second = _turned(off[2], off[1], cos, sin)
    return (
        (diagonal[1] + shift, diagonal[2], diagonal[0] - shift),
        (with_second, with_first, jnp.zeros_like(shift)),
        (second, axes[2], first),
    )


def _rotation(first: Array, second: Array, between: Array) -> _Three:
    """The cosine and sine of the least turn that clears `between`, and the diagonal's shift."""
    ratio = (second - first) / (2 * between)
    tangent = jnp.where(ratio < 0, -1, 1) / (jnp.abs(ratio) + jnp.sqrt(1 + ratio**2))
    tangent = jnp.where(between == 0, 0, tangent)
    cos = 1 / jnp.sqrt(1 + tangent**2)
    return cos, tangent * cos, tangent * between


def _turned(first: Array, second: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    return cos * first - sin * second, sin * first + cos * second


def _ascending(values: Array, vectors: Array) -> tuple[Array, Array]:
    index = jnp.arange(len(values))
    ahead = jnp.where(index[:, None] > index, values <= values[:, None], values < values[:, None])
    places = ahead.sum(1) == index[:, None]
    return jnp.sum(places * values, 1), combine(jnp.add, places.T[:, None] * vectors.T[..., None])
