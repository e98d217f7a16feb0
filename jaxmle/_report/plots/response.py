"""Regressions: the response against the one covariate, or else against its fitted mean."""

from typing import Any

import numpy as np

from jaxmle._models.regression import Regression
from jaxmle._report.plots import canvas
from jaxmle._report.plots.scene import GRID_SIZE, Scene, with_trials

_NUM_BINS = 10


def draw(ax: Any, scene: Scene, covariate_names: list[str]) -> None:
    scene = scene.thinned()
    rows, model = scene.rows, scene.parts[0].model
    alone = rows.covariates.shape[1] == 1 and rows.offset is None
    across = (covariate_names or ["covariate"])[0] if alone else None
    if _regression(model)._predictor_shape:
        _categories(ax, scene, across)
    else:
        _numbers(ax, scene, across)
    canvas.legend(ax)


def _numbers(ax: Any, scene: Scene, across: str | None) -> None:
    rows, name = scene.rows, scene.name
    y = rows.x
    if rows.trials is not None:
        y, name = y / np.maximum(rows.trials, 1), f"{name} per trial"
    grid = _grid(rows.covariates) if across else rows.covariates
    centres = [_centre(model, grid, rows) for _, model in scene.parts]
    if across:
        x = rows.covariates[:, 0]
        for index, (centre, _) in enumerate(centres):
            ax.plot(grid[:, 0], centre, **scene.style(index))
    else:
        x = np.array([centre for centre, _ in centres])[rows.labels, np.arange(len(y))]
        ax.axline([np.median(x)] * 2, slope=1, c=canvas.MODEL, label="model")
    canvas.scatter(ax, x, y, rows.weight, scene.colours())
    if scene.is_discrete and len(scene.parts) == 1:
        ax.plot(*_binned(x, y, rows.weight), "s", c="C0", label="binned means")
    canvas.label(ax, across or f"fitted {centres[0][1]}", name)


def _categories(ax: Any, scene: Scene, across: str | None) -> None:
    """Each category's observed share in bins of the covariate, or of its fitted probability."""
    rows = scene.rows
    grid = _grid(rows.covariates) if across else rows.covariates
    probs = sum(weight * np.asarray(model.given(grid).probs) for weight, model in scene.parts)
    for category, fitted in enumerate(np.transpose(probs)):
        colour, x = canvas.colour(category), rows.covariates[:, 0] if across else fitted
        shares = _binned(x, rows.x == category, rows.weight)
        ax.plot(*shares, "s", c=colour, label=f"category {category}")
        if across:
            ax.plot(grid[:, 0], fitted, c=colour)
    if not across:
        ax.axline((0, 0), slope=1, c=canvas.MODEL, label="model")
    canvas.label(ax, across or "fitted probability", f"share of {scene.name}")


def _centre(model: Any, covariates: np.ndarray, rows: Any) -> tuple[np.ndarray, str]:
    """The mean where the family has a finite one, and else what the predictor drives."""
    model = with_trials(model, None if rows.trials is None else np.ones((), rows.dtype))
    mean = np.asarray(getattr(model.given(covariates, rows.offset), "mean", np.nan))
    if np.isfinite(mean).any():
        return mean, "mean"
    inner = _regression(model)
    return np.asarray(inner._response.centre(inner._predictor(covariates, rows.offset))), "location"


def _regression(model: Any) -> Regression:
    return model if isinstance(model, Regression) else model.family


def _grid(covariates: np.ndarray) -> np.ndarray:
    return np.linspace(covariates.min(0), covariates.max(0), GRID_SIZE, dtype=covariates.dtype)


def _binned(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """The means of both, in bins of `x` that hold about as many rows each."""
    edges = np.quantile(x, np.linspace(0, 1, _NUM_BINS + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    return [np.bincount(bins, weight * values) / np.bincount(bins, weight) for values in (x, y)]
