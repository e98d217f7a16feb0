"""Samplers that stay exact where those of `jax.random` round, underflow or are missing."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.domains import Shape
from jaxmle._numerics import special


def rejection(
    key: Array, propose: Callable[[Array, Array], tuple[Array, Array]], like: Array
) -> Array:
    """Draws shaped as `like`. `propose` maps two uniforms to a candidate and whether it fails."""

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, values, pending = state
        key, fresh = jax.random.split(key)
        candidates, rejected = propose(*open_uniform(fresh, (2, *like.shape), like.dtype))
        return key, jnp.where(pending, candidates, values), pending & rejected

    first = key, jnp.zeros(like.shape, like.dtype), jnp.ones(like.shape, bool)
    return jax.lax.while_loop(lambda state: state[2].any(), retry, first)[1]


def open_uniform(key: Array, shape: Shape, dtype: Any) -> Array:
    """Uniform draws that are never 0 or 1."""
    return jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2


def gumbel(key: Array, shape: Shape, dtype: Any) -> Array:
    """Standard Gumbel draws, all finite."""
    return -jnp.log(-jnp.log(open_uniform(key, shape, dtype)))


def positive(x: Array) -> Array:
    """Draws that underflowed or overflowed, put back in the support."""
    return x.clip(jnp.finfo(x.dtype).tiny, jnp.finfo(x.dtype).max)


def log_unit_gamma(key: Array, concentration: Array, shape: Shape, dtype: Any) -> Array:
    """Logs of gamma draws of mean 1, which are 0 for an infinite concentration."""
    infinite = jnp.isinf(concentration)
    finite = jnp.where(infinite, 1, concentration).astype(dtype)
    return jnp.where(infinite, 0, jax.random.loggamma(key, finite, shape, dtype) - jnp.log(finite))


def poisson(key: Array, rate: Array) -> Array:
    """One count, as a float, for each rate."""
    rate = jax.lax.stop_gradient(rate)
    return _counts(key, lambda x: special.poisson_log_mass(x, rate), rate, rate, jnp.floor(rate))


def binomial(key: Array, total: Array, probs: Array) -> Array:
    """One count of successes, as a float, for each entry of the broadcast arguments."""
    total, probs = jax.lax.stop_gradient((total, probs))
    rarer = jnp.minimum(probs, 1 - probs)
    mean, mode = total * rarer, jnp.floor((total + 1) * rarer)
    count = _counts(
        key, lambda x: special.binomial_log_mass(x, total, rarer), mean, mean * (1 - rarer), mode
    )
    return jnp.where(probs > 0.5, total - count, count)


def _counts(
    key: Array, log_mass: Callable[[Array], Array], mean: Array, variance: Array, mode: Array
) -> Array:
    """The ratio-of-uniforms method, under a hat that covers every Poisson and binomial."""
    width = 2 * jnp.sqrt(2 / math.e * (variance + 0.5)) + 3 - 2 * math.sqrt(3 / math.e)
    peak, whole = log_mass(mode), jnp.floor(mean)

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        x = whole + jnp.floor(mean - whole + 0.5 + width * (v - 0.5) / u)
        return x, (x < 0) | (2 * jnp.log(u) > log_mass(x) - peak)

    return rejection(key, propose, mean)
