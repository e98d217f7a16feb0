"""EM and Newton's method with one pass over the batches for each step.

The steps and the stopping rules are those of `fit`. The problem holds a sample of the rows, which
serves for starts and scales, and the census of all of them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._fitting import em, finish, gradient, passes, priors, quadratics
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.streaming.stream import Total, on_chunk
from jaxmle._numerics import curvature, descent, fixed_point, trees
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import Status

Watch = Callable[[Outcome], None]
"""Told the best iterate after each pass."""

_NEWTON_STEPS = 300
_MAX_NEWTON_SIZE = 2048


def climb(
    problem: Problem, settings: Settings, total: Total, watch: Watch, accelerate: bool
) -> Outcome:
    trial, state = settings.start, None
    while state is None or not state.finished:
        sums = total(functools.partial(_summarize, problem, trial))
        if state is None:
            state = jax.device_get(_begin_climb(problem, settings, sums, accelerate))
        arguments = problem, settings, state, trial, sums, accelerate
        state, trial, outcome = jax.device_get(_advance_climb(*arguments))
        watch(outcome)
    if (both := _with_snapped(problem, outcome.model)) is None:
        return outcome
    return _better_of(problem, outcome, both, total(functools.partial(_evaluate, problem, both)))


def descend(problem: Problem, settings: Settings, total: Total, watch: Watch) -> Outcome:
    if (size := problem.chart(settings.start).size) > _MAX_NEWTON_SIZE:
        raise ValueError(
            f"fit_stream sums the Hessian, and {size:,} parameters are past its limit of "
            f"{_MAX_NEWTON_SIZE:,}. Use fit with solver=Minibatch(...), or optax on jaxmle.nll."
        )
    state, basis = jax.device_get(_begin_descent(problem, settings.start))
    while not state.finished:
        sums = total(functools.partial(_differentiate, problem, state.candidate, basis))
        state, outcome = jax.device_get(_advance_descent(problem, settings, state, basis, sums))
        watch(outcome)
    models = _last_models(problem, settings, state)
    log_likelihoods = total(functools.partial(_evaluate, problem, models))
    return _end_descent(problem, settings, state, models, log_likelihoods)


@program()
def _summarize(problem: Problem, model: Any, rows: Rows) -> Any:
    update = em.update_for(problem, model)
    return passes.summarize(update, passes.anchor_for(update, model), on_chunk(problem, rows))


@program("accelerate")
def _begin_climb(problem: Problem, settings: Settings, sums: Any, accelerate: bool) -> Any:
    return _climber(problem, settings, settings.start, sums, accelerate)[0].first


@program("accelerate")
def _advance_climb(
    problem: Problem, settings: Settings, state: Any, trial: Any, sums: Any, accelerate: bool
) -> tuple[Any, Any, Outcome]:
    climber, step = _climber(problem, settings, trial, sums, accelerate)
    state = climber.advance(state, trial, step)
    return state, climber.trial(state), em.outcome_of(climber.best(state))


def _climber(
    problem: Problem, settings: Settings, model: Any, sums: Any, accelerate: bool
) -> tuple[fixed_point.Climber, fixed_point.Step]:
    update = em.update_for(problem, model)
    taken = passes.conclude(update, model, passes.anchor_for(update, model), problem, *sums)
    step, limits = em.as_step(problem, model, taken), settings.limits(problem, em.DEFAULT_STEPS)
    return em.climber(problem, step, model, limits, accelerate), step


@program()
def _begin_descent(problem: Problem, start: Any) -> tuple[Any, curvature.Basis | None]:
    zero = problem.chart(start).zero
    shapes = jax.eval_shape(lambda: curvature.Dense.at_zero(jnp.sum, zero))
    return descent.begin(start, shapes), problem.basis(start)


@program()
def _differentiate(problem: Problem, model: Any, basis: Any, rows: Rows) -> Any:
    return quadratics.of_rows(on_chunk(problem, rows), problem.chart(model), basis)


@program()
def _advance_descent(
    problem: Problem, settings: Settings, state: Any, basis: Any, sums: Any
) -> tuple[Any, Outcome]:
    trial = quadratics.of_loss(problem, problem.chart(state.candidate), basis, sums)
    limits = settings.limits(problem, _NEWTON_STEPS)
    state = descent.advance(state, trial, problem.loss, problem.chart, descent.newton, limits)
    log_likelihood = -state.model.value * problem.census.weight
    log_likelihood -= priors.log_prior(problem.prior, state.point)
    return state, Outcome(state.point, log_likelihood, state.status, state.num_steps)


@program()
def _last_models(problem: Problem, settings: Settings, state: Any) -> Any:
    """All that the last pass must evaluate: the estimate, its edge, and the probes for runaway."""
    limits, chart = settings.limits(problem, _NEWTON_STEPS), problem.chart(state.point)
    model = descent.conclude(state, limits).point
    both = finish.with_snapped(problem, model)
    if both is None:
        both = trees.broadcast_leading(trees.take(model, None), 2)
    probes = jax.vmap(chart.move)(descent.probes(state.model, chart, limits))
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), both, probes)


@program()
def _end_descent(
    problem: Problem, settings: Settings, state: Any, models: Any, log_likelihoods: Array
) -> Outcome:
    losses = -jax.vmap(problem.objective)(models, log_likelihoods)
    runaway = descent.runs_away(state.model, losses[2:], settings.limits(problem, _NEWTON_STEPS))
    status = jnp.where(runaway, Status.DEGENERATE, state.status)
    outcome = Outcome(trees.take(models, 0), None, status, state.num_steps)
    outcome = gradient.unless_drifted(problem, outcome)
    return finish.better_of(problem, outcome, *trees.take((models, log_likelihoods), slice(2)))


@program()
def _evaluate(problem: Problem, models: Any, rows: Rows) -> Array:
    return lax.map(on_chunk(problem, rows).log_likelihood, models)


_with_snapped = program()(finish.with_snapped)
_better_of = program()(finish.better_of)
