"""Choosing among models by an information criterion."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import intake, validation
from jaxmle._core.chart import Chart
from jaxmle._core.distribution import Distribution
from jaxmle._core.likelihood import weighted_sum
from jaxmle._core.rows import Rows
from jaxmle._core.table import Table, Tabular
from jaxmle._fitting import messages
from jaxmle._fitting.fit import check_request, fit, fit_rows
from jaxmle._fitting.problem import Settings
from jaxmle._fitting.result import Fit
from jaxmle._fitting.solvers import EM
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import trees
from jaxmle._numerics.programs import program
from jaxmle._numerics.progress import bar
from jaxmle._numerics.status import FitError, Status
from jaxmle._numerics.threads import map_in_threads

_LENGTHS_PER_DOUBLING = 4
"""Many fits share a sweep's program, so padding costs it more than it costs one fit."""
_CRITERIA = ("bic", "aic", "icl")
_DATA = ("sample_weight", "covariates", "offset", "labels", "missing")
_SWEEPABLE = {*_DATA, "key", "tol", "max_steps", "solver"} - {"labels"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection(Tabular):
    """The result of `select`."""

    fits: list[Fit[Any]]
    """One for each candidate, in their order."""
    criterion: str
    scores: np.ndarray
    """Lower is better; +inf for a candidate without a maximum."""

    @property
    def best(self) -> Fit[Any]:
        return self.fits[int(np.argmin(self.scores))]

    @property
    def table(self) -> list[dict[str, Any]]:
        """A record for each candidate, in their order, as `pandas.DataFrame` takes them."""
        return [
            {
                "model": repr(one.template),
                "num_params": int(one.num_params),
                "log_likelihood": float(one.log_likelihood),
                self.criterion: float(score),
                "status": Status(int(one.status)).name,
            }
            for one, score in zip(self.fits, self.scores, strict=True)
        ]

    def _table(self) -> Table:
        records = sorted(self.table, key=operator.itemgetter(self.criterion))
        rows = [
            (model, str(params), f"{log_likelihood:.2f}", f"{score:.2f}", status)
            for model, params, log_likelihood, score, status in map(dict.values, records)
        ]
        header = "model", "params", "log-likelihood", self.criterion.upper(), "status"
        return Table(header=header, rows=rows)


class _Scored(NamedTuple):
    fit: Fit[Any]
    misclassification: float


def select(
    candidates: Iterable[Distribution],
    x: Any,
    *,
    criterion: str = "bic",
    progress: bool = False,
    **keywords: Any,
) -> Selection:
    """Fit each candidate, and pick the one with the lowest criterion.

    Mixtures that differ only in their number of components share one compiled program. A candidate
    without a maximum is listed, and never picked.

        jm.select([jm.GaussianMixture(k) for k in range(1, 10)], points).best

    Args:
        criterion: `"bic"`, `"aic"`, or `"icl"`: the BIC less twice the log posterior of each row's
            likeliest component, which favours clusters that are well apart.
        progress: whether to show a bar, which needs tqdm.
        keywords: those of `fit`, for every candidate.
    """
    models = list(candidates)
    if criterion not in _CRITERIA:
        raise ValueError(f"criterion must be one of {_CRITERIA}, not {criterion!r}.")
    if not models:
        raise ValueError("select needs at least one candidate model.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((models, x, keywords))):
        raise TypeError("select cannot be traced. Fit each candidate, and compare their .bic.")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    groups: dict[Any, list[int]] = {}
    for index, model in enumerate(models):
        groups.setdefault(_sweep_of(model, keywords) or index, []).append(index)
    for indices in groups.values():
        # The quickest fit runs alone. Then the slowest begin, so that all threads end together.
        indices.sort(key=lambda index: -_size(models[index]))
        indices.insert(0, indices.pop())
    order = list(itertools.chain(*groups.values()))
    results = itertools.chain.from_iterable(
        _fit_group([models[index] for index in indices], x, keywords, criterion == "icl")
        for indices in groups.values()
    )
    if progress:
        results = bar("select", len(models), "fit", iterable=results)
    scored = dict(zip(order, results, strict=True))
    fits, penalties = zip(*(scored[index] for index in range(len(models))), strict=True)
    scores = np.array([one.aic if criterion == "aic" else one.bic for one in fits], float)
    selection = Selection(
        list(fits), criterion, np.where(scores < np.inf, scores + penalties, np.inf)
    )
    if not np.isfinite(selection.scores).any():
        raise FitError(
            f"No candidate has a finite maximum. Fit one alone to learn why.\n{selection}"
        )
    messages.warn_if_unfinished(selection.best)
    return selection


def _size(model: Any) -> int:
    return getattr(model, "num_components", 1)


def _sweep_of(model: Any, keywords: dict[str, Any]) -> Any:
    """What mixtures have in common if one program can fit them all; otherwise `None`."""
    if not isinstance(model, Mixture) or not model._stacked or jax.tree.leaves(model):
        return None
    if keywords.keys() <= _SWEEPABLE and isinstance(keywords.get("solver", EM()), EM):
        return (jax.tree.structure(model._replace(num_components=0)),)
    return None


def _fit_group(
    models: list[Any], x: Any, keywords: dict[str, Any], classify: bool
) -> Iterator[_Scored]:
    largest = max(models, key=_size)
    template, rows = intake.read(largest, x, **{k: v for k, v in keywords.items() if k in _DATA})
    padded = intake.pad(rows, _LENGTHS_PER_DOUBLING)

    def score(model: Any) -> _Scored:
        if len(models) == 1:
            result = fit(model, x, **keywords, throw=False)
        else:
            settings = Settings(None, *map(keywords.get, ("key", "tol", "max_steps")))
            solver = keywords.get("solver")
            check_request(template, solver, None, settings.tol, settings.max_steps)
            result = fit_rows(template, padded, None, None, settings, solver, model.num_components)
        if int(result.status) == Status.INVALID_DATA:
            messages.report(result, rows, constrained=False, started=False)
        mixed = classify and isinstance(model, Mixture)
        penalty = float(_misclassification(result.model, padded)) if mixed else 0.0
        return _Scored(result if len(models) == 1 else _without_idle(result, model), penalty)

    # Large or sharded rows, which are not padded, keep the cores busy in a single fit.
    return map(score, models) if padded is rows else map_in_threads(score, models)


def _without_idle(result: Fit[Any], template: Mixture) -> Fit[Any]:
    """Cut on the host, where a new shape compiles nothing."""
    size = template.num_components
    model = trees.take(jax.device_get(result.model), slice(size))._replace(num_components=size)
    model, count = jax.device_put((model, np.int32(Chart(model, template).size)))
    return dataclasses.replace(result, model=model, template=template, num_params=count)


@program()
def _misclassification(mixture: Mixture, rows: Rows) -> Array:
    def of_block(block: Rows) -> Array:
        return -2 * weighted_sum(block.weight, jnp.log(prepared._posterior(block)[1].max(0)))

    prepared = mixture._prepared()
    return validation.settle(mixture, rows).total(of_block, mixture._row_width(rows))
