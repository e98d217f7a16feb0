"""A weighted median from sums that merge by addition.

Values are binned on a geometric grid around a guess at zero. Moving the guess to the mean of the
bin that holds the median cuts its error by a factor of five or more, and lands on the median once
that bin holds one distinct value. So a few passes are exact, for any number of rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics.fence import stored

_FINEST, _COARSEST = -24, 8
"""The powers of two that the grid spans on each side of zero, with two bins to an octave."""
_SIDE = 2 * (_COARSEST - _FINEST)
_BINS = np.arange(-_SIDE, _SIDE + 1, dtype=np.int32)


class Histogram(NamedTuple):
    """For each bin: its weight, and the first two moments about its edge that is nearer zero."""

    weight: Array
    first: Array
    second: Array

    def toward_median(self) -> Array:
        """A point nearer the median than zero is, and with no greater mean distance."""
        below = jnp.cumsum(self.weight)
        # Within rounding of one half, every point between two bins is a median.
        half, slack = below[-1] / 2, below[-1] * jnp.finfo(below.dtype).eps / 2
        ends = jnp.stack([jnp.argmax(below >= half - slack), jnp.argmax(below > half + slack)])
        means, edges = self._means()[ends], _edges(ends - _SIDE, below.dtype)
        bold, safe = jnp.clip(0, *means), jnp.clip(0, *edges)
        return jnp.where(self.total_distance(bold) <= self.total_distance(0 * bold), bold, safe)

    def total_distance(self, point: Array) -> Array:
        """From `point`: exact unless that splits a bin, and then an upper bound."""
        offsets = self._means() - point
        scatter = self.weight * self.second - self.first**2
        varied = scatter > 64 * jnp.finfo(scatter.dtype).eps * self.first**2
        split = varied & (_bin(point) == _BINS)
        within = jnp.sqrt(jnp.where(split, scatter + (self.weight * offsets) ** 2, 1))
        distances = jnp.where(split, within, self.weight * offsets * jnp.sign(offsets))
        return distances.sum()

    def _means(self) -> Array:
        edges = _edges(jnp.asarray(_BINS), self.weight.dtype)
        return edges + self.first / jnp.where(self.weight > 0, self.weight, 1)


def histogram(z: Array, weight: Array) -> Histogram:
    # Each of the three sums would otherwise work out the bins and offsets again.
    bins = stored(_bin(z).astype(z.dtype)).astype(jnp.int32)
    offset, empty = stored(z - _edges(bins, z.dtype)), jnp.zeros(len(_BINS), z.dtype)
    terms = weight, weight * offset, weight * offset * offset
    return Histogram(
        *(empty.at[bins + _SIDE].add(term, mode="promise_in_bounds") for term in terms)
    )


def _bin(z: Array) -> Array:
    """Signed, and 0 for zero alone. A float's exponent and leading bit count half octaves."""
    bits = jax.lax.bitcast_convert_type(jnp.abs(z).astype(jnp.float32), jnp.int32)
    size = (bits >> 22) - 2 * (127 + _FINEST)
    return jnp.sign(z).astype(jnp.int32) * size.clip(1, _SIDE)


def _edges(bins: Array, dtype: Any) -> Array:
    """The edge of each bin that is nearer zero."""
    size = jnp.abs(bins).astype(jnp.int32)
    edge = jax.lax.bitcast_convert_type((size + 2 * (127 + _FINEST)) << 22, jnp.float32)
    return jnp.where(size > 1, jnp.sign(bins) * edge, 0).astype(dtype)
