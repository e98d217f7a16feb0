"""EM from one start."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxmle._fitting import gaussian_pass, passes
from jaxmle._fitting.problem import Problem
from jaxmle._fitting.updates import Update
from jaxmle._numerics.descent import Limits
from jaxmle._numerics.fixed_point import Climb, Step, climb

DEFAULT_STEPS = 5000


def run(
    problem: Problem,
    start: Any,
    limits: Limits,
    accelerate: bool,
    give_up: Callable[[Climb, Array], Array] | None = None,
) -> Climb:
    """Each step's `extra` is the log-likelihood."""
    update = update_for(problem, start)
    return climb(
        lambda model: as_step(problem, model, passes.take_pass(update, model, problem)),
        start,
        limits,
        accelerate=accelerate,
        monotone=update.monotone,
        project=functools.partial(project, problem),
        give_up=give_up,
    )


def update_for(problem: Problem, model: Any) -> Update:
    return passes.with_prior(passes.choose(problem.template, problem.rows), model, problem.prior)


def as_step(problem: Problem, model: Any, taken: passes.Pass) -> Step:
    value = problem.objective(model, taken.log_likelihood)
    noise = gaussian_pass.noise(model, problem.rows)
    return Step(taken.image, value, taken.change, taken.log_likelihood, noise)


def project(problem: Problem, model: Any, near: Any) -> Any:
    chart, slots = problem.chart(model), near._slots()
    return chart.with_free(s.domain.project(s.value, slots[i].value) for i, s in chart.free.items())
