"""Fits by Lagrange multipliers, with each simplex's sum as an explicit constraint."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmle._core import domains
from jaxmle._fitting.gradient import cheapest_loss
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._numerics import curvature, linalg, trees
from jaxmle._numerics.lagrangian import minimize_constrained
from jaxmle._numerics.status import Status

_DEFAULT_STEPS = 500
_ROUND_STEPS = 40
_FAR = 30
"""In standard deviations."""


class Coordinates:
    """A flat vector that holds the simplexes' own entries, and steps for the other parameters."""

    def __init__(self, problem: Problem, model: Any):
        self.chart, self.constraints = problem.chart(model), problem.constraints
        slots = list(self.chart.free.values())
        self.on_simplex = [isinstance(slot.domain, domains.OpenSimplex) for slot in slots]
        steps = self.chart.split(self.chart.zero)
        parts = [
            lax.stop_gradient(slot.value) if simplex else step
            for slot, step, simplex in zip(slots, steps, self.on_simplex, strict=True)
        ]
        self.start, self._unravel = ravel_pytree(parts)
        sizes = [part.size for part in parts]
        self.bounded = np.repeat(self.on_simplex, sizes)
        self.max_step = np.repeat(np.float32([slot.domain.max_step for slot in slots]), sizes)

    def model(self, vector: Array) -> Any:
        parts = zip(self.chart.free.values(), self._unravel(vector), self.on_simplex, strict=True)
        return self.chart.with_free(
            part if simplex else slot.domain.move(lax.stop_gradient(slot.value), part)
            for slot, part, simplex in parts
        )

    def residuals(self, vector: Array) -> Array:
        """The domains' constraints, then the user's."""
        parts = zip(self._unravel(vector), self.on_simplex, strict=True)
        sums = [part.sum(-1) - 1 for part, simplex in parts if simplex]
        given = [] if self.constraints is None else self.constraints(self.model(vector))
        return ravel_pytree((sums, given))[0].astype(vector.dtype)


class _Round(NamedTuple):
    model: Any
    status: Array
    num_steps: Array
    multipliers: Array
    again: Array


def solve(problem: Problem, start: Any, settings: Settings) -> Outcome:
    """Steps from a distant model lose digits, so a solve that went far is made again from there."""
    limits, loss = settings.limits(problem, _DEFAULT_STEPS), cheapest_loss(problem)
    # Small probabilities are far inside a standard error long before they have their digits.
    tol = None if settings.tol is None else limits.tol

    def solve_from(state: _Round) -> _Round:
        coordinates, taken = Coordinates(problem, state.model), state.num_steps
        units, waiting = _units(lambda vector: loss(coordinates.model(vector)), coordinates)
        # A matrix that took the shape of its location's error would be too thin to represent.
        waiting &= (taken == 0) & (problem.constraints is None)
        units = jnp.where(waiting, 0, units)
        steps = limits.max_steps - taken
        result = minimize_constrained(
            lambda vector: limits.observations * loss(coordinates.model(vector * units)),
            lambda vector: coordinates.residuals(vector * units),
            coordinates.start,
            jnp.where(coordinates.bounded, 0, -jnp.inf),
            tol=tol,
            max_steps=steps if coordinates.bounded.all() else jnp.minimum(steps, _ROUND_STEPS),
        )
        model, taken = coordinates.model(result.params * units), taken + result.num_steps
        multipliers = result.multipliers * (problem.census.weight / limits.observations)
        far = jnp.any(~coordinates.bounded & (jnp.abs(result.params) > 1))
        status = jnp.where(waiting.any(), jnp.int32(Status.MAX_STEPS), result.status)
        again = (far | (status == Status.MAX_STEPS)) & (result.num_steps > 0)
        again &= (taken < limits.max_steps) & (status != Status.DEGENERATE)
        return _Round(model, status, taken, multipliers, again)

    coordinates, none = Coordinates(problem, start), jnp.int32(0)
    multipliers = trees.zeros_like(jax.eval_shape(coordinates.residuals, coordinates.start))
    first = _Round(start, none, none, multipliers, jnp.array(True))
    last = lax.while_loop(lambda state: state.again, solve_from, first)
    return Outcome(last.model, None, last.status, last.num_steps, last.multipliers)


def _units(loss: Callable[[Array], Array], coordinates: Coordinates) -> tuple[Array, Array]:
    """Steps in standard deviations, and the matrices' coordinates if a location is far off."""
    units = jnp.ones_like(coordinates.start)
    if coordinates.bounded.all():
        return units, jnp.zeros(len(units), bool)
    gradient, hessian = jax.linearize(jax.grad(loss), coordinates.start)
    scales = curvature.equilibrate(hessian, units)
    located = np.isinf(coordinates.max_step)
    pull = gradient * located
    # The Newton decrement along the locations' gradient.
    direction = pull / jnp.abs(pull).max()
    far = (pull @ direction) ** 2 > _FAR**2 * jnp.abs(direction @ hessian(direction))
    waiting = far & (coordinates.max_step <= 1) & ~coordinates.bounded
    return jnp.where(coordinates.bounded, 1, jnp.minimum(scales, coordinates.max_step)), waiting


def num_free(problem: Problem, model: Any) -> Array:
    """The number of parameters, less one for each constraint that no others imply."""
    if problem.constraints is None:
        return jnp.int32(problem.chart(model).size)
    coordinates = Coordinates(problem, model)
    jacobian = jnp.nan_to_num(jax.jacrev(coordinates.residuals)(coordinates.start))
    for axis in (1, 0, 1):
        largest = jnp.abs(jacobian).max(axis, keepdims=True, initial=0)
        jacobian = jacobian / jnp.where(largest > 0, largest, 1)
    values = linalg.right_singular(jnp.pad(jacobian.T, [(0, len(jacobian) + 1), (0, 1)]))[0]
    rank = jnp.sum(values > jnp.finfo(values.dtype).eps ** 0.7 * values[0])
    return (coordinates.start.size - rank).astype(jnp.int32)
