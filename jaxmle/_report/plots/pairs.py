"""Several columns: pairs of them with ellipses or draws, and the means of counts."""

import math
from typing import Any

import jax
import numpy as np

from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.multivariate_student_t import MultivariateStudentT
from jaxmle._report.plots import canvas, density
from jaxmle._report.plots.scene import Scene, marginal

_LEVELS = (0.5, 0.95)
"""The shares of a component that its ellipses hold."""
_NUM_DRAWS = 512
_MAX_NAMED = 40


def draw(sheet: canvas.Canvas, scene: Scene, columns: dict[int, str]) -> None:
    """Two columns share one panel. More get one for each pair, and the densities between."""
    few = scene.thinned()
    colours = few.colours()
    if len(columns) == 2:
        _pair(ax := sheet.one(), few, list(columns), colours)
        canvas.label(ax, *columns.values())
        canvas.legend(ax)
        return
    size, order = len(columns), list(columns)
    for place, ax in enumerate(sheet.panels(size**2, size)):
        row, column = divmod(place, size)
        across, up = order[column], order[row]
        if across == up:
            density.draw(ax, scene.column(up, columns[up]))
            ax.set_yticks([])
        else:
            _pair(ax, few, [across, up], colours)
        canvas.label(ax, columns[across] * (row == size - 1), columns[up] * (column == 0))
        if place == size - 1:
            canvas.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


def draw_means(ax: Any, scene: Scene, columns: dict[int, str]) -> None:
    """For tallies and binary columns, whose pairs would be a few stacks of points."""
    scenes = [scene.column(index, name) for index, name in columns.items()]
    places = np.arange(len(scenes))
    observed = [np.average(one.rows.x, weights=one.rows.weight) for one in scenes]
    ax.bar(places, observed, color=canvas.DATA, label="data")
    for index, part in enumerate(scene.parts):
        means = [marginal(part.model, column).mean for column in columns]
        ax.plot(places, means, "o:", ms=4, **scene.style(index))
    if len(columns) <= _MAX_NAMED:
        canvas.name_ticks(ax.xaxis, list(columns.values()), rotation=90 * (len(columns) > 8))
    canvas.label(ax, "", "mean")
    canvas.legend(ax)


def _pair(ax: Any, scene: Scene, pair: list[int], colours: Any) -> None:
    x, weight = scene.rows.x[:, pair], scene.rows.weight
    canvas.scatter(ax, x[:, 0], x[:, 1], weight, colours)
    for index, (share, model) in enumerate(scene.parts):
        style = scene.style(index)
        if isinstance(model, MultivariateNormal | MultivariateStudentT):
            _ellipses(ax, model, pair, style)
        elif scene.rows.x.shape[1] == 2 and _has_contours(model):
            _contours(ax, model, scene.rows.x, pair, style)
        else:
            _draws(ax, model, math.ceil(share * min(len(x), _NUM_DRAWS)), pair, style)
    for values, set_limits in zip(x.T, (ax.set_xlim, ax.set_ylim), strict=True):
        low, high = density.extent(values, scene.rows)
        if low < high:
            set_limits(low - (high - low) / 8, high + (high - low) / 8)


def _ellipses(ax: Any, model: Any, pair: list[int], style: dict[str, str]) -> None:
    from matplotlib.patches import Ellipse

    normal = isinstance(model, MultivariateNormal)
    matrix = np.asarray(model.covariance if normal else model.scale_matrix, float)
    variances, axes = np.linalg.eigh(matrix[np.ix_(pair, pair)])
    angle, df = math.degrees(math.atan2(axes[1, 1], axes[0, 1])), math.inf if normal else model.df
    for level in _LEVELS:
        square = -2 * math.log(1 - level)
        square = square if df == math.inf else df * np.expm1(square / df)
        height, width = 2 * np.sqrt(square * variances.clip(0))
        centre = tuple(model.loc[pair])
        ax.add_patch(Ellipse(centre, width, height, angle=angle, fill=False, lw=1.3, **style))
        style = {"color": style["color"]}


def _has_contours(model: Any) -> bool:
    """Whether the density is spread over the plane."""
    kinds = getattr(model, "_kinds", (model,))
    return not any(kind.support.discrete or kind.support.ndim for kind in kinds)


def _contours(ax: Any, model: Any, x: np.ndarray, pair: list[int], style: dict[str, str]) -> None:
    """As far below the peak as a normal's ellipses are."""
    low, high = np.nanquantile(x, [0.002, 0.998], 0)
    margin = (high - low) / 8
    grid = np.stack(np.meshgrid(*np.linspace(low - margin, high + margin, 128).T), -1)
    log_probs = np.asarray(model.log_prob(grid.astype(x.dtype)))
    finite = np.isfinite(log_probs)
    if finite.any():
        levels = log_probs[finite].max() + np.log1p(-np.array(_LEVELS[::-1]))
        heights = np.where(finite, log_probs, levels[0] - 1)
        across, up = np.moveaxis(grid[..., pair], -1, 0)
        ax.contour(across, up, heights, levels, colors=style["color"], linestyles="solid")
        ax.plot([], [], **style)


def _draws(ax: Any, model: Any, count: int, pair: list[int], style: dict[str, str]) -> None:
    try:
        draws = np.asarray(model.sample(jax.random.key(0), _NUM_DRAWS))[:count, pair]
    except NotImplementedError:
        return
    colour = "C3" if style["color"] == canvas.MODEL else style["color"]
    ax.plot(*draws.T, "+", ms=4, mew=0.6, c=colour, label=f"draws of {style['label']}")
