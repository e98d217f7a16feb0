"""The categorical distribution."""

import operator
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter, static
from jaxmle._core.rows import Rows
from jaxmle._families.proportions import Die, root_change
from jaxmle._numerics import limits, special

_MAX_COMPARED = 32
"""Up to this many categories, comparing each row with each of them beats a scatter."""


class Categorical(Die):
    """One roll of a die with faces 0 … K−1. Give `probs` or `num_categories`.

    The estimate is each face's share of the rolls, N_k / N.
    """

    probs: Array = parameter(domains.simplex)
    num_categories: int = static(default=None, kw_only=True)

    support = domains.count

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.probs is None and self.num_categories is None:
            raise ValueError("Categorical needs probs, or num_categories to estimate them.")
        size = operator.index(self.num_categories) if self.probs is None else self.probs.shape[-1]
        if size < 1:
            raise ValueError(f"num_categories must be at least 1, but is {size}.")
        remedy = "Code the categories that occur as 0 … K−1 with np.unique(x, return_inverse=True)."
        limits.require(size, limits.CATEGORIES, "A Categorical of {} categories", remedy)
        if self.num_categories not in (None, size):
            raise ValueError(f"num_categories is {self.num_categories}, but probs has {size}.")
        vars(self).update(num_categories=size)

    def log_prob(self, x: Array) -> Array:
        face = jnp.minimum(x, self.num_categories - 1).astype(int)
        chosen = jnp.vectorize(lambda values, face: values[face], signature="(k),()->()")
        log_probs = special.xlogy(jnp.ones_like(self.probs), self.probs)
        return jnp.where(x < self.num_categories, chosen(log_probs, face), -jnp.inf)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        cumulative = jnp.cumsum(self.probs, -1)
        level = jax.random.uniform(key, shape + self._batch_shape, self._dtype)
        find = jnp.vectorize(lambda a, v: jnp.searchsorted(a, v, "right"), signature="(k),()->()")
        return find(cumulative / cumulative[..., -1:], level)

    @property
    def mean(self) -> Array:
        return jnp.sum(self.probs * jnp.arange(self.num_categories), -1)

    @property
    def variance(self) -> Array:
        deviation = jnp.arange(self.num_categories) - self.mean[..., None]
        return jnp.sum(self.probs * deviation**2, -1)

    def _statistics(self, rows: Rows) -> Array:
        if self.num_categories <= _MAX_COMPARED:
            return rows.sum(rows.x[:, None] == jnp.arange(self.num_categories))
        return jax.ops.segment_sum(rows.weight, rows.x.astype(int), self.num_categories)

    def _standardized_change(self, other: Self) -> Array:
        return root_change(self.probs, other.probs)

    def _accepts(self, rows: Rows) -> Array:
        return super()._accepts(rows) & (rows.x < self.num_categories)

    def _describe_support(self) -> str:
        last = self.num_categories - 1
        return f"a whole number from 0 to {last} (subtract 1 if your categories start at 1)"
