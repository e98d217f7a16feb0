"""From a call's arguments to `Rows`. Faults of shape and type are raised here."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._core import arrays
from jaxmle._core.censored import Censored
from jaxmle._core.distribution import Distribution
from jaxmle._core.rows import Rows
from jaxmle._numerics import meshes

_MIN_PADDED_ROWS = 64
_MAX_PADDED_ELEMENTS = 2**18


def read(model: Distribution, x: Any, **data: Any) -> tuple[Any, Rows]:
    """Check the data's shapes against the model, and bring them to one floating-point type."""
    model, rows = read_shapes(model, x, **data)
    # The largest array decides, as it is the one that must stay where it is.
    shards = meshes.num_shards(max(jax.tree.leaves(rows), key=operator.attrgetter("size")))
    rows = as_floats(rows, model._is_opaque)
    return model, rows if shards == 1 else rows.replace(shards=shards)


def read_shapes(
    model: Distribution,
    x: Any,
    *,
    sample_weight: Any = None,
    covariates: Any = None,
    offset: Any = None,
    labels: Any = None,
    missing: str = "raise",
) -> tuple[Any, Rows]:
    """`read`, leaving the types as they are.

    A model's constant that has an entry for each row moves from the model into the rows.
    """
    if not isinstance(model, Distribution):
        hint = f" Call it: {model.__name__}()." if isinstance(model, type) else ""
        raise TypeError(f"The model must be a jaxmle.Distribution, but is {model!r}.{hint}")
    if missing not in ("raise", "marginalize"):
        raise ValueError(f'missing must be "raise" or "marginalize", not {missing!r}.')
    rows = Rows(
        None,
        weight=_column(sample_weight, "sample_weight"),
        covariates=_matrix(covariates, "covariates"),
        offset=_column(offset, "offset"),
        labels=_column(labels, "labels"),
        marginalize=missing == "marginalize",
    )
    if isinstance(x, Censored):
        rows = rows.replace(bounds=_bounds(model, x))
    else:
        rows = rows.replace(x=model._read(x))
    _check_lengths(rows)
    model, rows = model._bind(rows)
    _check_keywords(model, rows)
    if jax.tree.leaves(model) and model._batch_shape:
        raise ValueError(
            f"This {type(model).__name__} is a batch of shape {model._batch_shape}. Use jax.vmap "
            "for many separate models, or Independent for one model of several columns."
        )
    return model, rows


def pad(rows: Rows, lengths_per_doubling: int = 1) -> Rows:
    """Add rows of zero weight up to a round number, so that similar lengths share one program."""
    leaves = jax.tree.leaves(rows)
    if sum(leaf.size for leaf in leaves) > _MAX_PADDED_ELEMENTS or not all(map(_local, leaves)):
        return rows
    return pad_to(rows, round_length(len(rows), lengths_per_doubling))


def round_length(length: int, lengths_per_doubling: int = 1) -> int:
    unit = max(_MIN_PADDED_ROWS, (1 << (length - 1).bit_length()) // (2 * lengths_per_doubling))
    return -(-length // unit) * unit


def pad_to(rows: Rows, size: int) -> Rows:
    """On the host."""
    length = len(rows)

    def extend(leaf: Any) -> np.ndarray:
        padded = np.zeros((size, *leaf.shape[1:]), leaf.dtype)
        padded[:length] = leaf
        return padded

    weight = np.ones(length, rows.dtype) if rows.weight is None else rows.weight
    return jax.tree.map(extend, rows.replace(weight=weight))


def _local(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    return isinstance(leaf, np.ndarray) or not leaf.committed


def _column(value: Any, name: str) -> Any:
    if value is None:
        return None
    array = arrays.as_array(value, name)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one number per row, but has shape {array.shape}.")
    return array if array.ndim == 1 else array[:, 0]


def _matrix(value: Any, name: str) -> Any:
    if value is None:
        return None
    array = arrays.as_array(value, name)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (rows, columns), but has shape {array.shape}.")
    return array if array.ndim == 2 else array[:, None]


def _bounds(model: Distribution, x: Censored) -> tuple[Any, Any]:
    if model.event_ndim or model.support.discrete or model._is_opaque:
        raise ValueError(
            f"Censored data need a continuous model of one column, which {model!r} is not."
        )
    lower, upper = arrays.as_array(x.lower, "lower"), arrays.as_array(x.upper, "upper")
    if lower.ndim == 0:
        lower = np.full(upper.shape, lower) if isinstance(lower, np.ndarray) else lower[None]
    if upper.ndim == 0:
        upper = np.full(lower.shape, upper) if isinstance(upper, np.ndarray) else upper[None]
    return _column(lower, "lower"), _column(upper, "upper")


def _named_leaves(rows: Rows) -> list[tuple[str, Any]]:
    fields = {"x": rows.x, "sample_weight": rows.weight, "covariates": rows.covariates}
    fields |= {"offset": rows.offset, "labels": rows.labels}
    if rows.bounds is not None:
        fields = dict(zip(("lower", "upper"), rows.bounds, strict=True)) | fields
    return [(name, leaf) for name, value in fields.items() for leaf in jax.tree.leaves(value)]


def _check_lengths(rows: Rows) -> None:
    (first, leaf), *others = _named_leaves(rows)
    if len(leaf) == 0:
        raise ValueError(f"{first} has no rows. A likelihood needs at least one observation.")
    for name, other in others:
        if len(other) != len(leaf):
            raise ValueError(
                f"{name} has {len(other)} rows, but {first} has {len(leaf)}. Give each one entry "
                "per observation."
            )


def _check_keywords(model: Distribution, rows: Rows) -> None:
    owners = {"covariates": "a Regression", "offset": "a Regression", "labels": "a Mixture"}
    for name, owner in owners.items():
        if getattr(rows, name) is not None and name not in model._keywords:
            raise ValueError(f"{name}= is for {owner}, and this {type(model).__name__} has none.")
    if rows.covariates is None and "covariates" in model._keywords:
        raise ValueError("A Regression needs covariates=, with one row per observation.")


def as_floats(rows: Rows, keep_integers: bool, dtype: Any = None) -> Rows:
    if dtype is None:
        dtype = arrays.float_dtype(*jax.tree.leaves((rows.x, rows.bounds, rows.covariates)))

    def convert(name: str, tree: Any) -> Any:
        def one(leaf: Any) -> Any:
            if name == "x" and keep_integers and not jnp.issubdtype(leaf.dtype, jnp.floating):
                return arrays.as_integers(leaf, name)
            return arrays.as_floats(leaf, dtype, name, rows.weight)

        return jax.tree.map(one, tree)

    def cast(leaf: Any) -> Any:
        return leaf if leaf is None or leaf.dtype == dtype else leaf.astype(dtype)

    return rows.replace(
        x=convert("x", rows.x),
        bounds=convert("the bounds", rows.bounds),
        covariates=convert("covariates", rows.covariates),
        weight=cast(rows.weight),
        offset=cast(rows.offset),
        labels=cast(rows.labels),
        trials=cast(rows.trials),
    )
