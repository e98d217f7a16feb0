"""Observations with everything that belongs to each row, and the two ways to read them.

Solvers see data only through `Rows.total`, a blocked sum, and `Rows.sample`, a small subset.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics import blocks, trees


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """A table. Each field is `None` or has one entry per row on its first axis.

    In a block or a sample `weight` is never `None`, and rows of zero weight hold valid values.
    """

    x: Any
    """The values. For a censored row, a point of its interval; in a missing cell, NaN."""
    weight: Any = None
    bounds: tuple[Array, Array] | None = None
    """For censored data: each value lies in (lower, upper], or is exact where they are equal."""
    covariates: Any = None
    offset: Any = None
    labels: Any = None
    trials: Any = None
    """Each row's `total_count`, where a binomial or multinomial has one for each."""
    marginalize: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether NaN in `x` is a missing cell, to be integrated out."""
    differentiable: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether sums will be differentiated in the data, which needs a copy of them."""

    def __len__(self) -> int:
        return blocks.num_rows(self)

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(*filter(trees.is_float, jax.tree.leaves(self)), float)

    @property
    def complete(self) -> bool:
        """Whether every value is known exactly."""
        return self.bounds is None and not self.marginalize

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def take(self, index: Any) -> Self:
        return trees.take(self, index)

    def restrict(self, keep: Array) -> Self:
        """A block or a sample without the rows that are not kept, whatever they hold."""
        restricted = self.replace(weight=jnp.where(keep, self.weight, 0))
        return restricted._cleaner(keep)(restricted)

    def sum(self, values: Array) -> Array:
        """The weighted sum of one value (of any shape) per row of a block or a sample."""
        return jnp.sum(jnp.moveaxis(values, 0, -1) * self.weight, axis=-1)

    def mean(self, values: Array) -> Array:
        """The weighted mean; exact for constant values, and accurate at any offset."""
        pivot = values[jnp.argmax(self.weight)]
        return pivot + self.sum(values - pivot) / self.weight.sum()

    def total(
        self,
        term: Callable[[Self], Any],
        width: int = 1,
        harmless: Callable[[Self], Array] | None = None,
    ) -> Any:
        """The sum of `term(block)`, a pytree, over blocks that hold `width` numbers per row.

        Args:
            harmless: tells the rows that need no hiding, so that a zero weight has its derivative.
        """
        clean = self._cleaner()
        size = blocks.block_size(width)

        def weighted_term(block: Self, fresh: Array) -> Any:
            if harmless is not None and block.weight is not None:
                shown = (block.weight != 0) | harmless(jax.lax.stop_gradient(block))
                hidden = clean(block).replace(weight=jnp.zeros_like(block.weight))
                block = jax.vmap(trees.where)(shown, block, hidden)
            else:
                block = clean(block)
            return term(block.replace(weight=jnp.where(fresh, block.weight, 0)))

        if self.differentiable:
            return blocks.sum_copied_blocks(weighted_term, self, size)
        return blocks.sum_blocks(weighted_term, self, size)

    def map(self, function: Callable[[Self], Any], width: int = 1) -> Any:
        """`function(block)`, which has an entry for each row, for all the rows as they are."""
        return blocks.map_blocks(function, self, blocks.block_size(width))

    def sample(self, size: int, importance: Array | None = None) -> Self:
        """All the rows, or `size` of them spread evenly by weight, with the same total weight.

        With `importance`, rows are drawn that much more often and weigh that much less.
        """
        clean = self._cleaner()
        if importance is not None:
            drawn = self.replace(x=(self.x, importance), weight=self.weight * importance).sample(
                size
            )
            return drawn.replace(x=drawn.x[0], weight=drawn.weight / drawn.x[1])
        if len(self) <= size:
            # XLA would spend seconds folding sums of constant weights.
            return (rows := clean(self)).replace(weight=jax.lax.optimization_barrier(rows.weight))
        total: Any
        if self.weight is None:
            total, index = len(self), (_strata(size) * len(self)).astype(int)
        else:
            cumulative = jnp.cumsum(self.weight)
            total = cumulative[-1]
            index = jnp.searchsorted(cumulative, _strata(size).astype(total.dtype) * total, "right")
        weight = jax.lax.optimization_barrier(jnp.full(size, total / size, self.dtype))
        return clean(self.take(index)).replace(weight=weight)

    def extremes(self) -> Self:
        """The two rows with the least and the greatest `x`, a vector, at zero weight."""
        x = self.x if self.weight is None else jnp.where(self.weight > 0, self.x, jnp.nan)
        rows = self.take(jnp.stack([jnp.nanargmin(x), jnp.nanargmax(x)]))
        return rows.replace(weight=jnp.zeros(2, self.dtype))

    def _cleaner(self, valid: Array | None = None) -> Callable[[Self], Self]:
        """What gives a block its weights, and hides whatever rows of zero weight hold."""
        if self.weight is None:
            return lambda block: block.replace(weight=jnp.ones(len(block), self.dtype))
        valid = self.weight > 0 if valid is None else valid
        filler = jax.lax.stop_gradient(self.take(jnp.argmax(valid)))

        def clean(block: Self) -> Self:
            hidden = block.weight == 0
            fill = jax.vmap(jnp.where, in_axes=(0, None, 0))
            filled = jax.tree.map(functools.partial(fill, hidden), filler, block)
            return filled.replace(weight=block.weight)

        return clean


@functools.cache
def _strata(size: int) -> np.ndarray:
    """One point in each of `size` equal parts of [0, 1), jittered against periodic data."""
    return (np.arange(size) + np.random.default_rng(0).uniform(0, 0.99, size)) / size
