"""New data sets of the same shape as the rows: reweighted, or drawn from a model."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._numerics import meshes
from jaxmle._numerics.progress import Counter

_MAX_SCALED_ROWS = 2**12
_MAX_ELEMENTS = 2**24
"""Numbers held at once by the resamples that an accelerator fits side by side."""


def repeat(
    key: Array,
    draw: Callable[[Array], Rows],
    fit: Callable[[Rows], Any],
    rows: Rows,
    count: int,
    counter: Counter | None = None,
) -> Any:
    """`fit` of the rows themselves, then of `count` draws, stacked. Few draws exist at a time.

    The devices of a mesh share out the draws, unless they share the rows of a large table.
    """
    if rows.weight is None:
        rows = rows.replace(weight=jnp.ones(len(rows), rows.dtype))

    def one(index: Array) -> Any:
        drawn = draw(jax.random.fold_in(key, index))
        drawn = drawn.replace(weight=rows.weight if drawn.weight is None else drawn.weight)

        def choose(old: Array, new: Array) -> Array:
            return old if old is new else jnp.where(index == 0, old, new)

        result = fit(jax.tree.map(choose, rows, drawn))
        if counter is not None:
            counter.add((index > 0) & (index <= count))
        return result

    size = sum(leaf.size for leaf in jax.tree.leaves(rows))
    devices = meshes.num_devices() if rows.shards == 1 or size <= meshes.MAX_COPIED_SIZE else 1
    each = math.ceil((count + 1) / devices)
    # Lanes all wait for the slowest, which only pays where there are cores to spare.
    lanes = 1 if jax.default_backend() == "cpu" else min(max(_MAX_ELEMENTS // (8 * size), 1), each)
    indices = jnp.arange(math.ceil(each / lanes) * lanes * devices)
    in_turn = functools.partial(lax.map, one, batch_size=None if lanes == 1 else lanes)
    results = in_turn(indices) if devices == 1 else meshes.share_out(in_turn, indices)
    return jax.tree.map(lambda leaf: leaf[: count + 1], results)


def reweighted(key: Array, rows: Rows) -> Rows:
    """With weights that count how often each row came up, in as many draws as observations."""
    if rows.weight is None:
        length = len(rows)
        # Scaled uniforms need half the random bits, but are too coarse for very many rows.
        if length <= _MAX_SCALED_ROWS:
            chosen = (jax.random.uniform(key, (length,), jnp.float32) * length).astype(int)
        else:
            chosen = jax.random.randint(key, (length,), 0, length)
        counts = jnp.zeros(length, jnp.int32).at[chosen].add(1, mode="clip")
        return rows.replace(weight=counts.astype(rows.dtype))
    total = rows.weight.sum()
    size = total.round().clip(1)
    return rows.replace(weight=_multinomial(key, size, rows.weight) * (total / size))


def one_row_each(rows: Rows) -> Rows:
    """With each row repeated as often as its weight says, so that each can be drawn afresh."""
    if rows.bounds is not None:
        raise ValueError(
            "New censored data cannot be simulated, as the model does not say how rows come to be "
            'censored. Use bootstrap with kind="nonparametric".'
        )
    if rows.weight is None:
        return rows
    weight = rows.weight
    if isinstance(weight, jax.core.Tracer) or not np.all(
        (np.asarray(weight) >= 0) & (np.asarray(weight) % 1 == 0)
    ):
        raise ValueError(
            "Simulation draws a row for each observation, so sample_weight must be whole numbers "
            'that are not traced. Close over them, or use bootstrap with kind="nonparametric".'
        )
    index = np.repeat(np.arange(len(rows)), np.asarray(weight, int))
    if rows.shards > 1 and not isinstance(rows.x, jax.core.Tracer):
        rows = jax.device_get(rows)
    return rows.replace(weight=None, shards=1).take(index)


def simulated(key: Array, model: Any, rows: Rows) -> Rows:
    """Draws from the model at the rows' covariates and trials, with the same gaps."""
    if rows.trials is None:
        x, labels = _draw(key, model, rows)
    else:

        def of_row(key: Array, row: Rows) -> Any:
            values = [
                jnp.broadcast_to(row.trials, s.value.shape) if s.name == "total_count" else s.value
                for s in model._slots()
            ]
            drawn = _draw(key, model._with_values(values), row.take(None))
            return jax.tree.map(lambda leaf: leaf[0], drawn)

        x, labels = jax.vmap(of_row)(jax.random.split(key, len(rows)), rows.replace(shards=1))
    if labels is not None:
        rows = rows.replace(labels=jnp.where(rows.labels < 0, rows.labels, labels))
    return rows.replace(x=jnp.where(jnp.isnan(rows.x), jnp.nan, x).astype(rows.dtype))


def _draw(key: Array, model: Any, rows: Rows) -> tuple[Array, Array | None]:
    if rows.covariates is None:
        arguments: dict[str, Any] = {"shape": len(rows)}
    else:
        arguments = {"covariates": rows.covariates, "offset": rows.offset}
    if rows.labels is None:
        return model.sample(key, **arguments), None
    return model.sample_with_labels(key, **arguments)


def _multinomial(key: Array, size: Array, weight: Array) -> Array:
    """Counts by halving: a binomial shares each stretch's count between its two halves."""
    depth = max(len(weight) - 1, 1).bit_length()
    half = 2 ** (depth - 1)
    sums = [jnp.pad(weight, (0, 2 * half - len(weight)))]
    while len(sums[-1]) > 2:
        sums.append(sums[-1].reshape(-1, 2).sum(1))
    # Every level is padded to one length, so that the program holds a single sampler.
    levels = jnp.stack([jnp.pad(level, (0, 2 * half - len(level))) for level in sums[::-1]])

    def halve(counts: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
        key, (left, right) = level[0], level[1].reshape(-1, 2).T
        first = draws.binomial(key, counts[:half], jnp.nan_to_num(left / (left + right)))
        return jnp.stack([first, counts[:half] - first], 1).ravel(), None

    whole = jnp.zeros_like(levels[0]).at[0].set(size)
    return lax.scan(halve, whole, (jax.random.split(key, depth), levels))[0][: len(weight)]
