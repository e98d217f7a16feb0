"""Observations with everything that belongs to each row, and the two ways to read them.

Solvers see data only through `Rows.total`, a blocked sum, and `Rows.sample`, a small subset.
Sharded rows are read as a stack of tables, one to a device, so that only sums and samples move.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics import blocks, shards, trees
from jaxmle._numerics.fence import fence
from jaxmle._numerics.reductions import first_largest
from jaxmle._numerics.running_total import running_total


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
    shards: int = dataclasses.field(default=1, metadata={"static": True})
    """Into how many equal parts devices may have split the rows. A block or a sample is whole."""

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
        if self.shards == 1:
            return trees.take(self, index)
        index = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return shards.take(self._stacked(), *divmod(index, len(self) // self.shards))

    def best(self, score: Array) -> Self:
        """The first row with the greatest score."""
        if self.shards == 1:
            return self.take(first_largest(score))
        return shards.best(self._stacked(), score.reshape(self.shards, -1))

    def restrict(self, keep: Array) -> Self:
        """A block or a sample without the rows that are not kept, whatever they hold."""
        restricted = self.replace(weight=jnp.where(keep, self.weight, 0))
        return restricted._cleaner(keep)(restricted)

    def sum(self, values: Array) -> Array:
        """The weighted sum of one value (of any shape) per row of a block or a sample."""
        if values.shape[1:] == (2,):
            # A pair that was stacked for this need never be interleaved.
            return jnp.stack([self.sum(values[:, 0]), self.sum(values[:, 1])])
        terms = jnp.moveaxis(values, 0, -1) * self.weight
        return jnp.sum(fence(terms) if values.ndim > 1 else terms, axis=-1)

    def mean(self, values: Array) -> Array:
        """The weighted mean; exact for constant values, and accurate at any offset."""
        pivot = Rows(values, shards=self.shards).best(self.weight).x
        return pivot + self.sum(values - pivot) / self.weight.sum()

    def total(
        self,
        term: Callable[[Self], Any],
        width: int = 1,
        harmless: Callable[[Self], Array] | None = None,
        brief: bool = False,
    ) -> Any:
        """The sum of `term(block)`, a pytree, over blocks that hold `width` numbers per row.

        Args:
            harmless: tells the rows that need no hiding, so that a zero weight has its derivative.
            brief: whether `term` is only a few operations on each of a few numbers.
        """
        clean = self._cleaner()

        def weighted_term(block: Self, fresh: Array) -> Any:
            if harmless is not None and block.weight is not None:
                shown = (block.weight != 0) | harmless(jax.lax.stop_gradient(block))
                hidden = clean(block).replace(weight=jnp.zeros_like(block.weight))
                block = jax.vmap(trees.where)(shown, block, hidden)
            else:
                block = clean(block)
            return term(block.replace(weight=jnp.where(fresh, block.weight, 0)))

        sum_blocks = blocks.sum_brief_blocks if brief else blocks.sum_blocks
        sum_blocks = blocks.sum_copied_blocks if self.differentiable else sum_blocks
        if self.shards == 1:
            return sum_blocks(weighted_term, self, width)
        sums = jax.vmap(lambda part: sum_blocks(weighted_term, part, width))(self._stacked())
        return shards.add_up(sums)

    def map(self, function: Callable[[Self], Any], width: int = 1) -> Any:
        """`function(block)`, which has an entry for each row, for all the rows as they are."""
        if self.shards > 1:
            return shards.join(jax.vmap(lambda part: part.map(function, width))(self._stacked()))
        return blocks.map_blocks(function, self, width)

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
            rows = clean(self if self.shards == 1 else self.take(slice(None)))
            # XLA would spend seconds folding sums of constant weights.
            return rows.replace(weight=jax.lax.optimization_barrier(rows.weight))
        total: Any
        if self.weight is None:
            total, rows = len(self), self.take((_strata(size) * len(self)).astype(int))
        else:
            total, at_levels = self.by_weight(size)
            rows = at_levels(_strata(size).astype(total.dtype) * total)
        weight = jax.lax.optimization_barrier(jnp.full(size, total / size, self.dtype))
        return clean(rows).replace(weight=weight)

    def pool(self, size: int) -> Self:
        """A `sample` too large to move: each device draws from its own rows, and keeps them."""
        if self.shards == 1:
            return self.sample(size)
        if len(self) <= size:
            return self._cleaner()(self)
        drawn = jax.vmap(lambda part: part.sample(-(-size // self.shards)))(self._stacked())
        pool = shards.join(drawn).replace(shards=self.shards)
        return pool._cleaner()(pool)

    def by_weight(self, count: int) -> tuple[Array, Callable[[Array], Self]]:
        """The total weight, and what finds the rows at which it passes `count` levels."""
        weight = jnp.ones(len(self), self.dtype) if self.weight is None else self.weight
        if self.shards > 1:
            return shards.by_weight(self._stacked(), weight.reshape(self.shards, -1))
        total, find = running_total(weight, count)
        return total, lambda levels: self.take(find(levels))

    def extremes(self) -> Self:
        """The two rows with the least and the greatest `x`, a vector, at zero weight."""
        scores = [-self.x, self.x]
        if self.weight is not None:
            scores = [jnp.where(self.weight > 0, score, -jnp.inf) for score in scores]
        rows = jax.tree.map(lambda *ends: jnp.stack(ends), *map(self.best, scores))
        return rows.replace(weight=jnp.zeros(2, self.dtype))

    def _stacked(self) -> Self:
        return shards.split(self.replace(shards=1), self.shards)

    def _cleaner(self, valid: Array | None = None) -> Callable[[Self], Self]:
        """What gives a block its weights, and hides whatever rows of zero weight hold."""
        if self.weight is None:
            return lambda block: block.replace(weight=jnp.ones(len(block), self.dtype))
        valid = self.weight > 0 if valid is None else valid
        filler = jax.lax.stop_gradient(self.best(valid))

        def clean(block: Self) -> Self:
            hidden = block.weight == 0
            fill = jax.vmap(jnp.where, in_axes=(0, None, 0))
            like = filler.replace(shards=block.shards)
            filled = jax.tree.map(functools.partial(fill, hidden), like, block)
            return filled.replace(weight=block.weight)

        return clean


@functools.cache
def _strata(size: int) -> np.ndarray:
    """One point in each of `size` equal parts of [0, 1), jittered against periodic data."""
    return (np.arange(size) + np.random.default_rng(0).uniform(0, 0.99, size)) / size
