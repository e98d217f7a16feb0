"""Bisection over the floating-point numbers themselves, which needs no scale and no bracket."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def first_true(condition: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least finite float in (low, high] from which on `condition` holds, elementwise."""
    precision = jnp.finfo(low.dtype)
    integers = jnp.dtype(f"int{precision.bits}")

    def mirror(bits: Array) -> Array:
        """Between a float's bits and its rank, both ways: negative floats count backwards."""
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integers).max, bits)

    def value(rank: Array) -> Array:
        return lax.bitcast_convert_type(mirror(rank), low.dtype)

    def halve(_: int, ranks: tuple[Array, Array]) -> tuple[Array, Array]:
        below, above = ranks
        middle = (below | above) - ((below ^ above) >> 1)
        holds = condition(value(middle))
        return jnp.where(holds, below, middle), jnp.where(holds, middle, above)

    ends = (end.clip(precision.min, precision.max) for end in (low, high))
    ranks = tuple(mirror(lax.bitcast_convert_type(end, integers)) for end in ends)
    return value(lax.fori_loop(0, precision.bits, halve, ranks)[1])
