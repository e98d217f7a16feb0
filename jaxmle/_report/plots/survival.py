"""Censored data: the model's survival curve over the nonparametric estimate."""

from typing import Any

import numpy as np

from jaxmle._core.rows import Rows
from jaxmle._report.plots import canvas
from jaxmle._report.plots.scene import GRID_SIZE, Scene

_MAX_ROUNDS = 20_000
_SETTLED = 1e-8


def draw(ax: Any, scene: Scene) -> None:
    times, survival, method = estimate(scene)
    ends = np.ravel(bounds_of(scene.rows))
    ends = ends[np.isfinite(ends)]
    low, high = (0 if scene.model._bounds[0] == 0 else ends.min()), ends.max()
    finite = np.isfinite(times)
    steps = np.r_[low, times[finite], high], np.r_[1, survival[finite]]
    ax.step(steps[0], np.r_[steps[1], steps[1][-1]], where="post", c="0.55", label=method)
    grid = np.linspace(low, high, GRID_SIZE)
    scene.draw_curves(ax, grid, scene.curves(grid, survival=True))
    ax.set_ylim(0, 1.03)
    canvas.label(ax, scene.name, "survival")
    canvas.legend(ax)


def estimate(scene: Scene) -> tuple[np.ndarray, np.ndarray, str]:
    """Ascending times, the share that outlasts each, and the name of the method."""
    lower, upper = bounds_of(scene.rows)
    if np.all((lower == upper) | (upper == np.inf)):
        return *_kaplan_meier(lower, lower == upper, scene.rows.weight), "Kaplan–Meier"
    rows = scene.thinned().rows
    lower, upper = bounds_of(rows)
    return *_turnbull(lower, upper, rows.weight), "Turnbull"


def bounds_of(rows: Rows) -> np.ndarray:
    return np.array(rows.bounds or (rows.x, rows.x), float)


def _kaplan_meier(time: Any, event: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
    times, place = np.unique(time, return_inverse=True)
    events, at_risk = np.bincount(place, weight * event), np.bincount(place, weight)[::-1].cumsum()
    return times[events > 0], np.cumprod(1 - events / at_risk[::-1])[events > 0]


def _turnbull(lower: Any, upper: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """EM for the masses of the innermost intervals, each put at its upper end."""
    ends = np.unique(upper)
    first = np.where(
        lower == upper, np.searchsorted(ends, lower), np.searchsorted(ends, lower, "right")
    )
    times = np.unique(ends[first])
    first, last = np.searchsorted(times, ends[first]), np.searchsorted(times, upper, "right")
    mass, size = np.full(len(times), 1 / len(times)), len(times) + 1
    for _ in range(_MAX_ROUNDS):
        below = np.r_[0, mass.cumsum()]
        pull = weight / weight.sum(dtype=float) / (below[last] - below[first])
        gain = (np.bincount(first, pull, size) - np.bincount(last, pull, size)).cumsum()[:-1]
        mass, change = mass * gain, np.abs(mass * (gain - 1)).max()
        if change < _SETTLED:
            break
    return times, (1 - mass.cumsum()).clip(0)
