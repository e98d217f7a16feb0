"""The bootstrap: many refits in one compiled program."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._analysis import labelling, resampling
from jaxmle._analysis.recall import STATIONARY, Recalled, Refusal, first_of, raise_if, recall
from jaxmle._core.rows import Rows
from jaxmle._fitting import finish
from jaxmle._fitting.fit import fit_rows, with_trials_of
from jaxmle._fitting.problem import Problem, Settings
from jaxmle._fitting.result import Fit, Model
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import limits, trees
from jaxmle._numerics.programs import program
from jaxmle._numerics.progress import Counter
from jaxmle._numerics.status import Status

_TOLERANCE = 0.01
"""In standard errors: the Monte Carlo error of 10,000 resamples."""


def bootstrap(
    key: Array,
    fit: Fit[Model],
    x: Any,
    num_resamples: int,
    *,
    kind: str = "nonparametric",
    progress: bool = False,
    **keywords: Any,
) -> Fit[Model]:
    """Refits of resampled data, as a `Fit` with a leading axis. Each starts from the estimate.

    A mixture's components keep the labels that they have in `fit`. A resample without a maximum
    has that as its `status`, so leave out those that have not `converged`:

        fits = jm.bootstrap(key, fit, x, 1000)
        jnp.quantile(fits.model.loc[fits.converged], jnp.array([0.025, 0.975]))

    Args:
        kind: `"nonparametric"` draws rows with replacement; `"parametric"` draws from the model.
        progress: whether to show a bar, which needs tqdm.
        keywords: the data keywords, `prior=` and `constraints=`, as they were passed to `fit`.

    Raises:
        ValueError: if these are not what was fitted. Traced code gets NaN and `INVALID_DATA`.
    """
    if kind not in ("nonparametric", "parametric"):
        raise ValueError(f'kind must be "nonparametric" or "parametric", not {kind!r}.')
    recalled = recall(fit, x, **keywords)
    if kind == "parametric":
        recalled = recalled._replace(rows=resampling.one_row_each(recalled.rows))
    count = read_count(num_resamples)
    counter = Counter("bootstrap", count, "fit") if progress else None
    fits, refusal = _bootstrap(key, recalled, count, kind == "parametric", counter)
    raise_if(refusal)
    return fits if recalled.rows.trials is None else with_trials_of(fit.template, fits)


def read_count(num_resamples: int) -> int:
    if operator.index(num_resamples) < 1:
        raise ValueError(f"num_resamples must be at least 1, not {num_resamples}.")
    remedy = "Use fewer, or make several calls with different keys."
    limits.require(num_resamples, limits.RESAMPLES, "A run of {} resamples", remedy)
    return operator.index(num_resamples)


@program("count", "parametric", "counter")
def _bootstrap(
    key: Array, recalled: Recalled, count: int, parametric: bool, counter: Counter | None
) -> tuple[Fit[Any], Array]:
    recalled = jax.lax.stop_gradient(recalled)
    _, template, rows, prior, constraints = recalled

    def draw(key: Array) -> Rows:
        if parametric:
            return resampling.simulated(key, model, rows)
        return resampling.reweighted(key, rows)

    def refit(rows: Rows) -> Fit[Any]:
        settings = Settings(model, None, jnp.asarray(_TOLERANCE), None)
        fit = fit_rows(template, rows, prior, constraints, settings, None)
        return dataclasses.replace(fit, model=align(fit.model))

    problem, model, refusal = recalled.open()
    align = _aligner(problem, model)
    fits = resampling.repeat(key, draw, refit, rows, count, counter)
    moved = _has_moved(problem, model, trees.take(fits.model, 0))
    refusal = first_of(refusal, {Refusal.NOT_STATIONARY: moved})
    fits = trees.take(fits, slice(1, None))
    invalid = dataclasses.replace(
        fits,
        model=problem.chart(fits.model).map(lambda slot: slot.value * jnp.nan),
        log_likelihood=fits.log_likelihood * jnp.nan,
        status=jnp.full_like(fits.status, Status.INVALID_DATA),
    )
    return trees.where(refusal == Refusal.NONE, fits, invalid), refusal


def _aligner(problem: Problem, reference: Any) -> Callable[[Any], Any]:
    """What gives each of a refit's components the label of the one whose rows it holds."""
    named = problem.rows.labels is not None or problem.constraints is not None
    if named or not isinstance(reference, Mixture):
        return lambda model: model
    sample = problem.sample()
    held = reference._prepared()._posterior(sample)[1] * (sample.weight / problem.census.weight)
    stay = 1e-6 * jnp.eye(len(held), dtype=held.dtype)

    def align(model: Mixture) -> Mixture:
        # For so small a product, waking a CPU's threads would cost more than it saves.
        overlap = jnp.sum(model._prepared()._posterior(sample)[1][:, None] * held, -1)
        return finish.relabelled(problem, model, labelling.matched(model, -overlap - stay))

    return align


def _has_moved(problem: Problem, model: Any, refitted: Any) -> Array:
    """Whether a refit of the data themselves left the estimate. It needs no derivatives.

    The root mean square change in the rows' log-likelihoods is the distance in standard deviations.
    """
    sample, chart = problem.sample(), problem.chart(model)
    before, after, rounded = (
        one._log_probs(sample) for one in (model, refitted, chart.move(chart.resolution))
    )

    def distance(other: Array) -> Array:
        return jnp.sqrt(sample.mean((other - before) ** 2))

    noise = jnp.nan_to_num(distance(rounded)) + jnp.finfo(before.dtype).eps * distance(0 * before)
    return (
        distance(after)
        > STATIONARY * jnp.sqrt(chart.size / problem.census.observations) + 8 * noise
    )
