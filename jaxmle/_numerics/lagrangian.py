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

from jaxmle._numerics.feasibility import (
    Point,
    Problem,
    find_feasible,
    generic_vector,
    is_feasible,
    restore,
    select,
)
from jaxmle._numerics.kkt import Iterate, Model, build_model, newton_step
from jaxmle._numerics.status import Status, is_converged
from jaxmle._numerics.symmetric_solve import reciprocal

# Radii are changes of a parameter relative to its size.
_FIRST_RADIUS = 1.0
_MAX_RADIUS = 10.0
_PROBE_RADIUS = 0.25
_MAX_TRIALS = 64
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


class _Direction(NamedTuple):
    change: Array
    slope: Array
    curvature: Array
    extent: Array
    """The largest change of a parameter, relative to its size."""
    concave: Array


class _Trial(NamedTuple):
    iterate: Iterate
    fraction: Array
    gain: Array
    expected_gain: Array
    accepted: Array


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
    pinned = problem.on_bound(params)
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
    inside = problem.lower + 1e-2 * jnp.maximum(jnp.abs(problem.lower), 1)
    point = find_feasible(problem, jnp.where(problem.on_bound(start), inside, start))
    iterate, usable = _evaluate(problem, point)
    return _State(
        iterate,
        multipliers=jnp.full_like(point.residuals, jnp.nan),
        scale=problem.room(point.params),
        radius=jnp.asarray(_FIRST_RADIUS, start.dtype),
        stalls=jnp.zeros((), start.dtype),
        num_steps=jnp.int32(0),
        status=jnp.int32(jnp.where(usable, Status.MAX_STEPS, Status.FAILED)),
        done=~usable,
    )


def _evaluate(problem: Problem, point: Point) -> tuple[Iterate, Array]:
    value, gradient = jax.value_and_grad(problem.objective)(point.params)
    finite = jnp.isfinite(value) & jnp.all(jnp.isfinite(gradient))
    return Iterate(point, value, gradient), finite & is_feasible(problem, point)


def _step(problem: Problem, state: _State, start: Array, tol: Array, max_steps: Any) -> _State:
    """One Newton step or one probe. They share their code, to keep the program small."""
    out_of_steps = state.num_steps >= max_steps
    probing = state.status != Status.MAX_STEPS
    model = build_model(problem, state.iterate, state.scale)
    direction, cut_short = _direction(problem, model, state, probing)
    trial = _backtrack(problem, model, state.iterate, direction, probing, tol)

    stalls = _count_stalls(problem, model, state, direction, trial)
    within_tol = ~cut_short & (-direction.slope <= tol**2)
    within_tol &= _moves_less_than(
        0.01, state.iterate.point.params - problem.lower, model, direction
    )
    stationary = within_tol | (model.gradient @ model.gradient <= model.rounding.of_terms)
    stopping = (tol > 0) & ~probing & (within_tol | (stalls >= _MAX_STALLS))
    status = jnp.where(stationary, Status.CONVERGED, Status.FAILED)
    status = jnp.where(stopping, status, Status.MAX_STEPS)

    confirmed = probing & ~trial.accepted
    status = jnp.where(confirmed, state.status, jnp.where(out_of_steps, Status.MAX_STEPS, status))
    no_minimum, verdict = _lacks_minimum(problem, model, state.iterate, start)
    done = confirmed | out_of_steps | no_minimum
    return _State(
        select(trial.accepted & ~done, trial.iterate, state.iterate),
        model.multipliers,
        model.scale,
        _next_radius(problem, jnp.where(probing, 0, state.radius), direction, trial),
        jnp.where(probing, 0, stalls),
        state.num_steps + ~done,
        jnp.int32(jnp.where(no_minimum, verdict, status)),
        done,
    )


def _direction(
    problem: Problem, model: Model, state: _State, probing: Array
) -> tuple[_Direction, Array]:
    """Newton's direction, or a probe.

    Conjugate gradients on a generic gradient, with almost no limit, end in negative curvature if
    there is any, and otherwise mostly along the flattest directions.
    """
    size = problem.size(state.iterate.point.params) / model.scale
    gradient = jnp.where(probing, generic_vector(size), model.gradient)
    limits = jnp.where(probing, 1 / problem.eps, state.radius * size)
    step, product, cut_short = newton_step(model, gradient, limits)

    extent = jnp.max(jnp.abs(step) / size)
    stretch = jnp.where(probing, _PROBE_RADIUS * reciprocal(extent), 1)
    step, product = stretch * step, stretch * product
    concave = step @ product < -1e3 * problem.eps * (step @ step)
    slope = model.gradient @ step
    return _Direction(
        model.scale * step, slope, step @ product, stretch * extent, concave
    ), cut_short


def _backtrack(
    problem: Problem,
    model: Model,
    iterate: Iterate,
    direction: _Direction,
    probing: Array,
    tol: Array,
) -> _Trial:
    """Shorten the step until it is a gain. A probe tries each way in turn."""
    params, rounding = iterate.point.params, model.rounding

    def attempt(state: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        previous, count = state
        fraction = jnp.where(count == 0, 1, previous.fraction * jnp.where(probing, -0.5, 0.25))
        moved = problem.move(params, fraction * direction.change)
        reached, usable = _evaluate(problem, restore(problem, moved, model.scale, params, limit=16))
        gain = _gain(model, iterate, reached)
        expected = -fraction * (direction.slope + fraction * direction.curvature / 2)

        polishing = fraction * direction.extent <= problem.eps**0.5
        descends = gain >= 1e-4 * expected - jnp.where(
            polishing, rounding.of_value, rounding.of_params
        )
        as_predicted = direction.concave & (gain >= expected / 2)
        escapes = gain > tol**2 + jnp.where(as_predicted, rounding.of_params, rounding.of_terms)
        accepted = usable & jnp.where(probing, escapes, descends)
        return _Trial(reached, fraction, gain, expected, accepted), count + 1

    def unfinished(state: tuple[_Trial, Array]) -> Array:
        trial, count = state
        promising = direction.concave & (trial.expected_gain > tol**2 + rounding.of_params)
        return ~trial.accepted & (count < jnp.where(probing & ~promising, 6, _MAX_TRIALS))

    zero = jnp.zeros_like(iterate.value)
    blank = _Trial(iterate, zero, zero, zero, jnp.bool_(False))
    return lax.while_loop(unfinished, attempt, (blank, jnp.int32(0)))[0]


def _gain(model: Model, old: Iterate, new: Iterate) -> Array:
    """The fall in the Lagrangian: from its values, or from its slopes where those see more."""
    fall = old.value - new.value
    by_value = fall + model.multipliers @ (old.point.residuals - new.point.residuals)
    slopes = [end.gradient + model.multipliers @ end.point.jacobian for end in (old, new)]
    by_slope = (slopes[0] + slopes[1]) @ (old.point.params - new.point.params) / 2
    unresolved = (jnp.abs(by_value - by_slope) <= model.rounding.of_terms) | (fall == 0)
    return jnp.where(unresolved, by_slope, by_value)


def _moves_less_than(share: float, lengths: Array, model: Model, direction: _Direction) -> Array:
    """Whether the step is short, and no parameter's own pull towards its bound is left out."""
    limits = share * lengths
    pulled = (model.scale * model.gradient > limits) & (jnp.abs(model.diagonal) < 0.5)
    return ~jnp.any(model.free & ((jnp.abs(direction.change) > limits) | pulled))


def _count_stalls(
    problem: Problem, model: Model, state: _State, direction: _Direction, trial: _Trial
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


def _next_radius(problem: Problem, radius: Array, direction: _Direction, trial: _Trial) -> Array:
    taken = jnp.abs(trial.fraction) * direction.extent
    as_predicted = trial.gain >= 0.75 * trial.expected_gain
    poor = trial.gain < 0.25 * trial.expected_gain
    radius = jnp.where(trial.fraction == 1, jnp.maximum(radius, taken), taken)
    radius = jnp.where(as_predicted, jnp.maximum(radius, 3 * taken), radius)
    return jnp.clip(jnp.where(poor, taken / 2, radius), problem.eps**0.5 / 2, _MAX_RADIUS)


def _lacks_minimum(
    problem: Problem, model: Model, iterate: Iterate, start: Array
) -> tuple[Array, Array]:
    """Whether the solve cannot end well from here, and the status that says why."""
    params = iterate.point.params
    escaped = jnp.abs(params) * problem.eps**2.5 > jnp.maximum(jnp.abs(start), 1)
    plunged = iterate.value < -(float(jnp.finfo(params.dtype).max) ** 0.85)
    # A slope that grows like 1 / distance, or faster, makes the objective infinite on the bound.
    slope = model.scale * iterate.gradient
    growth = -model.diagonal * ((params - problem.lower) / model.scale) * reciprocal(slope)
    pole = problem.on_bound(params) & (growth > 0.99)
    unbounded = plunged | jnp.any(escaped | (pole & (slope > 0)))
    broken = ~jnp.all(jnp.isfinite(model.gradient) & jnp.isfinite(model.diagonal))
    return unbounded | broken, jnp.where(unbounded, Status.DEGENERATE, Status.FAILED)
