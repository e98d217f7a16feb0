"""EM from one start."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxmle._fitting import passes
from jaxmle._fitting.problem import Problem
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
    update = passes.with_prior(passes.choose(problem.template, problem.rows), start, problem.prior)

    def step(model: Any) -> Step:
        log_likelihood, _, image, change = passes.take_pass(update, model, problem)
        return Step(image, problem.objective(model, log_likelihood), change, log_likelihood)

    def project(model: Any, near: Any) -> Any:
        chart, slots = problem.chart(model), near._slots()
        return chart.with_free(
            s.domain.project(s.value, slots[i].value) for i, s in chart.free.items()
        )

    return climb(
        step,
        start,
        limits,
        accelerate=accelerate,
        monotone=update.monotone,
        project=project,
        give_up=give_up,
    )
