"""EM from one start."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.node import Slot
from jaxmle._fitting import passes
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.updates import Update
from jaxmle._numerics.descent import Limits
from jaxmle._numerics.fixed_point import Climb, Climber, GiveUp, Step
from jaxmle._numerics.status import Status

DEFAULT_STEPS = 5000
_LEAVING, _CLEARANCE = 1.01, 0.1
"""A probability that grows by this factor in a step is tried at so many rows' worth, or more."""


def solve(problem: Problem, start: Any, settings: Settings, accelerate: bool) -> Outcome:
    return outcome_of(run(problem, start, settings.limits(problem, DEFAULT_STEPS), accelerate))


def outcome_of(end: Climb) -> Outcome:
    status = jnp.where(jnp.isfinite(end.step.value), end.status, Status.FAILED)
    log_likelihood = jnp.where(status == Status.FAILED, -jnp.inf, end.step.extra)
    return Outcome(end.point, log_likelihood, status, end.num_steps)


def run(
    problem: Problem,
    start: Any,
    limits: Limits,
    accelerate: bool,
    give_up: GiveUp | None = None,
    bias: Step | None = None,
) -> Climb:
    """Each step's `extra` is the log-likelihood. A `bias` is added to every step."""
    update = update_for(problem, start)
    apply = jax.jit(lambda model: as_step(problem, model, passes.take_pass(update, model, problem)))
    loop = climber(problem, jax.eval_shape(apply, start), start, limits, accelerate, give_up)

    def advance(state: Any) -> Any:
        trial = loop.trial(state)
        step = apply(trial)
        return loop.advance(
            state, trial, step if bias is None else jax.tree.map(jnp.add, step, bias)
        )

    return loop.best(lax.while_loop(lambda state: ~state.finished, advance, loop.first))


def climber(
    problem: Problem,
    shapes: Step,
    start: Any,
    limits: Limits,
    accelerate: bool,
    give_up: GiveUp | None = None,
) -> Climber:
    monotone, project = update_for(problem, start).monotone, functools.partial(_project, problem)
    return Climber(shapes, start, limits, accelerate, monotone, project, give_up)


def update_for(problem: Problem, model: Any) -> Update:
    return passes.with_prior(passes.choose(problem.template, problem.rows), model, problem.prior)


def as_step(problem: Problem, model: Any, taken: passes.Pass) -> Step:
    value = problem.objective(model, taken.log_likelihood)
    return Step(taken.image, value, taken.change, taken.log_likelihood, taken.noise)


def _project(problem: Problem, model: Any, climb: Climb) -> Any:
    chart, before, after = problem.chart(model), climb.point._slots(), climb.step.image._slots()
    reach = _CLEARANCE / problem.census.observations

    def valid(slot: Slot, old: Array, new: Array) -> Array:
        value = _off_edges(slot, old, new, reach) if slot.domain.closed else slot.value
        return slot.domain.project(value, new)

    return chart.with_free(valid(s, before[i].value, after[i].value) for i, s in chart.free.items())


def _off_edges(slot: Slot, old: Array, new: Array, reach: Array) -> Array:
    """Lift the values that are leaving an edge. Near it they move too little to show a saddle."""
    low, high = slot.domain.bounds
    value = jnp.where(new - low > _LEAVING * (old - low), slot.value.clip(low + reach), slot.value)
    return jnp.where(high - new > _LEAVING * (high - old), value.clip(max=high - reach), value)
