"""From a user's batches, of any sizes, to chunks of one size, which share a compiled program."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle._core import arrays, intake
from jaxmle._core.censored import Censored
from jaxmle._core.rows import Rows

KEYWORDS = ("sample_weight", "covariates", "offset", "labels")

_CHUNK_ELEMENTS = 2**21
_MIN_CHUNK_ROWS = 256
_ALIGNMENT = 64
"""In bytes. A CPU device reads an array that starts at a multiple of this without copying it."""


class Origin(NamedTuple):
    """Where a stretch of a chunk came from."""

    position: int
    batch: int
    row: int


class Chunk(NamedTuple):
    raw: Rows
    """The rows, in the types that they came in."""
    rows: Rows
    """In the working types, and padded with rows of zero weight."""
    origins: list[Origin]

    def name(self, index: int) -> str:
        origin = self.origins[bisect.bisect(self.origins, index, key=lambda o: o.position) - 1]
        return f"batch {origin.batch}, row {origin.row + index - origin.position}"


class Batches:
    """Each iteration is one pass. `template` and `capacity` are known from the first chunk on."""

    def __init__(self, model: Any, source: Any, missing: str, data: dict[str, Any]):
        self.template, self.capacity = model, 0
        self._model, self._missing = model, missing
        self._open = _opener(source, {k: v for k, v in data.items() if v is not None})
        self.can_repeat = not isinstance(source, Iterator)
        self._like: Any = None

    def __iter__(self) -> Iterator[Chunk]:
        return self.pack(self._read(*numbered) for numbered in enumerate(self._open()))

    def pack(self, batches: Iterable[Rows | None], full: bool = False) -> Iterator[Chunk]:
        """Rows are copied at once, so a source may reuse its buffer.

        Args:
            full: whether to pad even a single chunk to `capacity`, and not to a power of two.
        """
        buffer: Any = None
        origins: list[Origin] = []
        filled = 0
        for number, batch in enumerate(batches):
            row = 0
            while batch is not None and row < len(batch):
                count = min(len(batch) - row, self.capacity - filled)
                buffer = _widened(buffer, batch, self.capacity)
                for target, leaf in zip(*map(jax.tree.leaves, (buffer, batch)), strict=True):
                    target[filled : filled + count] = leaf[row : row + count]
                origins.append(Origin(filled, number, row))
                row, filled = row + count, filled + count
                if filled == self.capacity:
                    yield Chunk(buffer, self.converted(buffer), origins)
                    buffer, origins, filled, full = None, [], 0, True
        if filled:
            raw, size = (
                buffer.take(slice(filled)),
                self.capacity if full else intake.round_length(filled),
            )
            yield Chunk(raw, intake.pad_to(self.converted(raw), size), origins)

    def converted(self, raw: Rows) -> Rows:
        """In the first batch's working types. Only all the rows can tell if rounding matters."""

        def convert(leaf: np.ndarray, like: np.ndarray) -> np.ndarray:
            if like.dtype.kind != "f":
                return arrays.as_integers(leaf, "x")
            with np.errstate(over="ignore"):
                return leaf.astype(like.dtype, copy=False)

        like = self._like.replace(weight=None if raw.weight is None else np.ones(1, self.dtype))
        return jax.tree.map(convert, raw, like)

    def rows_in(self, elements: int) -> int:
        """About how many rows hold so many numbers, as a power of two."""
        width = sum(leaf.size for leaf in jax.tree.leaves(self._like))
        return 1 << (max(elements // width, 1).bit_length() - 1)

    def _read(self, number: int, batch: Any) -> Rows | None:
        try:
            data = _keywords(batch, getattr(self._model, "_is_opaque", False))
            if _is_empty(data["x"]):
                return None
            template, rows = intake.read_shapes(self._model, missing=self._missing, **data)
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((template, rows))):
                raise TypeError("fit_stream loops on the host, so it cannot be traced. Use fit.")
            rows = jax.tree.map(np.asarray, rows)
            if self._like is None:
                self._adopt(template, rows)
            if (form := _form(rows)) != self._form:
                raise ValueError(
                    f"It holds {form}, but the first batch holds {self._form}. Give all batches "
                    "the same keys and columns."
                )
        except (TypeError, ValueError) as error:
            error.args = (f"In batch {number}: {error}",)
            raise
        return rows

    def _adopt(self, template: Any, rows: Rows) -> None:
        if rows.trials is not None:
            raise ValueError("A stream needs one total_count for all rows. Use fit.")
        self._like = intake.as_floats(rows.take([0]), template._is_opaque)
        self.template, self.dtype, self._form = template, self._like.dtype, _form(rows)
        self.capacity = max(self.rows_in(_CHUNK_ELEMENTS), _MIN_CHUNK_ROWS)


def _opener(source: Any, data: dict[str, Any]) -> Callable[[], Iterable[Any]]:
    if isinstance(source, Mapping | Censored) or hasattr(source, "shape"):
        whole = source if isinstance(source, Mapping) and not data else {"x": source, **data}
        return lambda: _slices(whole)
    if data:
        raise TypeError(
            f"{next(iter(data))}= goes with one array of all the rows. Put it in each batch: "
            f'{{"x": ..., "{next(iter(data))}": ...}}.'
        )
    if callable(source) and not isinstance(source, Iterable):
        return lambda: _opener(source(), {})()
    if isinstance(source, str | bytes) or not (
        isinstance(source, Iterable) or hasattr(source, "__getitem__")
    ):
        raise TypeError(
            "batches must be an array such as np.load(path, mmap_mode='r'), an iterable of "
            f"batches, or a function that returns one, not {source!r}."
        )
    return lambda: source


def _slices(whole: Any) -> Iterator[Any]:
    """One batch, unless it is an array on disk that NumPy would load all at once."""
    leaves = jax.tree.leaves(whole)
    if not any(hasattr(leaf, "chunks") for leaf in leaves):
        yield whole
        return
    step = max(_CHUNK_ELEMENTS // sum(math.prod(leaf.shape[1:]) for leaf in leaves), 1)
    for first in range(0, max(leaf.shape[0] for leaf in leaves), step):
        yield jax.tree.map(lambda leaf, first=first: leaf[first : first + step], whole)


def _keywords(batch: Any, opaque: bool) -> dict[str, Any]:
    """A batch as arguments of `fit`. To a `Likelihood`, any other pytree is the data."""
    if isinstance(batch, Mapping) and "x" in batch and set(batch) <= {"x", *KEYWORDS}:
        return dict(batch)
    several = isinstance(batch, tuple) and any(hasattr(part, "__len__") for part in batch)
    if not opaque and (several or isinstance(batch, Mapping)):
        given = "a tuple" if several else f"a dict with the keys {list(batch)}"
        raise TypeError(
            f'A batch is an array, or a dict with "x" and any of {", ".join(KEYWORDS)}, but this '
            f"is {given}."
        )
    return {"x": batch}


def _is_empty(x: Any) -> bool:
    shapes = (getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(x))
    return x is not None and all(shape[:1] == (0,) for shape in shapes)


def _form(rows: Rows) -> str:
    """The arrays by name, with their columns."""
    return ", ".join(
        jax.tree_util.keystr(path)[1:] + "".join(f" × {size}" for size in leaf.shape[1:])
        for path, leaf in jax.tree.leaves_with_path(rows)
    )


def _widened(buffer: Rows | None, batch: Rows, length: int) -> Rows:
    """A buffer whose types can hold the batch, with the contents of the one given."""
    if buffer is None:
        return jax.tree.map(lambda leaf: _empty((length, *leaf.shape[1:]), leaf.dtype), batch)
    return jax.tree.map(lambda a, b: a.astype(np.result_type(a, b), copy=False), buffer, batch)


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _ALIGNMENT
    return memory[first : first + size].view(dtype.newbyteorder("=")).reshape(shape)
