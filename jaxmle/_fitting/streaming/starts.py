"""Where the passes over a stream start, found on its sample."""

import math
from typing import Any

import jax
from jax import Array

from jaxmle._core.chart import inside
from jaxmle._core.guards import require_complete
from jaxmle._fitting.fit import fit_rows
from jaxmle._fitting.problem import Problem, Settings
from jaxmle._fitting.result import Fit
from jaxmle._fitting.solvers import EM
from jaxmle._fitting.streaming.stream import Stream
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import Status, is_converged

_SAMPLE_TOL = 0.05
"""In the sample's standard errors."""

own = program()(Problem.start)
_adopt = program()(Problem.adopt)


def find(
    stream: Stream, problem: Problem, solver: Any, settings: Settings, run: Any
) -> tuple[Any, bool]:
    """The start, and whether the search has shown that there is no sound maximum."""
    if settings.start is not None:
        require_complete(settings.start)
        return _adopt(problem, settings.start), False
    if isinstance(problem.template, Mixture):
        found = _search(stream, problem, solver, settings.key)
        start, hopeless = found.model, bool(found.status == Status.DEGENERATE)
    else:
        start, hopeless = _warm_start(stream, problem, run), False
    return start if stream.reservoir.is_whole else off_edges(problem, start), hopeless


@program()
def off_edges(problem: Problem, model: Any) -> Any:
    """On an edge, rows that have not been seen may be impossible."""
    return problem.chart(model).map(inside)


def _search(stream: Stream, problem: Problem, solver: Any, key: Array | None) -> Fit[Any]:
    """A mixture's best optimum on the sample. No row counts for more than the one that it is."""
    sample, tol = stream.sample(), None
    if not stream.reservoir.is_whole:
        shrink = min(len(sample) / float(problem.census.weight), 1.0)
        sample, tol = sample.replace(weight=sample.weight * shrink), _SAMPLE_TOL
    solver = solver if isinstance(solver, EM) else None
    settings = Settings(None, key, tol, None)
    return fit_rows(stream.batches.template, sample, problem.prior, None, settings, solver)


def _warm_start(stream: Stream, problem: Problem, run: Any) -> Any:
    """The sample's estimate if it has one, which leaves few steps to take on all the rows."""
    start = jax.device_get(own(problem))
    if stream.reservoir.is_whole:
        return start
    tol = _SAMPLE_TOL * math.sqrt(problem.census.observations / len(problem.rows))
    found = run(problem, Settings(start, None, tol, None), stream.sample_total(), lambda _: None)
    return found.model if is_converged(found.status) else start
