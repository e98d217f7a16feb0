"""Figures of the estimates themselves: profiles, batches of fits and selections."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmle._analysis.selection import Selection
from jaxmle._analysis.uncertainty import confidence_intervals
from jaxmle._fitting.result import Fit
from jaxmle._models.mixture import Mixture
from jaxmle._report.names import batch_estimates, flat_batch, named_entries
from jaxmle._report.plots import canvas

_MAX_PANELS = 12
_CUT = 1.959963984540054**2 / 2
"""How far the log-likelihood falls at the ends of a 95% interval."""
_ROOTS = np.linspace(0.25, 3, 12)
"""Of the deviances at which a profile is found."""


def draw_profiles(
    sheet: canvas.Canvas, fit: Fit[Any], x: Any, parameters: Sequence[str] | None, **keywords: Any
) -> None:
    """The ends of profile intervals at many levels are points of the profile."""
    entries, names = named_entries(fit, x, keywords.get("covariates"))
    chosen = _chosen(names, parameters)
    levels = [math.erf(root / math.sqrt(2)) for root in _ROOTS]
    ends = [confidence_intervals(fit, x, level=p, method="profile", **keywords) for p in levels]
    models = [*(lower for lower, _ in ends[::-1]), fit.model, *(upper for _, upper in ends)]
    values = np.array([entries.of(model) for model in models])
    heights = -(np.r_[_ROOTS[::-1], 0, _ROOTS] ** 2) / 2
    for ax, name in zip(sheet.panels(len(chosen)), chosen, strict=True):
        _profile(ax, values[:, names.index(name)], heights, name, fit.has_prior)


def draw_batch(
    sheet: canvas.Canvas, fits: Fit[Any], x: Any, covariates: Any, parameters: Sequence[str] | None
) -> None:
    """A profile if one held number varies across the batch, and else the estimates' histograms."""
    flat = flat_batch(fits)
    converged = np.asarray(flat.converged)
    if not converged.any():
        raise ValueError("No fit of this batch converged, so there is nothing to draw.")
    varying = {
        label: slot.value.reshape(len(converged), -1)[:, np.ptp(slot.value, 0).argmax()]
        for label, slot in zip(flat.template._labels(), flat.template._slots(), strict=True)
        if slot.is_parameter and slot.value is not None and np.any(slot.value != slot.value[0])
    }
    if len(varying) == 1 and parameters is None:
        ((name, held),) = varying.items()
        order, heights = np.argsort(held), np.where(converged, flat.log_likelihood, np.nan)
        _profile(sheet.one(), held[order], heights[order] - np.nanmax(heights), name, False)
        return
    estimates = batch_estimates(fits, x, covariates)
    chosen = _chosen(list(estimates), parameters)
    for ax, name in zip(sheet.panels(len(chosen)), chosen, strict=True):
        ax.hist(estimates[name][np.isfinite(estimates[name])], 30, color=canvas.DATA)
        ax.locator_params("x", nbins=4)
        canvas.label(ax, name, "fits")


def draw_selection(ax: Any, selection: Selection) -> None:
    """A line for each kind of mixture over its number of components; else a dot for each model."""
    templates = [fit.template for fit in selection.fits]
    scores = np.where(np.isfinite(selection.scores), selection.scores, np.nan)
    best, name = int(np.nanargmin(scores)), f"{selection.criterion.upper()} (lower is better)"
    ring = {"marker": "o", "ms": 12, "mfc": "none", "c": canvas.MODEL, "ls": "", "label": "best"}
    if all(isinstance(model, Mixture) and model._stacked for model in templates):
        sizes = np.array([model.num_components for model in templates])
        kinds = np.array([_kind(model) for model in templates])
        for index, kind in enumerate(dict.fromkeys(kinds)):
            members = np.flatnonzero(kinds == kind)[np.argsort(sizes[kinds == kind])]
            ax.plot(sizes[members], scores[members], "o-" if index < 10 else "s--", label=kind)
        ax.plot(sizes[best], scores[best], **ring)
        canvas.whole_ticks(ax.xaxis)
        canvas.label(ax, "components", name)
    else:
        order = np.argsort(selection.scores)[::-1]
        ax.plot(scores[order], range(len(order)), "o")
        ax.plot(scores[best], len(order) - 1, **ring)
        notes = np.where(np.isnan(scores), ": no maximum", "")
        texts = [textwrap.fill(repr(templates[index]) + notes[index], 32) for index in order]
        canvas.name_ticks(ax.yaxis, texts)
        ax.set_ylim(-0.5, len(order) - 0.5)
        canvas.label(ax, name)
    canvas.legend(ax)


def _kind(mixture: Any) -> str:
    shared = f", shared {', '.join(mixture.shared)}" if mixture.shared else ""
    one = jax.tree.map(lambda leaf: leaf[0], mixture.components)
    return getattr(mixture, "covariance_type", f"{one!r}{shared}")


def _profile(ax: Any, values: np.ndarray, heights: np.ndarray, name: str, prior: bool) -> None:
    ax.plot(values, heights, c=canvas.MODEL)
    ax.axhline(-_CUT, c="C0", ls="--", lw=1, label="95% interval")
    canvas.label(ax, name, f"{'log posterior' if prior else 'log-likelihood'} less its peak")
    canvas.legend(ax, loc="lower center")


def _chosen(names: list[str], parameters: Sequence[str] | None) -> list[str]:
    """A parameter's name stands for all its entries."""
    if parameters is None:
        return names[:_MAX_PANELS]
    found = [[n for n in names if wanted in (n, n.partition("[")[0])] for wanted in parameters]
    if not found or not all(found):
        raise ValueError(f"parameters must be among {names}, not {list(parameters)}.")
    return [name for group in found for name in group]
