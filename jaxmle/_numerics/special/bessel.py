"""The modified Bessel function that normalises the von Mises density."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics.special.rules import by_precision, elementwise


@elementwise
def log_i0e(x: Array) -> Array:
    """log I₀(x) − x, for x ≥ 0.

    This is the log of the mean of exp(−2x sin² θ) over a quarter turn. The midpoint rule
    converges geometrically on the arc where that is not negligible, and its derivatives in x
    are moments of sin² θ, which do not cancel as differences of Bessel functions do.
    """
    count, cutoff = by_precision(x, (12, 24.0), (24, 48.0))
    arc = jnp.arcsin(jnp.sqrt(jnp.minimum(1, cutoff / 2 / jax.lax.stop_gradient(jnp.abs(x)))))
    angles = arc[..., None] * ((np.arange(count) + 0.5) / count).astype(x.dtype)
    heights = jnp.exp(-2 * x[..., None] * jnp.sin(angles) ** 2)
    return jnp.log(heights.mean(-1) * (arc / (math.pi / 2)))
