"""The normal distribution's log tail."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.special.rules import by_precision, with_partials

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


def _is_far(z: Array) -> Array:
    return z < by_precision(z, -4, -8)


def _far_excess(z: Array) -> Array:
    """φ(z) / Φ(z) + z in the far lower tail, by Laplace's continued fraction."""
    t = jnp.where(_is_far(z), -z, 10)
    fraction = t
    for k in range(by_precision(z, 10, 16), 1, -1):
        fraction = t + k / fraction
    return 1 / fraction


def _hazard_slope(z: Array) -> Array:
    hazard = _hazard(z)
    return -hazard * jnp.where(_is_far(z), _far_excess(z), z + hazard)


@with_partials(_hazard_slope)
def _hazard(z: Array) -> Array:
    """φ(z) / Φ(z)."""
    near = 2 * jnp.exp(-z * z / 2 - _LOG_SQRT_TWO_PI) / jax.lax.erfc(-z / math.sqrt(2))
    return jnp.where(_is_far(z), _far_excess(z) - z, near)


@with_partials(_hazard)
def log_ndtr(z: Array) -> Array:
    """log Φ(z), with derivatives that stay accurate far into both tails."""
    tail = jax.lax.erfc(jnp.abs(z) / math.sqrt(2)) / 2
    far = -z * z / 2 - _LOG_SQRT_TWO_PI - jnp.log(_far_excess(z) - z)
    return jnp.where(_is_far(z), far, jnp.where(z < 0, jnp.log(tail), jnp.log1p(-tail)))
