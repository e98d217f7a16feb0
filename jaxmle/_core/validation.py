"""Faults of value in the data: a verdict in traced code, and a message outside it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.distribution import Distribution
from jaxmle._core.node import show
from jaxmle._core.rows import Rows
from jaxmle._numerics import meshes, trees
from jaxmle._numerics.programs import program

_MAX_COUNTED_ROWS = 2**16
NO_WEIGHT = (
    "The rows have no finite, positive total weight. Give at least one row that is not missing a "
    "positive sample_weight."
)


class Census(NamedTuple):
    """What one pass learns about the rows that have weight."""

    weight: Array
    rows: Array
    invalid: Array
    varied: Array
    """How many differ from the first."""

    @property
    def valid(self) -> Array:
        return (self.invalid == 0) & (self.weight > 0) & jnp.isfinite(self.weight)

    @property
    def observations(self) -> Array:
        """The number of observations. Weights that were scaled down do not make it fewer."""
        return jnp.maximum(self.weight, self.rows)


def settle(model: Distribution, rows: Rows) -> Rows:
    """Give censored rows a point of their interval, and rows with nothing observed no weight."""
    if rows.shards > 1:
        # Inside a `shard_map`, fewer devices share the rows than did outside it.
        rows = rows.replace(shards=math.gcd(rows.shards, meshes.num_devices()))
    if rows.bounds is not None:
        (lower, upper), (low, high) = rows.bounds, model._bounds
        start, end = jnp.maximum(lower, low), jnp.minimum(upper, high)
        point = jnp.where(
            jnp.isinf(start), end, jnp.where(jnp.isinf(end), start, (start + end) / 2)
        )
        # An interval that covers the whole support has no point of its own, and borrows one.
        blank = (lower <= low) & (upper >= high) & (lower < upper)
        lender = ~blank if rows.weight is None else ~blank & (rows.weight > 0)
        lent = Rows(point, shards=rows.shards).best(lender).x
        borrowed = jnp.where(lender.any(), lent, model.support.origin(lent))
        rows = rows.replace(x=jnp.where(lower == upper, lower, jnp.where(blank, borrowed, point)))
    if rows.marginalize:
        gaps = jnp.stack([_by_row(jnp.isnan(leaf)).all(-1) for leaf in jax.tree.leaves(rows.x)])
        weight = jnp.ones(len(rows), rows.dtype) if rows.weight is None else rows.weight
        weight = jnp.where(gaps.all(0) & (weight > 0), 0, weight)
        rows = rows.replace(weight=weight, marginalize=model.event_ndim > 0)
    return rows


def take_census(model: Distribution, rows: Rows) -> Census:
    first = first_row(rows)

    def count(block: Rows) -> Census:
        pairs = zip(jax.tree.leaves(block.x), jax.tree.leaves(first.x), strict=True)
        varied = jnp.stack([_by_row(leaf != value).any(-1) for leaf, value in pairs]).any(0)
        flags = block.weight != 0, _invalid(model, block), varied & (block.weight != 0)
        return Census(block.weight.sum(), *(flag.sum(dtype=block.dtype) for flag in flags))

    return rows.total(count)


def can_presume(model: Distribution, rows: Rows) -> bool:
    """Whether a census would take long, and would tell little that the likelihood does not."""
    plain = rows.weight is None and rows.complete and not model._is_opaque
    return plain and len(rows) > _MAX_COUNTED_ROWS


def presumed_census(rows: Rows) -> Census:
    """That of rows without weights, if all are valid and some differ."""
    return Census(*(jnp.asarray(count, rows.dtype) for count in (len(rows), len(rows), 0, 1)))


def first_row(rows: Rows) -> Rows:
    """The first that has weight."""
    return rows.take(0) if rows.weight is None else rows.best(rows.weight > 0)


def explain_invalid(
    model: Distribution, rows: Rows, name: Callable[[int], str] | None = None
) -> str:
    """The first bad row of concrete data, and the remedy. Every host gets the same words.

    Args:
        name: what to call the row with an index, if the rows are only a part of the data.
    """
    count, index, row = jax.device_get(_first_invalid(model, rows))
    if not count:
        return NO_WEIGHT
    if name is not None:
        return _explain_row(jax.device_get(model), row, name(int(index)))
    others = f" {count - 1:,} later rows are invalid too." if count > 1 else ""
    return _explain_row(jax.device_get(model), row, f"row {index}") + others


@program()
def _first_invalid(model: Distribution, rows: Rows) -> tuple[Array, Array, Rows]:
    rows = settle(model, rows)
    if rows.weight is None:
        rows = rows.replace(weight=jnp.ones(len(rows), rows.dtype))
    invalid = _invalid(model, rows)
    index = jnp.where(invalid, jnp.arange(len(rows)), len(rows) - 1).min()
    return invalid.sum(), index, rows.take(index[None])


def _explain_row(model: Distribution, row: Rows, where: str) -> str:
    if not 0 <= (weight := row.weight[0]) < np.inf:
        return f"sample_weight is {weight:g} in {where}. Weights must be finite and not negative."
    for name, value in (("covariates", row.covariates), ("offset", row.offset)):
        if value is not None and not np.isfinite(value).all():
            return f"{name} holds {show(value[0])} in {where}. Drop the row or fill in the value."
    if row.labels is not None and model._accepts(row.replace(labels=None))[0]:
        return (
            f"labels is {row.labels[0]:g} in {where}. A label is -1 (unknown), or the index from 0 "
            "of a component that can produce the row."
        )
    values = jax.tree.leaves(row.x if row.bounds is None else row.bounds)
    shown = ", ".join(show(np.asarray(value[0])) for value in values)
    if any(np.isnan(value).any() for value in values) and not row.marginalize:
        return (
            f"x is missing (NaN) in {where}: {shown}. Drop such rows, or pass "
            'missing="marginalize" to integrate the gaps out.'
        )
    if row.bounds is not None and row.bounds[0][0] != row.bounds[1][0]:
        return (
            f"The interval ({shown}] in {where} is empty or outside the support. It needs "
            f"lower ≤ upper, and room for {model._describe_support()}."
        )
    return (
        f"x is {show(np.asarray(values[0][0]))} in {where}, but {type(model).__name__} needs "
        f"{model._describe_support()}. Correct or drop the row, or choose another family."
    )


def _invalid(model: Distribution, rows: Rows) -> Array:
    valid = model._accepts(rows) & (rows.weight > 0) & (rows.weight < jnp.inf)
    for leaf in filter(trees.is_float, jax.tree.leaves((rows.covariates, rows.offset))):
        valid &= _by_row(jnp.isfinite(leaf)).all(-1)
    return ~valid & (rows.weight != 0)


def _by_row(flags: Array) -> Array:
    return flags.reshape(len(flags), -1)
