"""Progress bars. tqdm is optional, and is imported only when a bar is asked for."""

import dataclasses
import threading
from typing import Any

import jax
from jax import Array


def bar(description: str, total: int | None = None, unit: str = "it", **options: Any) -> Any:
    """A tqdm bar for a terminal or a notebook. Use it as a context manager."""
    return _tqdm()(desc=description, total=total, unit=unit, **options)


@dataclasses.dataclass(frozen=True)
class Counter:
    """A bar for compiled code, open from the first count until `total` or `close_after`."""

    description: str
    total: int | None
    unit: str

    def __post_init__(self) -> None:
        _tqdm()

    def add(self, count: Array | int) -> None:
        jax.debug.callback(self._show, count)

    def close_after(self, result: Array) -> Array:
        """Close the bar once `result` is known, and pass it on. Lanes of a `vmap` share a call."""
        shape = jax.ShapeDtypeStruct(result.shape, result.dtype)
        return jax.pure_callback(self._close, shape, result, vmap_method="broadcast_all")

    def _close(self, result: Array) -> Array:
        with _lock:
            if self in _open_bars:
                _open_bars.pop(self).close()
        return result

    def _show(self, count: Array) -> None:
        if not count:
            return
        # Devices call back from their own threads.
        with _lock:
            if self not in _open_bars:
                _open_bars[self] = bar(self.description, self.total, self.unit)
            _open_bars[self].update(int(count))
            if self.total is not None and _open_bars[self].n >= self.total:
                _open_bars.pop(self).close()


_lock = threading.Lock()
_open_bars: dict[Counter, Any] = {}


def _tqdm() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError('progress=True needs tqdm: pip install "jaxmle[progress]".') from error
    return tqdm
