"""A sample of a stream of unknown length, spread evenly by weight whatever the order."""

import math

import jax
import numpy as np

from jaxmle._core.rows import Rows

_NUM_EXTREMES = 2


class Reservoir:
    """Each chunk gives its share of the rows, and the pile is thinned whenever it has doubled."""

    def __init__(self, size: int, with_extremes: bool):
        self.size, self._with_extremes = size, with_extremes
        self._pile: list[Rows] = []
        self._extremes: list[Rows] = []
        self._weight, self._seen = 0.0, 0
        self._random = np.random.default_rng(0)

    @property
    def is_whole(self) -> bool:
        """Whether it holds every row."""
        return self._seen <= self.size

    def add(self, rows: Rows) -> None:
        """Valid rows, some of which have weight."""
        if rows.weight is not None and not rows.weight.all():
            rows = rows.take(rows.weight > 0)
        weight = len(rows) if rows.weight is None else rows.weight.sum(dtype=float)
        self._weight, self._seen = self._weight + weight, self._seen + len(rows)
        share = len(rows) if self.is_whole else math.ceil(self.size * weight / self._weight)
        self._pile.append(self._draw(rows, share))
        if sum(map(len, self._pile)) > 2 * self.size:
            self._pile = [self._draw(_joined(self._pile), self.size)]
        if self._with_extremes:
            self._extremes = [_extremes(_joined([*self._extremes, _extremes(rows)]))]

    def sample(self) -> Rows:
        """At most `size` rows with the weight of all. A start must leave room for the extremes."""
        if self.is_whole:
            return _joined(self._pile)
        drawn = self._draw(_joined(self._pile), self.size - _NUM_EXTREMES)
        return _joined([drawn, *self._extremes])

    def _draw(self, rows: Rows, count: int) -> Rows:
        if len(rows) <= count:
            return _weighted(rows.take(np.arange(len(rows))))
        levels = (np.arange(count) + self._random.uniform(0, 0.99, count)) / count
        if rows.weight is None:
            total, index = len(rows), (levels * len(rows)).astype(int)
        else:
            running = np.cumsum(rows.weight, dtype=float)
            total, index = running[-1], np.searchsorted(running, levels * running[-1], "right")
        return rows.take(index).replace(weight=np.full(count, total / count))


def _extremes(rows: Rows) -> Rows:
    """Of one column, the rows that lie surely highest and surely lowest."""
    lower, upper = rows.bounds or (rows.x, rows.x)
    if getattr(lower, "ndim", 0) != 1:
        return _weighted(rows.take([]))
    ends = np.fmax.reduce(lower), np.fmin.reduce(upper)
    return _weighted(rows.take([np.argmax(lower == ends[0]), np.argmax(upper == ends[1])]))


def _weighted(rows: Rows) -> Rows:
    return rows.replace(weight=np.ones(len(rows))) if rows.weight is None else rows


def _joined(pile: list[Rows]) -> Rows:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *pile)
