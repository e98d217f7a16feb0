"""Constrained minimization, by driving the gradient of the Lagrangian to zero.

Every iterate is feasible. Each step fits the multipliers, takes a trust-region Newton step along
the constraints, and returns to them, so no penalty weighs the objective against the constraints
and the scale of neither matters. A stationary point is accepted only after a probe along its
direction of least curvature finds nothing lower.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmle._numerics import trees
from jaxmle._numerics.feasibility import Iterate, Problem, find_feasible
from jaxmle._numerics.kkt import Model, build_model
from jaxmle._numerics.lagrangian_step import (
    Direction,
    Trial,
    backtrack,
    find_direction,
    next_radius,
)
from jaxmle._numerics.status import Status, is_converged
from jaxmle._numerics.symmetric_solve import reciprocal

_MAX_STALLS = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LagrangianResult:
    """A constrained minimum, where `objective + multipliers · constraints` is stationary.

    Attributes:
        params: The minimum, or else the best point found. A parameter held by its bound equals it.
        multipliers: A vector with one entry per residual. A constraint that earlier ones imply
            gets zero.
        status: How the solve ended, to be compared with `Status`.
        num_steps: The number of Newton steps taken.
    """

    params: Any
    multipliers: Array
    status: Array
    num_steps: Array

    @property
    def converged(self) -> Array:
        return is_converged(self.status)


class _State(NamedTuple):
    iterate: Iterate
    multipliers: Array
    scale: Array
    radius: Array
    stalls: Array
    num_steps: Array
    status: Array
    """`MAX_STEPS` while descending. Any other is provisional until a probe has confirmed it."""
    done: Array


def minimize_constrained(
    objective: Callable[[Array], Array],
    constraints: Callable[[Array], Array],
    start: Array,
    lower: Array,
    *,
    tol: ArrayLike | None,
    max_steps: ArrayLike,
) -> LagrangianResult:
    """Minimize over a flat vector, subject to `constraints(params) = 0` and `params >= lower`.

    Neither function is evaluated on or below a bound. The result has no derivative.

    Args:
        objective: A smooth scalar function.
        constraints: Returns a vector of residuals, which may be empty.
        start: Any point, feasible or not.
        lower: A bound for each parameter, -inf for none.
        tol: The Newton decrement to stop at: for a summed negative log-likelihood, the distance
            to the minimum in standard errors. Reaching the rounding floor stops the solve too,
            and is all that does with `None`. Zero runs all `max_steps`.
        max_steps: The most Newton steps to take.
    """
    start, dtype = lax.stop_gradient(start), start.dtype
    lower = lax.stop_gradient(jnp.broadcast_to(lower, start.shape).astype(dtype))
    tolerance = jnp.asarray(jnp.finfo(dtype).tiny if tol is None else tol, dtype)
    count = jax.eval_shape(lambda x: jnp.ravel(constraints(x)), start).size

    def residuals(params: Array) -> Array:
        # With no constraints, a redundant one spares the solver from empty arrays.
        return jnp.ravel(constraints(params)).astype(dtype) if count else jnp.zeros(1, dtype)

    problem = Problem(
        lambda params: objective(params).astype(dtype),
        residuals,
        lower,
        typical=jnp.where((start == 0) | (start <= lower), 1, jnp.minimum(jnp.abs(start), 1)),
    )
    with jax.default_matmul_precision("highest"):
        state = lax.while_loop(
            lambda state: ~state.done,
            lambda state: _step(problem, state, start, tolerance, max_steps),
            _initial_state(problem, start),
        )

    params = state.iterate.point.params
    pinned = problem.on_bound(params) & (state.status <= Status.MAX_STEPS)
    on_edge = (state.status == Status.CONVERGED) & pinned.any()
    return lax.stop_gradient(
        LagrangianResult(
            jnp.where(pinned, lower, params),
            state.multipliers[:count],
            jnp.where(on_edge, jnp.int32(Status.BOUNDARY), state.status),
            state.num_steps,
        )
    )


def _initial_state(problem: Problem, start: Array) -> _State:
    iterate, usable = find_feasible(problem, start)
    return _State(
        iterate,
        multipliers=jnp.full_like(iterate.point.residuals, jnp.nan),
        scale=problem.room(iterate.point.params),
        radius=jnp.ones((), start.dtype),
        stalls=jnp.zeros((), start.dtype),
        num_steps=jnp.int32(0),
        status=jnp.int32(jnp.where(usable, Status.MAX_STEPS, Status.FAILED)),
        done=~usable,
    )


def _step(
    problem: Problem, state: _State, start: Array, tol: Array, max_steps: ArrayLike
) -> _State:
    """One Newton step or one probe. They share their code, to keep the program small."""
    out_of_steps = state.num_steps >= max_steps
    probing = state.status != Status.MAX_STEPS
    model = build_model(problem, state.iterate, state.scale)
    direction = find_direction(problem, model, state.iterate, state.radius, probing)
    trial = backtrack(problem, model, state.iterate, direction, probing, tol)

    stalls = _count_stalls(problem, model, state, direction, trial)
    within_tol = _is_within(tol, problem, model, state.iterate.point.params, direction)
    stationary = within_tol | (model.gradient @ model.gradient <= model.rounding.of_terms)
    stopping = (tol > 0) & ~probing & (within_tol | (stalls >= _MAX_STALLS))
    status = jnp.where(stationary, Status.CONVERGED, Status.FAILED)
    status = jnp.where(stopping, status, Status.MAX_STEPS)

    confirmed = probing & ~trial.accepted
    status = jnp.where(confirmed, state.status, jnp.where(out_of_steps, Status.MAX_STEPS, status))
    no_minimum, verdict = _lacks_minimum(problem, model, state, direction, start, confirmed)
    done = confirmed | out_of_steps | no_minimum
    return _State(
        trees.where(trial.accepted & ~done, trial.iterate, state.iterate),
        model.multipliers,
        model.scale,
        next_radius(problem, jnp.where(probing, 0, state.radius), direction, trial),
        jnp.where(probing, 0, stalls),
        state.num_steps + ~done,
        jnp.int32(jnp.where(no_minimum, verdict, status)),
        done,
    )


def _is_within(
    tol: Array, problem: Problem, model: Model, params: Array, direction: Direction
) -> Array:
    """The Newton decrement is small on the way to a bound or to infinity too, so rule those out."""
    close = ~direction.cut_short & (-direction.slope <= tol**2)
    settled = _moves_less_than(0.01, params - problem.lower, model, direction)
    return close & settled & ~_strides_outwards(problem, params, direction)


def _strides_outwards(problem: Problem, params: Array, direction: Direction) -> Array:
    return jnp.any(jnp.sign(params) * direction.change > 1e-3 * problem.size(params))


def _moves_less_than(share: float, lengths: Array, model: Model, direction: Direction) -> Array:
    """Whether the step is short, and no parameter's own pull towards its bound is left out."""
    limits = share * lengths
    pulled = (model.scale * model.gradient > limits) & (jnp.abs(model.diagonal) < 0.5)
    return ~jnp.any(model.free & ((jnp.abs(direction.change) > limits) | pulled))


def _count_stalls(
    problem: Problem, model: Model, state: _State, direction: Direction, trial: Trial
) -> Array:
    """The evidence so far that short steps are only following rounding noise."""
    short = problem.eps**0.5
    disappointing = trial.gain < 0.75 * trial.expected_gain
    noise = jnp.where(disappointing, model.rounding.of_value, model.rounding.of_params)
    stalled = (trial.expected_gain <= noise) | ~trial.accepted
    # A parameter still closing in on its bound changes the objective by nothing, and needs time.
    settled = _moves_less_than(short, problem.room(state.iterate.point.params), model, direction)
    stalls = state.stalls + stalled * jnp.where(settled, 1, 1 / 16)
    return jnp.where(trial.accepted & (trial.fraction * direction.extent > short), 0, stalls)


def _lacks_minimum(
    problem: Problem,
    model: Model,
    state: _State,
    direction: Direction,
    start: Array,
    at_rest: Array,
) -> tuple[Array, Array]:
    """Whether the solve cannot end well from here, and the status that says why."""
    (params, _, _), value, gradient = state.iterate
    limits = jnp.finfo(params.dtype)
    plunged = value < -(float(limits.max) ** 0.85)
    escaped = jnp.abs(params) * problem.eps**2.25 > jnp.maximum(jnp.abs(start), 1)
    # Still under way as the gradient underflows: the infimum is at infinity.
    fading = jnp.all(jnp.abs(gradient) < limits.tiny / limits.eps) & (direction.slope < 0)
    fading &= _strides_outwards(problem, params, direction) & (state.status == Status.MAX_STEPS)
    # A slope that grows like 1 / distance, or faster, makes the objective infinite on the bound.
    slope = model.scale * gradient
    growth = -model.diagonal * ((params - problem.lower) / model.scale) * reciprocal(slope)
    pole = problem.on_bound(params) & (growth > 0.99)
    unbounded = plunged | fading | jnp.any(escaped | (pole & (slope > 0)))
    broken = ~jnp.all(jnp.isfinite(model.gradient) & jnp.isfinite(model.diagonal))
    forced_onto_pole = at_rest & jnp.any(pole & (problem.lower == 0))
    status = jnp.where(unbounded, Status.DEGENERATE, Status.FAILED)
    return unbounded | broken | forced_onto_pole, status
