"""Axes to draw on, and texts that stay plain whatever a user's column is called."""

import math
from typing import Any

import numpy as np

DATA = "0.72"
"""The colours of the data, and of the model as a whole."""
MODEL = "0.1"

_PLAIN = {"parse_math": False, "usetex": False}
_PANEL_INCHES = 2.6
_MAX_ACROSS = 4
_MAX_LEGEND = 12
_GAP = 0.22
"""Between inset panels, as a share of each one's cell."""


class Canvas:
    """The user's axes, or a new figure. `axes` is what `plot` returns."""

    def __init__(self, ax: Any):
        self.axes = ax

    def one(self) -> Any:
        return self.panels(1)[0]

    def panels(self, count: int, across: int | None = None) -> list[Any]:
        """In reading order. A single given axes is divided into insets."""
        across = across or math.ceil(count / math.ceil(count / _MAX_ACROSS))
        down = math.ceil(count / across)
        if self.axes is None:
            panels = _new_figure(count, down, across)
            grid = np.array(panels)
            square = count == across**2
            self.axes = panels[0] if count == 1 else grid.reshape(down, across) if square else grid
            return panels
        given = list(np.ravel(self.axes))
        if len(given) == count:
            return given
        if len(given) != 1:
            raise ValueError(f"This plot has {count} panels. Pass as many axes, or a single one.")
        given[0].set_axis_off()
        return [_inset(given[0], *divmod(index, across), down, across) for index in range(count)]


def colour(component: int) -> str:
    return f"C{component % 10}"


def label(ax: Any, x: str = "", y: str = "") -> None:
    ax.set_xlabel(x, **_PLAIN)
    ax.set_ylabel(y, **_PLAIN)


def name_ticks(axis: Any, names: list[str], **style: Any) -> None:
    axis.set_ticks(range(len(names)), names, **_PLAIN, **style)


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True)


def legend(ax: Any, **style: Any) -> None:
    handles, names = (part[:_MAX_LEGEND] for part in ax.get_legend_handles_labels())
    if not handles:
        return
    for text in ax.legend(handles, names, fontsize="small", frameon=False, **style).get_texts():
        text.set(**_PLAIN)


def scatter(ax: Any, x: Any, y: Any, weight: np.ndarray, colours: Any) -> None:
    """Rows as points, whose area grows with their weight."""
    area = np.clip(4000 / max(len(x), 1), 3, 18) * np.clip(weight / weight.mean(), 0.2, 10)
    ax.scatter(x, y, area, colours, alpha=0.5, linewidths=0)


def _new_figure(count: int, down: int, across: int) -> list[Any]:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('plot needs matplotlib: pip install "jaxmle[plot]".') from error
    size = None if count == 1 else (_PANEL_INCHES * across + 0.6, _PANEL_INCHES * down)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _inset(ax: Any, row: int, column: int, down: int, across: int) -> Any:
    corner = (column + _GAP) / across, (down - row - 1 + _GAP) / down
    panel = ax.inset_axes((*corner, (1 - _GAP) / across, (1 - _GAP) / down))
    panel.tick_params(labelsize="x-small")
    return panel
