"""Passes over the batches: the first, which checks and samples them, and those that only sum."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxmle._core import intake, validation
from jaxmle._core.rows import Rows
from jaxmle._core.validation import Census
from jaxmle._fitting.problem import Problem, pose
from jaxmle._fitting.streaming.batches import Batches, Chunk
from jaxmle._fitting.streaming.reservoir import Reservoir
from jaxmle._numerics.programs import program

Total = Callable[[Callable[[Rows], Any]], Any]
"""Sums a compiled function of a chunk over all the chunks."""


class InvalidData(Exception):
    """Carries the chunk that shows what is wrong."""

    def __init__(self, chunk: Chunk):
        self.chunk = chunk


def add(total: Any, sums: Any) -> Any:
    """In float64 on the host, so that a total is accurate over any number of chunks."""
    sums = jax.tree.map(lambda leaf: np.asarray(leaf, float), sums)
    with np.errstate(invalid="ignore"):
        return sums if total is None else jax.tree.map(np.add, total, sums)


def on_chunk(problem: Problem, rows: Rows) -> Problem:
    return problem.replace(rows=validation.settle(problem.template, rows))


class Stream:
    def __init__(self, batches: Batches, reservoir: Reservoir, bar: Any):
        self.batches, self.reservoir, self._bar = batches, reservoir, bar
        self.num_passes = 0
        self._census: Any = None
        self._first_row: Any = None
        self._fingerprint: tuple[int, int] | None = None

    def survey(
        self, chunks: Iterable[Chunk], function: Callable[[Rows], Any] | None = None
    ) -> Iterator[tuple[Rows, Any]]:
        """The first pass. It yields the chunks that have weight, each with `function` of it."""

        def begin(rows: Rows) -> Any:
            return _inspect(self.batches.template, rows), function and function(rows)

        for chunk, (inspected, result) in _overlapped(self._watched(chunks, not function), begin):
            census, first_row = jax.device_get(inspected)
            if census.invalid or not np.isfinite(census.weight):
                raise InvalidData(chunk)
            if census.rows:
                self._count(census, first_row)
                self.reservoir.add(chunk.raw)
                yield chunk.rows, result
        if self._census is None:
            raise InvalidData(chunk)

    def total(self, function: Callable[[Rows], Any]) -> Any:
        return self._total(self._watched(self.batches, True), function)

    def sample_total(self) -> Total:
        """What stands in for `total` with the sample, in chunks that need no other program."""
        chunks = list(self.batches.pack([self.reservoir.sample()], full=self._is_long))
        return functools.partial(self._total, chunks)

    def sample(self) -> Rows:
        sample = self.batches.converted(self.reservoir.sample())
        return intake.pad_to(sample, intake.round_length(len(sample)))

    def check_rounding(self) -> None:
        sample, like = self.reservoir.sample(), self.batches.template
        intake.as_floats(sample, like._is_opaque, self.batches.dtype)

    def problem(self, prior: Any) -> Problem:
        """With the census of all the rows so far, and their sample in the place of the rows."""
        return _pose(self.batches.template, self.sample(), prior, self.rounded(self._census))

    def rounded(self, sums: Any) -> Any:
        with np.errstate(over="ignore"):
            return jax.tree.map(lambda leaf: np.asarray(leaf, self.batches.dtype), sums)

    def show(self, log_likelihood: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"log-likelihood {log_likelihood:.8g}", refresh=False)

    @property
    def _is_long(self) -> bool:
        return self._fingerprint is not None and self._fingerprint[0] >= self.batches.capacity

    def _total(self, chunks: Iterable[Chunk], function: Callable[[Rows], Any]) -> Any:
        def unless_empty(rows: Rows) -> Any:
            return function(rows) if _has_weight(rows) else None

        sums = (result for _, result in _overlapped(chunks, unless_empty) if result is not None)
        return self.rounded(functools.reduce(add, sums, None))

    def _count(self, census: Census, first_row: Any) -> None:
        if self._first_row is None:
            self._first_row = first_row
        same = jax.tree.all(jax.tree.map(np.array_equal, first_row, self._first_row))
        self._census = add(self._census, census._replace(varied=census.varied + (not same)))

    def _watched(self, chunks: Iterable[Chunk], repeated: bool) -> Iterator[Chunk]:
        """Show a pass's progress, and make sure that it reads the rows of the first."""
        self.num_passes += 1
        if self._bar is not None:
            self._bar.set_description(f"pass {self.num_passes}", refresh=False)
            self._bar.reset(self._fingerprint and self._fingerprint[0])
        count = checksum = 0
        for chunk in chunks:
            yield chunk
            count += len(chunk.raw)
            if repeated:
                checksum = (checksum + _checksum(chunk)) % 2**32
            if self._bar is not None:
                self._bar.update(len(chunk.raw))
        self._fingerprint = first = self._fingerprint or (count, checksum)
        if first != (count, checksum):
            found = "other values" if count == first[0] else f"{count:,} rows"
            raise ValueError(
                f"Pass {self.num_passes} gave {found}, where the first gave {first[0]:,} rows. "
                "Every pass must give the same rows, in any order: open the source anew, and seed "
                "any random numbers, inside a generator function."
            )


def _overlapped(
    chunks: Iterable[Chunk], begin: Callable[[Rows], Any]
) -> Iterator[tuple[Chunk, Any]]:
    """Read each chunk while the device is still at work on the one before."""
    pending = None
    for chunk in chunks:
        if pending is not None:
            yield pending
        pending = chunk, begin(chunk.rows)
    if pending is not None:
        yield pending


def _has_weight(rows: Rows) -> bool:
    """Whether some row can stand in for those that have no weight or nothing observed."""
    kept = True if rows.weight is None else rows.weight > 0
    if rows.marginalize and rows.x is not None:
        kept &= ~np.isnan(rows.x).reshape(len(rows), -1).all(1)
    return bool(np.any(kept))


def _checksum(chunk: Chunk) -> int:
    """A sum of the rows' bits, which does not depend on their order."""
    rows = chunk.rows.replace(weight=None) if chunk.raw.weight is None else chunk.rows
    leaves = jax.tree.leaves(rows.take(slice(len(chunk.raw))))
    return sum(int(a.view(f"u{min(a.itemsize, 4)}").sum(dtype=np.uint32)) for a in leaves)


@program()
def _inspect(template: Any, rows: Rows) -> tuple[Census, Any]:
    problem = pose(template, rows)
    return problem.census, validation.first_row(problem.rows).x


@program()
def _pose(template: Any, sample: Rows, prior: Any, census: Census) -> Problem:
    return pose(template, sample, prior).replace(census=census, num_summed=census.rows)
