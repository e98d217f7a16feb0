"""Symmetric linear systems that may be indefinite, badly scaled, or singular but consistent."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmle._numerics.curvature import equilibrate

Operator = Callable[[jax.Array], jax.Array]

_MAX_DENSE_SIZE = 300


def solve_symmetric(operator: Operator, rhs: jax.Array) -> jax.Array:
    """A solution of `operator(x) = rhs`, differentiable in both, to any order."""
    prepare = _dense_solver if rhs.size <= _MAX_DENSE_SIZE else _matrix_free_solver
    with jax.default_matmul_precision("highest"):
        solver = prepare(operator, rhs.size, rhs.dtype)
        return lax.custom_linear_solve(operator, rhs, solver, symmetric=True)


def norm(vectors: jax.Array) -> jax.Array:
    """The Euclidean norm along the last axis, for entries whose squares would leave the range."""
    largest = jnp.max(jnp.abs(vectors), axis=-1)
    return largest * jnp.linalg.norm(vectors * reciprocal(largest)[..., None], axis=-1)


def reciprocal(value: jax.Array) -> jax.Array:
    """One over `value`, and zero at zero."""
    return jnp.where(value == 0, 0, 1 / value)


def _dense_solver(operator: Operator, size: int, dtype: np.dtype) -> Callable:
    matrix = lax.stop_gradient(lax.map(operator, jnp.eye(size, dtype=dtype)))
    scale = _equilibrate_dense(matrix)
    inverse = _generalized_inverse(scale[:, None] * matrix * scale)
    inverse = (inverse + inverse.T) / 2  # forward and reverse mode then pick the same solution

    def solve(_: Operator, rhs: jax.Array) -> jax.Array:
        solution = scale * (inverse @ (scale * rhs))
        return solution + scale * (inverse @ (scale * (rhs - matrix @ solution)))

    return solve


def _equilibrate_dense(matrix: jax.Array) -> jax.Array:
    """Scales for the rows and columns that bring the largest entry of each near one.

    Many scalings do that for a KKT matrix, and some shrink its Hessian block to nothing. Starting
    from the diagonal, and spreading to the rows that have none, picks one that ignores units.
    """

    def largest(scale: jax.Array) -> jax.Array:
        return jnp.max(jnp.abs(matrix) * scale, axis=1, initial=0)

    def spread(_: int, scale: jax.Array) -> jax.Array:
        return jnp.where(scale > 0, scale, reciprocal(largest(scale)))

    def balance(_: int, scale: jax.Array) -> jax.Array:
        scale = jnp.where(scale > 0, scale, 1)
        return jnp.sqrt(scale) * reciprocal(jnp.sqrt(largest(scale)))

    scale = lax.fori_loop(0, 4, spread, reciprocal(jnp.sqrt(jnp.abs(jnp.diag(matrix)))))
    return lax.fori_loop(0, 10, balance, scale)


def _generalized_inverse(matrix: jax.Array) -> jax.Array:
    """Gauss–Jordan elimination with complete pivoting, which skips rows that others imply.

    It calls no LAPACK routine, because two independent batched calls can deadlock.
    """
    size = len(matrix)
    negligible = 8 * jnp.finfo(matrix.dtype).eps

    def eliminate(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        table, solved_for = state
        candidates = jnp.where(solved_for[:, None] < 0, jnp.abs(table[:, :size]), 0)
        row, column = jnp.divmod(jnp.argmax(candidates), size)
        pivot_row = table[row] / table[row, column]
        reduced = table - jnp.outer(table[:, column], pivot_row)
        reduced = jnp.where(jnp.arange(2 * size) == column, 0, reduced).at[row].set(pivot_row)
        skip = candidates[row, column] <= negligible
        solved_for = jnp.where(skip, solved_for, solved_for.at[row].set(column))
        return jnp.where(skip, table, reduced), solved_for

    table = jnp.hstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    table, solved_for = lax.fori_loop(0, size, eliminate, (table, jnp.full(size, -1)))
    return jax.nn.one_hot(solved_for, size, dtype=matrix.dtype).T @ table[:, size:]


def _matrix_free_solver(operator: Operator, size: int, dtype: np.dtype) -> Callable:
    scale = lax.stop_gradient(equilibrate(operator, jnp.zeros(size, dtype), rounds=30))

    def solve(operator: Operator, rhs: jax.Array) -> jax.Array:
        def refine(_: int, solution: jax.Array) -> jax.Array:
            remainder = scale * (rhs - operator(solution))
            return solution + scale * _minres(lambda v: scale * operator(scale * v), remainder)

        return lax.fori_loop(0, 3, refine, jnp.zeros_like(rhs))

    return solve


class _Minres(NamedTuple):
    solution: jax.Array
    residual_norm: jax.Array
    lanczos: tuple[jax.Array, jax.Array]
    coupling: jax.Array
    directions: tuple[jax.Array, jax.Array]
    cosines: tuple[jax.Array, jax.Array]
    sines: tuple[jax.Array, jax.Array]
    num_steps: jax.Array


def _minres(operator: Operator, rhs: jax.Array) -> jax.Array:
    """Half the digits of a solution, for an operator of norm near one. Pairs are (old, new)."""
    length, eps = norm(rhs), jnp.finfo(rhs.dtype).eps

    def unfinished(state: _Minres) -> jax.Array:
        target = jnp.sqrt(eps) + 16 * eps * jnp.linalg.norm(state.solution)
        return (jnp.abs(state.residual_norm) > target) & (state.num_steps < 10 * rhs.size)

    def step(state: _Minres) -> _Minres:
        (previous, vector), cosines, sines = state.lanczos, state.cosines, state.sines
        following = operator(vector) - state.coupling * previous
        diagonal = vector @ following
        following -= diagonal * vector
        coupling = jnp.linalg.norm(following)

        # Givens rotations keep the tridiagonal Lanczos matrix triangular.
        far, rotated = sines[0] * state.coupling, cosines[0] * state.coupling
        near = cosines[1] * rotated + sines[1] * diagonal
        pivot = cosines[1] * diagonal - sines[1] * rotated
        shrink = reciprocal(jnp.hypot(pivot, coupling))
        cosine, sine = pivot * shrink, coupling * shrink
        direction = (vector - near * state.directions[1] - far * state.directions[0]) * shrink
        return _Minres(
            state.solution + cosine * state.residual_norm * direction,
            -sine * state.residual_norm,
            (vector, following * reciprocal(coupling)),
            coupling,
            (state.directions[1], direction),
            (cosines[1], cosine),
            (sines[1], sine),
            state.num_steps + 1,
        )

    zeros, zero, one = jnp.zeros_like(rhs), jnp.zeros_like(length), jnp.ones_like(length)
    lanczos = (zeros, rhs * reciprocal(length))
    start = _Minres(
        zeros, one, lanczos, zero, (zeros, zeros), (one, one), (zero, zero), jnp.int32(0)
    )
    return length * lax.while_loop(unfinished, step, start).solution
