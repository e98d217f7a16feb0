"""The one loop for gradient methods.

Each round takes a quadratic model of the loss at a candidate, accepts or rejects the candidate,
tests for convergence, and asks a *method* for the next: Newton's step, or a run of an optax
optimizer. The test is the Newton decrement, the distance to the optimum in standard errors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics import curvature, trees
from jaxmle._numerics.status import Status

Quadratic = curvature.Dense | curvature.MatrixFree

_MAX_ROUNDING = 0.1
"""The largest decrement that can be put down to rounding."""
_STALL_BUDGET = 16
"""A rejected round spends 1 of this, and an accepted one that gains nothing spends 4."""
SAFE_STEPS = 8
"""From a moderate start, Newton needs more to run so far that the gradient vanishes."""
_RUNGS = 6
"""How many lengths of step test for a runaway, each a quarter of the one before."""


class Chart(Protocol):
    """Unconstrained coordinates around a point, which lies at zero."""

    @property
    def max_step(self) -> Array: ...
    @property
    def resolution(self) -> Array: ...
    def move(self, step: Array) -> Any: ...


class Limits(NamedTuple):
    tol: Array
    """The distance to the optimum, in standard errors, that counts as none."""
    max_steps: Array
    observations: Array
    """The number of observations behind a standard error."""


class Solution(NamedTuple):
    point: Any
    status: Array
    num_steps: Array
    model: Quadratic


class Round(NamedTuple):
    """What a method works from."""

    loss: curvature.Loss
    model: Quadratic
    radius: Array
    max_step: Array
    budget: Array
    """The steps that are left; none once the loop has finished."""
    shortfall: Array
    """The factor by which the decrement must still fall."""


Method = Callable[[Round], tuple[Array, Array]]
"""Gives a step, and the number of iterations that it took."""


def newton(round: Round) -> tuple[Array, Array]:
    return round.model.step(round.radius, round.max_step)[0], jnp.minimum(round.budget, 1)


def value_noise(value: Array) -> Array:
    """The difference between two values of a mean loss that may be only rounding."""
    return 32 * jnp.finfo(value.dtype).eps * (jnp.abs(value) + 1)


class _State(NamedTuple):
    point: Any
    model: Quadratic
    candidate: Any
    radius: Array
    least_decrement: Array
    stalls: Array
    num_steps: Array
    status: Array
    finished: Array


def minimize(
    loss: Callable[[Any], Array],
    chart_at: Callable[[Any], Chart],
    start: Any,
    method: Method,
    quadratic: Callable[[Chart], Quadratic],
    limits: Limits,
    safe_steps: Array | int = -1,
) -> Solution:
    """Minimize a mean loss over points of any kind, and return the best finite one.

    Args:
        quadratic: the model of the loss around a chart's origin.
        safe_steps: after so few, a regular end need not be tested for a runaway parameter.
    """
    model_at = jax.jit(lambda point: quadratic(chart_at(point)))
    last = lax.while_loop(
        lambda state: ~state.finished,
        lambda state: advance(state, model_at(state.candidate), loss, chart_at, method, limits),
        begin(start, jax.eval_shape(model_at, start)),
    )
    solution, chart = conclude(last, limits), chart_at(last.point)
    probe = last.num_steps > safe_steps
    if isinstance(last.model, curvature.Dense):
        probe |= last.model.singular
    values = _probe(lambda step: loss(chart.move(step)), last.model, chart, limits, probe)
    runaway = probe & runs_away(last.model, values, limits)
    return solution._replace(status=jnp.where(runaway, Status.DEGENERATE, solution.status))


def begin(start: Any, shapes: Quadratic) -> _State:
    blank = trees.zeros_like(shapes)
    infinity, none = blank.value + jnp.inf, jnp.int32(0)
    model, radius = blank._replace(value=infinity), blank.value + 0.5
    return _State(start, model, start, radius, infinity, none, none, none, jnp.array(False))


def advance(
    state: _State,
    trial: Quadratic,
    loss: Callable[[Any], Array],
    chart_at: Callable[[Any], Chart],
    method: Method,
    limits: Limits,
) -> _State:
    """One round, given the quadratic model at `state.candidate`."""
    state, tolerance = _review(state, trial, chart_at(state.point)), _tolerance(limits)
    chart, model = chart_at(state.point), state.model
    status, finished = _verdict(state, chart.resolution, tolerance, limits)
    budget = jnp.where(finished, 0, limits.max_steps - state.num_steps)
    step, steps = method(
        Round(
            lambda step: loss(chart.move(step)),
            model,
            state.radius,
            chart.max_step,
            budget,
            tolerance / model.decrement,
        )
    )
    return state._replace(
        candidate=chart.move(step),
        num_steps=state.num_steps + steps,
        status=status,
        finished=finished,
    )


def conclude(last: _State, limits: Limits) -> Solution:
    # Newton's last step is free, and doubles the digits.
    polished = last.model.convex & (last.model.decrement <= _tolerance(limits))
    point = trees.where((last.status == Status.CONVERGED) & polished, last.candidate, last.point)
    return Solution(point, last.status, last.num_steps, last.model)


def _tolerance(limits: Limits) -> Array:
    return limits.tol * lax.rsqrt(limits.observations)


def _review(state: _State, trial: Quadratic, chart: Chart) -> _State:
    """Accept the candidate unless it is worse, and adjust the trust region."""
    gain, noise = state.model.value - trial.value, value_noise(trial.value)
    # The rounding of large terms, such as a year's, blurs the loss more than its gradient.
    nearer = trial.convex & (trial.decrement < state.model.decrement / 2)
    blur = jnp.minimum(trial.rounding_floor(chart.resolution), _MAX_ROUNDING**2)
    accept = trees.all_finite(trial) & (gain >= -noise - jnp.where(nearer, blur, 0))
    progress = accept & ((gain > noise) | (trial.decrement < 0.999 * state.least_decrement))
    used = state.model.step(state.radius, chart.max_step)[1]
    # Where the loss is nearly straight, Newton's step can be too long by many powers of ten.
    shrink = 4 ** (1 + state.stalls // 4).astype(used.dtype)
    return state._replace(
        point=trees.where(accept, state.candidate, state.point),
        model=trees.where(accept, trial, state.model),
        radius=jnp.where(accept, jnp.minimum(3 * state.radius, 1e3), used / shrink),
        least_decrement=jnp.where(progress, trial.decrement, state.least_decrement),
        stalls=jnp.where(progress, 0, state.stalls + jnp.where(accept, 4, 1)).astype(jnp.int32),
    )


def _verdict(
    state: _State, resolution: Array, tolerance: Array, limits: Limits
) -> tuple[Array, Array]:
    """The status if the loop were to end now, and whether it should."""
    model = state.model
    floor = model.rounding_floor(resolution)
    noise = 4 * jnp.finfo(floor.dtype).eps * resolution.size**0.5
    close = model.convex & (model.visible_decrement(resolution) <= jnp.maximum(tolerance, noise))
    stalled = state.stalls >= _STALL_BUDGET
    # When no step helps any more, what is left must be rounding or a small part of an error bar.
    negligible = jnp.maximum(4 * floor, 0.02 * jnp.sqrt(resolution.size / limits.observations))
    stopping = limits.tol > 0
    converged = stopping & (close | (stalled & (model.decrement <= negligible)))
    converged &= model.decrement <= jnp.maximum(tolerance, _MAX_ROUNDING)
    # A model too large for its Hessian is seldom at a regular optimum; its best iterate stands.
    stuck = Status.FAILED if isinstance(model, curvature.Dense) else Status.MAX_STEPS
    status = jnp.where(
        converged, Status.CONVERGED, jnp.where(stopping & stalled, stuck, Status.MAX_STEPS)
    )
    lost = ~jnp.isfinite(model.value)
    finished = lost | converged | (stopping & stalled) | (state.num_steps >= limits.max_steps)
    return jnp.where(lost, Status.FAILED, status).astype(jnp.int32), finished


def probes(model: Quadratic, chart: Chart, limits: Limits) -> Array:
    """The steps at which `runs_away` needs the loss."""
    steps = model.probes(_rise(model, limits)).clip(-10 * chart.max_step, 10 * chart.max_step)
    factors = jnp.array([way / 4**rung for rung in range(_RUNGS) for way in (1, -1)], steps.dtype)
    return (factors[:, None, None] * steps).reshape(-1, steps.shape[1])


def runs_away(model: Quadratic, values: Array, limits: Limits) -> Array:
    """Whether the gradient vanished only because the loss flattens out towards infinity.

    A standard error away from a minimum, the loss rises on both sides; here on only one. That
    error may be so long that rounding spoils its direction, so shorter steps count too, unless
    they only meet an end of the support.
    """
    rise = _rise(model, limits)
    rises = jnp.nan_to_num(values - model.value, nan=jnp.inf, posinf=jnp.inf)
    rises = rises.reshape(_RUNGS, 2, -1) / rise
    low, high = rises.min(1), rises.max(1)
    least = (200 * low.clip(value_noise(model.value) / rise)).clip(0.1)
    longest = high[0] >= jnp.where(low[0] <= 0, 0.1, 2)
    one_sided = (low <= 0.01) & ((high >= least) & (high < jnp.inf)).at[0].set(longest)
    return (model.decrement**2 <= 1e-3 * rise) & one_sided.any()


def _probe(
    loss: curvature.Loss, model: Quadratic, chart: Chart, limits: Limits, wanted: Array | bool
) -> Array:
    """The loss at `probes`, without the shorter ones once it no longer rises steeply."""
    steps, steep = probes(model, chart, limits), model.value + 4 * _rise(model, limits)
    width = len(steps) // _RUNGS

    def unfinished(state: tuple[Array, Array]) -> Array:
        index, values = state
        longer = lax.dynamic_slice_in_dim(values, (index // width - 1) * width, width)
        return wanted & ((index < width) | ((index < len(steps)) & ~jnp.all(longer <= steep)))

    def evaluate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        index, values = state
        return index + 1, values.at[index].set(loss(steps[index]))

    first = jnp.int32(0), jnp.full(len(steps), model.value)
    return lax.while_loop(unfinished, evaluate, first)[1]


def _rise(model: Quadratic, limits: Limits) -> Array:
    return jnp.maximum(0.5 / limits.observations, 100 * value_noise(model.value))
