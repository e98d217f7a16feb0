"""A fit as a table, for terminals and notebooks."""

import dataclasses
import html
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._analysis import identifiability, uncertainty
from jaxmle._analysis.entries import Entries
from jaxmle._analysis.recall import REASONS, Recalled, Refusal, raise_if, recall
from jaxmle._core.chart import Chart
from jaxmle._core.node import Slot
from jaxmle._fitting.result import Fit
from jaxmle._models.independent import Independent
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.status import Status

_MISMATCHES = (Refusal.OTHER_DATA, Refusal.OTHER_PRIOR, Refusal.OTHER_CONSTRAINTS)


class Row(NamedTuple):
    name: str
    estimate: float
    error: float
    lower: float
    upper: float


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """It prints as text, and shows as a table in a notebook."""

    title: str
    header: tuple[str, ...]
    rows: tuple[Row, ...]
    """One for each estimated number."""
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = [self.header, *map(_cells, self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in table
        ]
        return "\n".join([self.title, "", *lines, "", *self.notes])

    def _repr_html_(self) -> str:
        def tags(name: str, *texts: str) -> str:
            return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

        body = "".join(f"<tr>{tags('td', *_cells(row))}</tr>" for row in self.rows)
        return (
            f"<table>{tags('caption', self.title)}<thead><tr>{tags('th', *self.header)}</tr>"
            f"</thead><tbody>{body}</tbody></table>{tags('p', *self.notes)}"
        )


def summary(
    fit: Fit[Any], x: Any, *, level: float = 0.95, kind: str = "observed", **keywords: Any
) -> Summary:
    """Estimates, standard errors, Wald intervals, criteria, and what there is to beware of.

    The arguments are those of `confidence_intervals`. A DataFrame's column names are used. Where
    there are no standard errors, the table says why.
    """
    level, recalled = uncertainty.read_level(level), recall(fit, x, **keywords).padded()
    errors, _, refusal = uncertainty.summarize(recalled, uncertainty.read_kind(kind))
    if isinstance(refusal, jax.core.Tracer):
        raise TypeError("summary makes text, so call it outside jit and vmap.")
    if refusal in _MISMATCHES or (refusal == Refusal.NOT_STATIONARY and fit.converged):
        raise_if(refusal)
    entries = Entries(Chart(fit.model, fit.template))
    columns = [_columns(x), _columns(keywords.get("covariates"))]
    models = fit.model, errors, *uncertainty.wald(fit, errors, level)
    numbers = np.stack([entries.of(model) for model in models], 1).tolist()
    opaque = fit.model._is_opaque
    names = entries.names if opaque else (_name(fit.model, *entry, *columns) for entry in entries)
    rows = [Row(name, *values) for name, values in zip(names, numbers, strict=True)]
    error = "std. error" if kind == "observed" else "sandwich error"
    tail = 50 * (1 - level)
    header = "", "estimate", error, f"{tail:.4g}%", f"{100 - tail:.6g}%"
    return Summary(_title(fit), header, tuple(rows), _notes(recalled, Refusal(int(refusal))))


def _title(fit: Fit[Any]) -> str:
    method = "the posterior mode" if fit.has_prior else "maximum likelihood"
    count = f"{float(fit.num_observations):,.2f}".rstrip("0").rstrip(".")
    return f"{fit.template!r} by {method} on {count} observations: {Status(int(fit.status)).name}"


def _notes(recalled: Recalled, refusal: Refusal) -> tuple[str, ...]:
    fit = recalled.fit
    notes = [
        f"Log-likelihood {fit.log_likelihood:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}, "
        f"free parameters {fit.num_params}."
    ]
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


def _columns(table: Any) -> list[str]:
    names = getattr(table, "columns", [getattr(table, "name", None)])
    return [str(name) for name in names if name is not None]


def _name(
    model: Any, slot: Slot, index: tuple[int, ...], columns: list[str], covariates: list[str]
) -> str:
    """Such as `loc[1, waiting]`: the component by its number, and columns by their names."""
    places: list[Any] = []
    axes = list(zip(index, np.shape(slot.value), strict=True))
    for position, part in enumerate(slot.path):
        if part != "components":
            continue
        if model._stacked:
            (place, size), *axes = axes
            inner = model.components
        else:
            place, size = int(slot.path[position + 1]), len(model.components)
            inner = model.components[place]
        if isinstance(model, Independent):
            places.append(_column(columns, place, size))
            columns = []
        elif slot.name not in model.shared:
            places.append(place)
        model = inner
    if slot.name == "coefficients":
        places += [place for place, _ in axes[:-1]] + [_column(covariates, *axes[-1])]
    else:
        by_column = model.event_ndim and not isinstance(model, Mixture)
        places += [_column(columns if by_column else [], *axis) for axis in axes]
    return slot.name + (f"[{', '.join(map(str, places))}]" if places else "")


def _column(names: list[str], place: Any, size: int) -> Any:
    return names[place] if len(names) == size else place


def _cells(row: Row) -> tuple[str, ...]:
    """With digits enough to show the error, however large the estimate is beside it."""
    known = row.error > 0 and 0 < abs(row.estimate) < math.inf
    digits = max(5, 3 + math.ceil(math.log10(abs(row.estimate) / row.error))) if known else 5
    numbers = zip(row[1:], (digits, 4, digits, digits), strict=True)
    return row.name, *("-" if math.isnan(n) else f"{n:.{min(d, 15)}g}" for n, d in numbers)
