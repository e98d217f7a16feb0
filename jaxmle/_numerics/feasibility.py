"""A constrained problem, and how to move a point onto its constraints."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics import trees
from jaxmle._numerics.symmetric_solve import norm, reciprocal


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
        """Within a second gap of the closest point, since a correction may lift a parameter."""
        closest = just_above(self.lower)
        return params - closest <= closest - self.lower

    def move(self, params: Array, step: Array, keep: float) -> Array:
        """Add `step`, but keep at least a given fraction of each distance to a bound."""
        step = jnp.maximum(step, (keep - 1) * (params - self.lower))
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


class Iterate(NamedTuple):
    point: Point
    value: Array
    gradient: Array


def _is_feasible(problem: Problem, point: Point) -> Array:
    rounding = problem.eps * jnp.abs(point.jacobian) @ problem.size(point.params)
    return jnp.all((jnp.abs(point.residuals) <= 256 * rounding) & jnp.isfinite(rounding))


def restore(
    problem: Problem, params: Array, scale_at: Callable[[Array], Array], limit: int
) -> Point:
    """Levenberg–Marquardt steps onto the constraints, each short in units of `scale_at(params)`.

    Only the constraints are evaluated, at most `limit` times.
    """

    def violation(point: Point) -> Array:
        slack = jnp.where(problem.on_bound(point.params), point.params - problem.lower, 0)
        rounding = jnp.abs(point.jacobian) @ (problem.eps * jnp.abs(point.params) + slack)
        return jnp.maximum(jnp.abs(point.residuals) - rounding, 0)

    def iterate(state: tuple) -> tuple:
        point, damping, _, count = state
        units = scale_at(point.params)
        rows = point.jacobian * units
        basis, mixing = row_space(rows, damping)
        moved = problem.move(point.params, -units * ((mixing @ point.residuals) @ basis), keep=0.1)
        trial = Point(moved, problem.constraints(moved), jax.jacrev(problem.constraints)(moved))

        weights = reciprocal(norm(rows))
        better = norm(weights * violation(trial)) < 0.999 * norm(weights * violation(point))
        better |= count == 0
        point = trees.where(better, trial, point)
        damping = jnp.where(better, damping / 30, jnp.maximum(10 * damping, 1e-3))
        stuck = ~better & (_is_feasible(problem, point) | (damping > problem.eps**-2))
        return point, damping, stuck | ~jnp.any(violation(point) > 0), count + 1

    # From zero residuals the first pass only evaluates, which saves a copy of the constraints.
    state = (_blank(problem, params), jnp.zeros((), params.dtype), jnp.bool_(False), jnp.int32(0))
    return lax.while_loop(lambda state: ~state[2] & (state[3] < limit), iterate, state)[0]


def evaluate(problem: Problem, point: Point) -> tuple[Iterate, Array]:
    """The objective at `point`, and whether the point is feasible and the objective finite."""
    value, gradient = jax.value_and_grad(problem.objective)(point.params)
    finite = jnp.isfinite(value) & jnp.all(jnp.isfinite(gradient))
    return Iterate(point, value, gradient), finite & _is_feasible(problem, point)


def find_feasible(problem: Problem, start: Array) -> tuple[Iterate, Array]:
    """A first iterate near `start`, and whether one was found.

    Restoring can end where the violation is stationary, so later attempts start further afield.
    It can also leave the objective's domain, so every other one keeps positive parameters positive.
    """
    inside = problem.lower + 1e-2 * jnp.maximum(jnp.abs(problem.lower), 1)
    start = jnp.where(problem.on_bound(start), inside, start)

    def attempt(state: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        previous, _, count = state
        distance, keep_signs = jnp.divmod(count, 2)
        lower = jnp.where((keep_signs == 1) & (start > 0), 0, -jnp.inf)
        guarded = dataclasses.replace(problem, lower=jnp.maximum(problem.lower, lower))
        kick = distance / 2 * jnp.sin(3 * distance * generic_vector(start))
        params = guarded.move(start, kick * jnp.maximum(jnp.abs(start), 1), keep=1e-2)
        iterate, usable = evaluate(problem, restore(guarded, params, guarded.room, limit=200))
        return trees.where(usable | (count == 0), iterate, previous), usable, count + 1

    zero = jnp.zeros((), start.dtype)
    state = (Iterate(_blank(problem, start), zero, start), jnp.bool_(False), zero)
    return lax.while_loop(lambda state: ~state[1] & (state[2] < 16), attempt, state)[:2]


def _blank(problem: Problem, params: Array) -> Point:
    (count,) = jax.eval_shape(problem.constraints, params).shape
    jacobian = jnp.zeros((count, params.size), params.dtype)
    return Point(params, jnp.zeros(count, params.dtype), jacobian)
