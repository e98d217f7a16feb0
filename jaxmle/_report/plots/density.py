"""One column: the density over a histogram, or the mass over bars."""

from typing import Any

import numpy as np

from jaxmle._core.rows import Rows
from jaxmle._report.plots import canvas
from jaxmle._report.plots.scene import GRID_SIZE, Scene, quantiles

_MAX_BARS = 80
_FENCE = 2
"""Rows are left out beyond this many times the width of the central 90% from its ends."""
_HEADROOM = 2.5
"""A density may be infinite, so it is shown up to this many times the highest bar."""


def draw(ax: Any, scene: Scene) -> None:
    x, weight = wrapped(scene), scene.rows.weight.astype(float)
    low, high = extent(x, scene.rows)
    if scene.is_discrete:
        _mass(ax, scene, low, high)
    else:
        _density(ax, scene, x, low, high)
    hidden = weight[(x < low) | (x > high)].sum() / weight.sum()
    name = f"{scene.name} ({100 * hidden:.2g}% lie outside)" if hidden else scene.name
    canvas.label(ax, name, "probability" if scene.is_discrete else "density")


def wrapped(scene: Scene) -> np.ndarray:
    """The values; angles that span more than a turn are brought into one."""
    x = scene.rows.x.astype(float)
    if scene.is_circular and np.ptp(x) > 2 * np.pi:
        return (x + np.pi) % (2 * np.pi) - np.pi
    return x


def extent(x: np.ndarray, rows: Rows) -> tuple[float, float]:
    """The range of a column, without the outliers that would squeeze the rest into one bin.

    Each component's rows are judged alone, so that a rare and distant one stays in view.
    """
    ends = []
    for label in np.unique(rows.labels[~np.isnan(x)]):
        own = (rows.labels == label) & ~np.isnan(x)
        first, last = quantiles(x[own], rows.weight[own], [0.05, 0.95])
        reach = _FENCE * (last - first) or np.inf
        inside = x[own & (x >= first - reach) & (x <= last + reach)]
        ends += [inside.min(), inside.max()]
    return min(ends, default=0), max(ends, default=0)


def _density(ax: Any, scene: Scene, x: np.ndarray, low: float, high: float) -> None:
    weight = scene.rows.weight.astype(float)
    if low == high:
        low, high = low - (abs(low) or 1) / 2, high + (abs(low) or 1) / 2
    height = _bars(ax, x, weight, _edges(x, low, high))
    margin, half = (high - low) / 20, GRID_SIZE // 2
    # Points among the data resolve a component that is narrower than an even grid's spacing.
    among = quantiles(x, weight, np.linspace(0, 1, half)).clip(low, high)
    grid = np.sort(np.r_[np.linspace(low - margin, high + margin, half), among])
    curves = scene.curves(grid)
    scene.draw_curves(ax, grid, curves)
    if np.nanmax(curves.sum(0)) > _HEADROOM * height:
        ax.set_ylim(0, _HEADROOM * height)


def _mass(ax: Any, scene: Scene, low: float, high: float) -> None:
    x, weight = scene.rows.x, scene.rows.weight.astype(float)
    if not scene.model._is_opaque and low >= 0 and high < _MAX_BARS:
        low, high = 0, max(high, 1, *(getattr(m, "num_categories", 1) - 1 for _, m in scene.parts))
    step = np.ceil((high - low + 1) / _MAX_BARS)
    _bars(ax, x, weight, np.arange(low, high + step + 1, step) - 0.5, 0.8 if step == 1 else 1)
    grid = np.unique(np.linspace(low, high, GRID_SIZE).round())
    style = {"marker": "o", "ms": 4, "ls": ":"} if step == 1 else {}
    scene.draw_curves(ax, grid, scene.curves(grid), **style)
    canvas.whole_ticks(ax.xaxis)


def _edges(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Of bins. Data that were rounded get a whole number of their steps in each, or would comb."""
    count = int(np.clip(2 * np.sqrt(len(x)), 8, _MAX_BARS))
    width, gaps = (high - low) / count, np.diff(np.unique(x))
    if len(gaps) < 2 or gaps.min() < width / 8:
        return np.linspace(low, high, count + 1)
    step = gaps.min()
    width = step * max(round(width / step), 1)
    return np.arange(low - step / 2, high + width, width)


def _bars(ax: Any, x: np.ndarray, weight: np.ndarray, edges: np.ndarray, fill: float = 1) -> float:
    """Each bar's area is its share of all rows, shown or not. Returns the highest."""
    widths = np.diff(edges)
    heights = np.histogram(x, edges, weights=weight)[0] / weight.sum() / widths
    ax.bar(edges[:-1] + widths / 2, heights, fill * widths, color=canvas.DATA, label="data")
    return heights.max()
