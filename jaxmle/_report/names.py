"""What a fit's estimated numbers are called, with the names of the user's columns."""

from typing import Any

import jax
import numpy as np

from jaxmle._analysis.entries import Entries
from jaxmle._core.chart import Chart
from jaxmle._core.node import Slot
from jaxmle._fitting.result import Fit
from jaxmle._models.independent import Independent
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import trees


def named_entries(fit: Fit[Any], x: Any, covariates: Any) -> tuple[Entries, list[str]]:
    entries = Entries(Chart(fit.model, fit.template))
    if fit.model._is_opaque:
        return entries, list(entries.names)
    columns = column_names(x), column_names(covariates)
    return entries, [_name(fit.model, *entry, *columns) for entry in entries]


def batch_estimates(fits: Fit[Any], x: Any, covariates: Any) -> dict[str, np.ndarray]:
    """By name, each estimate's values in those of a batch of fits that converged."""
    fits = flat_batch(fits)
    entries, names = named_entries(trees.take(fits, 0), x, covariates)
    values = np.asarray(jax.vmap(entries.of)(fits.model), float)[np.asarray(fits.converged)]
    return dict(zip(names, values.T, strict=True))


def flat_batch(fits: Fit[Any]) -> Fit[Any]:
    """On the host, with one leading axis however many it had."""
    rank = np.ndim(fits.status)
    return jax.tree.map(
        lambda leaf: leaf.reshape(fits.status.size, *leaf.shape[rank:]), jax.device_get(fits)
    )


def column_names(table: Any) -> list[str]:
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
