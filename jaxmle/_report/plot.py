"""`plot`: read the arguments, and choose the figure."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmle._analysis.recall import Recalled, Refusal, raise_if, recall
from jaxmle._analysis.selection import Selection
from jaxmle._core import intake, validation
from jaxmle._core.distribution import Distribution
from jaxmle._core.likelihood import log_likelihood
from jaxmle._core.rows import Rows
from jaxmle._families.multinomial import Multinomial
from jaxmle._fitting.result import Fit
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import Status
from jaxmle._report.names import column_names
from jaxmle._report.plots import canvas, density, estimates, pairs, qq, response, survival
from jaxmle._report.plots.scene import Scene, parts_of

_KINDS = (None, "density", "survival", "qq", "profile")
_MAX_PAIRED = 5
_MAX_PANELS = 12


def plot(
    fit: Fit[Any] | Distribution | Selection,
    x: Any = None,
    *,
    ax: Any = None,
    kind: str | None = None,
    columns: int | str | Sequence[int | str] | None = None,
    parameters: str | Sequence[str] | None = None,
    **keywords: Any,
) -> Any:
    """Draw a fit over its data with matplotlib, and return the axes: an array for several panels.

        jm.plot(fit, x)
        jm.plot(fit, x, kind="qq")
        jm.plot(selection)

    Args:
        fit: a `Fit`; a complete model, to draw it over any data; a `Selection`; or a batch of
            fits, which gives a profile if a held value varies, and else the estimates' histograms.
        ax: axes to draw on, one for each panel. A single one is divided if there are several.
        kind: `"density"`, `"survival"`, `"qq"` or `"profile"`. By default a density or mass; pairs
            for several columns, survival for `Censored` data, and the response of a regression.
        columns: which to show, by index or name. By default the first 5 in pairs, or 12 alone.
        parameters: for profiles and batches, as `summary` names them. By default the first 12.
        keywords: the data keywords, `prior=` and `constraints=`, as they were passed to `fit`.

    Raises:
        ValueError: if these are not what was fitted. Pass `fit.model` to draw it over other data.
    """
    if not isinstance(fit, Fit | Distribution | Selection):
        raise TypeError(f"plot takes a Fit, a model or a Selection, not a {type(fit).__name__}.")
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS[1:]}, not {kind!r}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((fit, x, keywords))):
        raise TypeError("plot draws numbers, so call it outside jit and vmap, on their result.")
    sheet = canvas.Canvas(ax)
    wanted = [parameters] if isinstance(parameters, str) else parameters
    if isinstance(fit, Selection) and kind is None:
        estimates.draw_selection(sheet.one(), fit)
    elif isinstance(fit, Selection):
        raise ValueError(f"A Selection has one plot. Pass selection.best for kind={kind!r}.")
    elif isinstance(fit, Fit) and np.ndim(fit.status):
        if kind not in (None, "profile"):
            raise ValueError("This Fit is a batch. Take one by jax.tree.map(lambda a: a[0], fits).")
        estimates.draw_batch(sheet, fit, x, keywords.get("covariates"), wanted)
    elif x is None:
        raise TypeError("A Fit or a model holds no data, so pass them: plot(fit, x).")
    elif kind == "profile":
        if not isinstance(fit, Fit):
            raise TypeError("A profile needs the Fit, which tells the estimated parameters.")
        estimates.draw_profiles(sheet, fit, x, wanted, **keywords)
    elif parameters is not None:
        raise ValueError('parameters= is for kind="profile" and for batches of fits.')
    else:
        scene = _scene(fit, x, keywords)
        if scene.model.event_ndim:
            _draw_columns(sheet, scene, kind, column_names(x), columns)
        elif columns is not None:
            raise ValueError("columns= is for a model of several columns.")
        else:
            _draw_column(sheet, scene, kind, column_names(keywords.get("covariates")))
        if isinstance(fit, Fit) and not fit.converged:
            np.ravel(sheet.axes)[0].set_title(f"{Status(int(fit.status)).name}: not at a maximum")
    return sheet.axes


def _scene(fit: Any, x: Any, keywords: dict[str, Any]) -> Scene:
    if isinstance(fit, Fit):
        recalled = recall(fit, x, **keywords)
        # The last iterate of a fit that found no maximum is worth a look, if it has one.
        if (refusal := _refusal(recalled.padded())) != Refusal.NO_ESTIMATE:
            raise_if(refusal)
        elif np.isnan(float(fit.log_likelihood)):
            raise ValueError("This fit has no estimate to draw; see its status.")
        model, rows = recalled.fit.model, recalled.rows
    else:
        log_likelihood(fit, x, **keywords)  # which refuses bad data and an incomplete model
        model, rows = intake.read(fit, x, **keywords)
    model, rows = jax.device_get((model, validation.settle(model, rows)))
    weight = np.ones(len(rows), rows.dtype) if rows.weight is None else rows.weight
    name = (column_names(getattr(x, "lower", x)) or ["x" if rows.covariates is None else "y"])[0]
    labels = np.zeros(len(rows), int)
    if isinstance(model, Mixture):
        data = {k: value for k, value in keywords.items() if k not in ("prior", "constraints")}
        labels = np.asarray(model.responsibilities(x, **data)).argmax(1)
    rows = rows.replace(weight=weight, labels=labels).take(weight > 0)
    return Scene(model, parts_of(model), rows, name)


@program()
def _refusal(recalled: Recalled) -> Array:
    return recalled.open()[2]


def _draw_column(
    sheet: canvas.Canvas, scene: Scene, kind: str | None, covariate_names: list[str]
) -> None:
    rows = scene.rows
    if scene.model._is_opaque and getattr(rows.x, "ndim", None) != 1:
        if kind is not None:
            raise ValueError(f"kind={kind!r} needs a Likelihood whose x is one flat array.")
        log_probs = np.asarray(scene.model.log_prob(rows.x))
        seen = np.isfinite(log_probs)
        (ax := sheet.one()).hist(log_probs[seen], 40, weights=rows.weight[seen], color=canvas.DATA)
        canvas.label(ax, "log-likelihood of a row", "rows")
    elif kind == "qq":
        qq.draw(sheet.one(), scene)
    elif kind == "survival" or (kind is None and rows.bounds is not None):
        if scene.is_discrete or scene.model._is_opaque:
            raise ValueError("A survival curve needs a continuous family with log_cdf and log_sf.")
        survival.draw(sheet.one(), scene)
    elif rows.bounds is not None:
        raise ValueError('Censored data have no histogram. Use kind="survival" or kind="qq".')
    elif kind is None and rows.covariates is not None:
        response.draw(sheet.one(), scene, covariate_names)
    else:
        density.draw(ax := sheet.one(), scene)
        canvas.legend(ax)


def _draw_columns(
    sheet: canvas.Canvas, scene: Scene, kind: str | None, names: list[str], columns: Any
) -> None:
    chosen = list(_chosen(scene.rows, names, columns).items())
    paired = kind is None and len(chosen) > 1
    if paired and _holds_tallies(scene):
        pairs.draw_means(sheet.one(), scene, dict(chosen))
    elif paired and not scene.is_discrete:
        pairs.draw(sheet, scene, dict(chosen[: _MAX_PAIRED if columns is None else None]))
    else:
        scenes = [scene.column(*one) for one in chosen[: _MAX_PANELS if columns is None else None]]
        if kind in ("qq", "survival") and not scenes[0].parts:
            raise ValueError(f"kind={kind!r} needs the distribution of a column, which is unknown.")
        for ax, column in zip(sheet.panels(len(scenes)), scenes, strict=True):
            _draw_column(canvas.Canvas(ax), column, kind, [])


def _holds_tallies(scene: Scene) -> bool:
    """Whether the columns are a multinomial's or are binary, so that their means say it all."""
    if all(isinstance(part.model, Multinomial) for part in scene.parts):
        return True
    return scene.is_discrete and np.nanmax(scene.rows.x) <= 1 and bool(scene.column(0, "").parts)


def _chosen(rows: Rows, names: list[str], columns: Any) -> dict[int, str]:
    """The names of the columns to show, by their indices."""
    size = rows.x.shape[1]
    names = names if len(names) == size else [f"column {index}" for index in range(size)]
    if columns is None:
        columns = np.flatnonzero(~np.isnan(rows.x).all(0))
    places: dict[Any, int] = {name: index for index, name in enumerate(names)}
    places |= {index: index % size for index in range(-size, size)}
    wanted = [columns] if np.ndim(columns) == 0 else list(columns)
    if not wanted or any(column not in places for column in wanted):
        raise ValueError(f"columns must be indices below {size} or among {names}, not {columns}.")
    return {places[column]: names[places[column]] for column in wanted}
