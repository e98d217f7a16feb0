"""The one-dimensional equations that stand between statistics and an estimate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def newton_root(function: Callable[[Array], Array], guess: Array, steps: int) -> Array:
    """The root of a nearly straight function. A fixed number of steps can be differentiated."""

    def improve(_: int, x: Array) -> Array:
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        return x - value / slope

    return jax.lax.fori_loop(0, steps, improve, guess)
