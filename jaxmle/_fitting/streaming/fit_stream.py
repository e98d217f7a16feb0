"""`fit_stream`: read the arguments, choose how to pass over the batches, and report."""

import contextlib
import enum
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmle._core import validation
from jaxmle._core.distribution import Estimator
from jaxmle._core.rows import Rows
from jaxmle._families import recentring
from jaxmle._fitting import messages, priors
from jaxmle._fitting.fit import as_fit, best_estimator, check_request, fit_rows
from jaxmle._fitting.problem import Outcome, Problem, Settings, pose
from jaxmle._fitting.result import Fit, Model
from jaxmle._fitting.solvers import EM, Newton
from jaxmle._fitting.streaming import one_pass, repeated, starts
from jaxmle._fitting.streaming.batches import Batches
from jaxmle._fitting.streaming.identification import is_unidentified
from jaxmle._fitting.streaming.reservoir import Reservoir
from jaxmle._fitting.streaming.stream import InvalidData, Stream
from jaxmle._models.independent import Independent
from jaxmle._numerics.programs import program
from jaxmle._numerics.progress import bar
from jaxmle._numerics.status import Status

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**13, 2**18
_MAX_SAMPLE_ELEMENTS = 2**23


class _Method(enum.IntEnum):
    ONE_PASS = enum.auto()
    EM = enum.auto()
    NEWTON = enum.auto()


def fit_stream(
    model: Model,
    batches: Any,
    *,
    sample_weight: Any = None,
    covariates: Any = None,
    offset: Any = None,
    labels: Any = None,
    missing: str = "raise",
    prior: priors.Prior | None = None,
    solver: EM | Newton | None = None,
    start: Any = None,
    key: Array | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callable[[Fit[Model]], Any] | None = None,
    progress: bool = False,
    throw: bool = True,
) -> Fit[Model]:
    """`fit` for data larger than memory. It gives the same answer, but cannot be traced.

        jm.fit_stream(jm.Normal(), np.load("x.npy", mmap_mode="r"))
        jm.fit_stream(jm.GaussianMixture(3), lambda: map(np.load, paths))

    A closed form takes one pass. Other models take one to draw a sample, and one for each step.
    An exception that interrupts them, such as Ctrl-C, carries the last pass's result as `.fit`.
    To go on, pass `start=error.fit.model`.

    Args:
        batches: an array such as a memory map; a list or other iterable of batches; or a function
            that returns such an iterable, such as a generator function. A batch has any number of
            rows. It is `fit`'s `x`, or a dict with `"x"` and any of `"sample_weight"`,
            `"covariates"`, `"offset"` and `"labels"`. Beside one array, those are keywords.
        solver: `EM(...)` or `Newton()`. By default, the best for the model.
        callback: is given the `Fit` so far after each step's pass, for instance to save it.
        progress: whether to show a bar, which needs tqdm.

    The other arguments are those of `fit`.

    Raises:
        ValueError: for invalid data, naming the batch and the row; or if several passes are
            needed, and `batches` can be read only once or changes between them.
        FitError: if there is no finite maximum, or the solver fails.
    """
    data = {"sample_weight": sample_weight, "covariates": covariates, "offset": offset}
    source = Batches(model, batches, missing, data | {"labels": labels})
    with (
        bar("pass 1", unit=" rows", unit_scale=True)
        if progress
        else contextlib.nullcontext() as shown
    ):
        chunks = iter(source)
        if (first := next(chunks, None)) is None:
            raise ValueError("batches has no rows. A likelihood needs at least one observation.")
        template = source.template
        check_request(template, solver, None, tol, max_steps)
        prior = priors.read_prior(prior, template)
        settings = Settings(template._read_start(start), key, tol, max_steps)
        method = _choose(source, first.rows, prior, solver)
        stream = Stream(source, _reservoir(source, method), shown)
        chunks = itertools.chain([first], chunks)
        try:
            if method == _Method.ONE_PASS:
                outcome = one_pass.solve(stream, chunks, prior)
            else:
                for _ in stream.survey(chunks):
                    pass
        except InvalidData as fault:
            rows, name = fault.chunk.rows, fault.chunk.name
            if throw:
                raise ValueError(validation.explain_invalid(template, rows, name)) from None
            return fit_rows(template, rows, prior, None, settings, solver)
        stream.check_rounding()
        problem = stream.problem(prior)
        unidentified = is_unidentified(stream, problem)
        if method != _Method.ONE_PASS:
            outcome = _iterate(stream, problem, method, solver, settings, callback)
    result = _as_fit(template, problem, outcome, unidentified, start is None)
    if throw:
        messages.report(result, stream.sample(), constrained=False, started=start is not None)
    return result


def _choose(source: Batches, rows: Rows, prior: Any, solver: Any) -> _Method:
    if not isinstance(solver, EM | Newton | None):
        raise TypeError(f"fit_stream takes solver=EM() or Newton(), not {solver!r}.")
    if solver is None:
        method = _Method(int(_default_method(source.template, rows, prior)))
    else:
        method = _Method.EM if isinstance(solver, EM) else _Method.NEWTON
    if method != _Method.ONE_PASS and not source.can_repeat:
        raise ValueError(
            f"This fit of {type(source.template).__name__} needs several passes, but batches is an "
            "iterator, which can be read only once. Pass a list, a memory map, or the generator "
            "function itself, without calling it."
        )
    return method


@program()
def _default_method(template: Any, rows: Rows, prior: Any) -> int:
    problem = pose(template, rows, prior)
    estimator, complete = best_estimator(problem), problem.rows.complete
    if estimator is Estimator.NONE:
        return int(_Method.EM if template._has_kinks() else _Method.NEWTON)
    kinds = template._kinds if isinstance(template, Independent) else (template,)
    closed = all(recentring.applies(k) and any(s.is_free for s in k._slots()) for k in kinds)
    return int(_Method.ONE_PASS if closed and complete else _Method.EM)


def _reservoir(source: Batches, method: _Method) -> Reservoir:
    if method == _Method.ONE_PASS:
        return Reservoir(_MIN_SAMPLE_ROWS, with_extremes=False)
    size = min(max(source.rows_in(_MAX_SAMPLE_ELEMENTS), _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    return Reservoir(size, with_extremes=True)


def _iterate(
    stream: Stream,
    problem: Problem,
    method: _Method,
    solver: Any,
    settings: Settings,
    callback: Callable[[Fit[Any]], Any] | None,
) -> Outcome:
    run: Any = repeated.descend
    if method == _Method.EM:
        run = functools.partial(repeated.climb, accelerate=(solver or EM()).accelerate)
    start, hopeless = starts.find(stream, problem, solver, settings, run)
    last = None

    def watch(outcome: Outcome) -> None:
        nonlocal last
        last = _unfinished(stream.batches.template, problem, outcome)
        stream.show(float(outcome.log_likelihood))
        if callback is not None:
            callback(last)

    max_steps = 0 if hopeless else settings.max_steps
    try:
        settings = Settings(jax.device_get(start), None, settings.tol, max_steps)
        outcome = run(problem, settings, stream.total, watch)
    except BaseException as error:
        if last is not None:
            error.fit = last  # type: ignore[attr-defined]
            error.add_note("To go on from the last pass, give fit_stream start=error.fit.model.")
        raise
    return outcome._replace(status=np.int32(Status.DEGENERATE)) if hopeless else outcome


def _unfinished(template: Any, problem: Problem, outcome: Outcome) -> Fit[Any]:
    size, status = np.int32(problem.chart(outcome.model).size), np.int32(Status.MAX_STEPS)
    counts = outcome.num_steps, size, problem.census.weight
    has_prior = problem.prior is not None
    result = Fit(outcome.model, template, outcome.log_likelihood, status, *counts, None, has_prior)  # type: ignore[arg-type]
    return jax.device_put(result)


@program("reorder")
def _as_fit(
    template: Any, problem: Problem, outcome: Outcome, unidentified: Any, reorder: bool
) -> Fit[Any]:
    return as_fit(template, problem, outcome._replace(judged=False), reorder, unidentified)
