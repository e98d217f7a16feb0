"""A constrained problem, and how to move a point onto its constraints."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics.symmetric_solve import norm, reciprocal

Tree = TypeVar("Tree")

_MAX_SHRINK = 1e-3
"""One step leaves at least this fraction of the distance to a bound."""


def just_above(lower: Array) -> Array:
    """The closest that any function is evaluated to a bound, where it may be NaN.

    The gap is small enough to stand for zero, and large enough for 1 / gap² to be finite.
    """
    eps = jnp.finfo(lower.dtype).eps
    return lower + jnp.maximum(eps**2.5, eps * jnp.abs(jnp.where(jnp.isfinite(lower), lower, 0)))


def generic_vector(like: Array) -> Array:
    """A fixed vector with no symmetry, so that no direction is orthogonal to it by design."""
    return jnp.asarray(np.random.default_rng(0).standard_normal(like.shape), like.dtype)


@dataclasses.dataclass(frozen=True)
class Problem:
    objective: Callable[[Array], Array]
    constraints: Callable[[Array], Array]
    lower: Array
    typical: Array
    """The magnitude that stands in for each parameter's when that is near zero."""

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.lower.dtype).eps)

    def size(self, params: Array) -> Array:
        return jnp.maximum(jnp.abs(params), self.typical)

    def room(self, params: Array) -> Array:
        """The length against which a change is small: the size, or the distance to the bound."""
        return jnp.minimum(self.size(params), params - self.lower)

    def on_bound(self, params: Array) -> Array:
        return params <= just_above(self.lower)

    def move(self, params: Array, step: Array) -> Array:
        """Add as much of `step` as stays safely above the bounds."""
        step = jnp.maximum(step, (_MAX_SHRINK - 1) * (params - self.lower))
        return jnp.maximum(params + step, just_above(self.lower))


class RowSpace(NamedTuple):
    """Orthonormal rows with `basis = mixing @ matrix`. Redundant rows are zero in both."""

    basis: Array
    mixing: Array

    def project_out(self, vector: Array) -> Array:
        return vector - (self.basis @ vector) @ self.basis


def row_space(matrix: Array, damping: Array | float = 0.0) -> RowSpace:
    """Gram–Schmidt on the rows, in order, so that of two equivalent rows the first is kept.

    With `damping`, `mixing.T @ mixing` inverts the Gram matrix of the normalized rows plus that
    multiple of the identity, as Levenberg–Marquardt needs.
    """
    count, size = matrix.shape
    lengths = reciprocal(norm(matrix))
    rows = jnp.hstack([lengths[:, None] * matrix, jnp.eye(count, dtype=matrix.dtype)])
    weights = jnp.where(jnp.arange(size + count) < size, 1, damping).astype(matrix.dtype)

    def append(index: int, done: Array) -> Array:
        row = rows[index]
        for _ in range(2):  # the second pass removes the rounding error of the first
            row -= (done @ (weights * row)) @ done
        length = jnp.sqrt(row @ (weights * row))
        rounding = 8 * jnp.finfo(matrix.dtype).eps * jnp.sum(jnp.abs(row[size:]))
        return done.at[index].set(jnp.where(length <= rounding, 0, row / length))

    done = lax.fori_loop(0, count, append, jnp.zeros_like(rows))
    return RowSpace(done[:, :size], done[:, size:] * lengths)


class Point(NamedTuple):
    params: Array
    residuals: Array
    jacobian: Array


def is_feasible(problem: Problem, point: Point) -> Array:
    rounding = problem.eps * jnp.abs(point.jacobian) @ problem.size(point.params)
    return jnp.all((jnp.abs(point.residuals) <= 256 * rounding) & jnp.isfinite(rounding))


def restore(problem: Problem, params: Array, scale: Array, origin: Array, limit: int) -> Point:
    """Levenberg–Marquardt steps onto the constraints, short in the units `scale` has at `origin`.

    Only the constraints are evaluated, at most `limit` times.
    """

    def violation(point: Point) -> Array:
        slack = jnp.where(problem.on_bound(point.params), point.params - problem.lower, 0)
        rounding = jnp.abs(point.jacobian) @ (problem.eps * jnp.abs(point.params) + slack)
        return jnp.maximum(jnp.abs(point.residuals) - rounding, 0)

    def iterate(state: tuple) -> tuple:
        point, damping, _, count = state
        # A parameter that has closed in on its bound takes a smaller share of the correction.
        units = scale * jnp.sqrt(jnp.minimum(problem.room(point.params) / problem.room(origin), 1))
        rows = point.jacobian * units
        basis, mixing = row_space(rows, damping)
        moved = problem.move(point.params, -units * ((mixing @ point.residuals) @ basis))
        trial = Point(moved, problem.constraints(moved), jax.jacrev(problem.constraints)(moved))

        weights = reciprocal(norm(rows))
        better = norm(weights * violation(trial)) < 0.999 * norm(weights * violation(point))
        better |= count == 0
        point = select(better, trial, point)
        damping = jnp.where(better, damping / 30, jnp.maximum(10 * damping, 1e-3))
        stuck = ~better & (is_feasible(problem, point) | (damping > problem.eps**-2))
        return point, damping, stuck | ~jnp.any(violation(point) > 0), count + 1

    # From zero residuals the first pass only evaluates, which saves a copy of the constraints.
    state = (_blank(problem, params), jnp.zeros((), params.dtype), jnp.bool_(False), jnp.int32(0))
    return lax.while_loop(lambda state: ~state[2] & (state[3] < limit), iterate, state)[0]


def find_feasible(problem: Problem, start: Array) -> Point:
    """Restore `start`, and if that ends where the violation is stationary, points around it."""

    def attempt(state: tuple[Point, Array]) -> tuple[Point, Array]:
        previous, count = state
        kick = jnp.maximum(jnp.abs(start), 1) * jnp.sin(count * 3 * generic_vector(start))
        params = start + jnp.maximum(count * kick / 2, (problem.lower - start) / 2)
        point = restore(problem, params, problem.room(params), params, limit=200)
        return select((count == 0) | is_feasible(problem, point), point, previous), count + 1

    def unfinished(state: tuple[Point, Array]) -> Array:
        return (state[1] == 0) | (~is_feasible(problem, state[0]) & (state[1] < 6))

    zero = jnp.zeros((), start.dtype)
    return lax.while_loop(unfinished, attempt, (_blank(problem, start), zero))[0]


def _blank(problem: Problem, params: Array) -> Point:
    (count,) = jax.eval_shape(problem.constraints, params).shape
    jacobian = jnp.zeros((count, params.size), params.dtype)
    return Point(params, jnp.zeros(count, params.dtype), jacobian)


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
