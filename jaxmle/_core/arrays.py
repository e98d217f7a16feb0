"""Arrays from data as users hold them, looked at before JAX would round or wrap them."""

import datetime
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_Time = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64

_INSPECTED_ROWS = 4096
_MAX_ROUNDING = 0.01
"""The rounding error that a conversion may bring, in standard deviations of the column."""


def as_array(value: Any, name: str) -> Any:
    """A JAX array as it is; else a NumPy array of numbers, with NaN in masked and NA cells."""
    array: Any
    if isinstance(value, jax.Array):
        array = value
    elif isinstance(value, list | tuple) and _holds_tracers(value):
        array = jnp.asarray(value)
    else:
        array = _host_array(value, name)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise TypeError(f"{name} is complex. Fit its real and imaginary parts as two columns.")
    return array


def float_dtype(*arrays: Any) -> np.dtype:
    """The precision to work in: that of the floating-point arrays, and float32 at least."""
    sizes = [array.dtype.itemsize for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) <= 4 else np.float64)


def as_floats(array: Any, dtype: np.dtype, name: str, weight: Any = None) -> Any:
    """Convert rows, refusing where `dtype` would lose what tells them apart."""
    if array.dtype == dtype:
        return array
    if isinstance(array, np.ndarray) and array.ndim and array.size:
        _check_rounding(array, dtype, name, weight)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def as_integers(array: Any, name: str) -> Any:
    """Integers or booleans that stay such, refused where JAX would wrap them around."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    if array.dtype == dtype:
        return array
    if not np.array_equal(converted := array.astype(dtype), array):
        raise ValueError(f"{dtype} cannot hold {name}. Pass floats, or enable x64.")
    return converted


def as_rows(x: Any, event_shape: tuple[int | None, ...], owner: str) -> Any:
    """Observations on axis 0. A single column and a flat vector stand for each other."""
    x = as_array(x, "x")
    if x.ndim == 1 and event_shape in ((None,), (1,)):
        return x[:, None]
    if x.shape[1:] == (1,) and not event_shape:
        return x[:, 0]
    if x.ndim == 0 or not fits_shape(x.shape[1:], event_shape):
        wanted = ", ".join(["rows", *(str(size or "columns") for size in event_shape)])
        raise ValueError(
            f"{owner} needs x of shape ({wanted}), but x has shape {x.shape}. Use Independent for "
            "several columns, and jax.vmap for several data sets."
        )
    return x


def as_events(x: Any, event_shape: tuple[int | None, ...], owner: str) -> Any:
    """Observations with any leading axes, as floating-point numbers."""
    if type(x) in (int, float) and not event_shape:
        return float(x)
    x = as_array(x, "x")
    if event_shape == (1,) and x.shape[-1:] != (1,):
        x = x[..., None]
    tail = x.shape[x.ndim - len(event_shape) :]
    if x.ndim < len(event_shape) or not fits_shape(tail, event_shape):
        raise ValueError(
            f"One observation of this {owner} has shape {event_shape}, but x has shape {x.shape}."
        )
    return as_floats(x, float_dtype(x), "x")


def as_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: as_array(value, name) for name, value in keywords.items() if value is not None}
    return {name: as_floats(array, float_dtype(array), name) for name, array in arrays.items()}


def fits_shape(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return len(shape) == len(pattern) and all(
        wanted in (None, size) for size, wanted in zip(shape, pattern, strict=True)
    )


def _holds_tracers(values: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _host_array(value: Any, name: str) -> np.ndarray:
    # Polars would turn dates beside numbers into counts of days or microseconds.
    for column in value.get_columns() if hasattr(value, "get_columns") else ():
        if column.dtype.is_temporal():
            raise _not_numbers(np.asarray(column[:1]).flat[0] if len(column) else "", name)
    try:
        if isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value)):
            value = np.ma.array(value)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in length. Pad them with NaN and pass "
            'missing="marginalize", or fit them one at a time.'
        ) from error
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    if array.dtype.kind in "SUTMm" or array.dtype.names:
        raise _not_numbers(array.flat[0] if array.size else "", name)
    if np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, array)
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Frames with nullable columns come this way, so no Python code runs for each cell."""
    cells = array.ravel()
    kinds = np.fromiter(map(id, map(type, cells)), np.int64, len(cells))
    missing = np.zeros(len(cells), bool)
    for kind, first in zip(*np.unique(kinds, return_index=True), strict=True):
        cell = cells[first]
        if cell is None or cell is np.ma.masked or type(cell).__name__ == "NAType":
            missing |= kinds == kind
        elif isinstance(cell, str | bytes | np.ndarray | _Time) or not hasattr(cell, "__float__"):
            raise _not_numbers(cell, name)
    return np.where(missing, np.nan, cells).astype(float).reshape(array.shape)


def _not_numbers(example: Any, name: str) -> TypeError:
    if isinstance(example, str | bytes):
        kind = "strings"
        remedy = "Parse them, or code categories as 0 … K−1 with np.unique(x, return_inverse=True)."
    elif isinstance(example, _Time):
        kind = "dates or durations"
        remedy = "Convert them to numbers, such as (x - x.min()) / np.timedelta64(1, 'D')."
    else:
        kind = f"{type(example).__name__} objects"
        remedy = "Pass an array of numbers, with rows of one length."
    return TypeError(f"{name} must hold numbers, but holds {kind} such as '{example}'. {remedy}")


def _check_rounding(array: np.ndarray, dtype: np.dtype, name: str, weight: Any) -> None:
    if isinstance(weight, np.ndarray):
        index = np.flatnonzero(weight > 0)
        rows = array[index[:: len(index) // _INSPECTED_ROWS + 1]]
    else:
        rows = array[:: len(array) // _INSPECTED_ROWS + 1]
    if not rows.size or np.can_cast(array.dtype, dtype):
        return
    # Integers are compared in extended precision, as float64 rounds the widest of them too.
    exact = rows.reshape(len(rows), -1).astype(float if rows.dtype.kind == "f" else np.longdouble)
    exact = np.where(np.isfinite(exact), exact, np.nan)
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        rounded[np.abs(rounded) < np.finfo(dtype).tiny] = 0  # as XLA flushes them
        error = np.sqrt(np.nansum((rounded - exact) ** 2, 0))
        exact = exact - np.fmax.reduce(exact, 0)
        centre = np.nansum(exact, 0) / np.isfinite(exact).sum(0)
        spread = np.sqrt(np.nansum((exact - centre) ** 2, 0))
    lost = (spread > 0) & (error > _MAX_ROUNDING * spread)
    if lost.any():
        column = f"column {np.argmax(lost)} of " if len(lost) > 1 else ""
        raise ValueError(
            f"{dtype.name} cannot hold {column}{name}: rounding would erase the differences "
            "between its values. Subtract an offset or rescale it, or enable x64 with "
            'jax.config.update("jax_enable_x64", True).'
        )
