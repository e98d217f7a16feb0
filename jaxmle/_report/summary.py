"""A fit as a table, for terminals and notebooks."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._analysis import identifiability, uncertainty
from jaxmle._analysis.recall import REASONS, Recalled, Refusal, raise_if, recall, require_fit
from jaxmle._core.table import Table, Tabular
from jaxmle._fitting.result import Fit
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.status import Status
from jaxmle._report.names import batch_estimates, named_entries

_MISMATCHES = (Refusal.OTHER_DATA, Refusal.OTHER_PRIOR, Refusal.OTHER_CONSTRAINTS)
_TRACED = "summary makes text, so call it outside jit and vmap. It takes a batch of fits too."


class Row(NamedTuple):
    name: str
    estimate: float
    error: float
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True, repr=False)
class Summary(Tabular):
    """It prints as text, and shows as a table in a notebook."""

    title: str
    header: tuple[str, ...]
    rows: tuple[Row, ...]
    """One for each estimated number."""
    notes: tuple[str, ...]

    def _table(self) -> Table:
        return Table(self.title, self.header, [_cells(row) for row in self.rows], self.notes)


def summary(
    fit: Fit[Any], x: Any = None, *, level: float = 0.95, kind: str = "observed", **keywords: Any
) -> Summary:
    """Estimates, standard errors, Wald intervals, criteria, and what there is to beware of.

    The arguments are those of `confidence_intervals`. A DataFrame's column names are used. Where
    there are no standard errors, the table says why.

    For a batch of fits, as from `bootstrap` or `vmap`, it gives each estimate's mean, standard
    deviation and quantiles over those that converged, and needs `x` only for its column names.
    """
    require_fit(fit)
    if isinstance(fit.status, jax.core.Tracer):
        raise TypeError(_TRACED)
    level, kind = uncertainty.read_level(level), uncertainty.read_kind(kind)
    tail = 50 * (1 - level)
    limits = f"{tail:.4g}%", f"{100 - tail:.6g}%"
    if np.ndim(fit.status):
        estimates = batch_estimates(fit, x, keywords.get("covariates"))
        rows = [_spread(name, values, tail) for name, values in estimates.items()]
        notes: tuple[str, ...] = (f"Over the {np.sum(fit.converged):,} fits that converged.",)
        return Summary(fit._headline(), ("", "mean", "std. dev.", *limits), tuple(rows), notes)
    if x is None:
        raise TypeError("A Fit holds no data, so pass them again: summary(fit, x).")
    recalled = recall(fit, x, **keywords).padded()
    errors, _, refusal = uncertainty.summarize(recalled, kind)
    if isinstance(refusal, jax.core.Tracer):
        raise TypeError(_TRACED)
    if refusal in _MISMATCHES or (refusal == Refusal.NOT_STATIONARY and fit.converged):
        raise_if(refusal)
    entries, names = named_entries(fit, x, keywords.get("covariates"))
    models = fit.model, errors, *uncertainty.wald(fit, errors, level)
    numbers = np.stack([entries.of(model) for model in models], 1).tolist()
    rows = [Row(name, *values) for name, values in zip(names, numbers, strict=True)]
    header = "", "estimate", "std. error" if kind == "observed" else "sandwich error", *limits
    return Summary(fit._headline(), header, tuple(rows), _notes(recalled, Refusal(int(refusal))))


def _spread(name: str, values: np.ndarray, tail: float) -> Row:
    if not len(values):
        return Row(name, *[math.nan] * 4)
    # An estimate on the edge, such as a df, can be infinite.
    with np.errstate(invalid="ignore"):
        deviation = values.std(ddof=1) if len(values) > 1 else math.nan
        limits = np.percentile(values, [tail, 100 - tail], method="inverted_cdf")
    return Row(name, *map(float, (values.mean(), deviation, *limits)))


def _notes(recalled: Recalled, refusal: Refusal) -> tuple[str, ...]:
    fit = recalled.fit
    notes = [fit._scores()]
    if refusal != Refusal.NONE:
        notes.append(REASONS[refusal])
    elif fit.status == Status.BOUNDARY:
        notes.append(
            "An estimate on the edge of its domain has no standard error. It has an interval by "
            'jaxmle.confidence_intervals(method="profile").'
        )
    if isinstance(fit.model, Mixture) and refusal != Refusal.NO_ESTIMATE:
        notes += _diagnosis(recalled).findings()
    return tuple(notes)


def _diagnosis(recalled: Recalled) -> identifiability.Diagnosis:
    fit, template, rows, prior, constraints = recalled
    held = any(slot.is_parameter and not slot.is_free for slot in template._slots())
    # The data would be asked about a mixture with every parameter free, which this is not.
    if held or prior is not None or constraints is not None:
        return identifiability.by_densities(fit.model, rows)[0]
    return identifiability.by_data(fit.model, rows)[0]


def _cells(row: Row) -> tuple[str, ...]:
    """With digits enough to show the error, however large the estimate is beside it."""
    known = 0 < row.error < math.inf and 0 < abs(row.estimate) < math.inf
    digits = max(5, 3 + math.ceil(math.log10(abs(row.estimate) / row.error))) if known else 5
    numbers = zip(row[1:], (digits, 4, digits, digits), strict=True)
    return row.name, *("-" if math.isnan(n) else f"{n:.{min(d, 15)}g}" for n, d in numbers)
