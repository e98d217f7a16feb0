"""The first two moments, which the normal families and their relatives are estimated from."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._numerics.fence import fence


class Moments(NamedTuple):
    """Weighted sums of the deviations from an anchor's `loc`."""

    weight: Array
    first: Array
    second: Array
    divisor: Array
    """What divides the scatter: the weight, unless a prior adds to the two differently."""


def centre_and_spread(rows: Rows, values: Array, loc: Array | None) -> tuple[Array, Array]:
    """The mean of `values`, or `loc` if that is held, and a positive deviation from it."""
    centre = rows.mean(values) if loc is None else loc
    deviation = values - centre
    # Scaled before it is squared, so that no scale overflows.
    largest = jnp.max(fence(jnp.abs(values - values[0])), 0) + jnp.abs(centre - values[0])
    spread = largest * jnp.sqrt(rows.sum((deviation / largest) ** 2) / rows.weight.sum())
    return centre, jnp.where(spread > 0, spread, jnp.where(centre == 0, 1, jnp.abs(centre)))
