"""Log-densities in saddle-point form, which float32 holds at any count or concentration."""

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.special import deviance, stirling
from jaxmle._numerics.special.rules import elementwise


@elementwise
def poisson_log_mass(x: Array, rate: Array) -> Array:
    return -deviance.poisson_deviance(x, rate) - stirling.log_factorial_remainder(x)


@elementwise
def binomial_log_mass(x: Array, total: Array, probs: Array) -> Array:
    failures = jnp.maximum(total - x, 0)
    remainder = stirling.log_factorial_remainder
    peak = remainder(total) - remainder(x) - remainder(failures)
    log_mass = peak - deviance.binomial_deviance(x, failures, probs, 1 - probs)
    return jnp.where(x > total, -jnp.inf, log_mass)


@elementwise
def negative_binomial_log_mass(x: Array, mean: Array, size: Array) -> Array:
    """For 0 < size ≤ ∞."""
    errors = jnp.where(x == 0, 0, stirling.stirling_error(x + size) - stirling.stirling_error(size))
    peak = errors - jnp.log1p(x / size) / 2 - stirling.log_factorial_remainder(x)
    return peak - deviance.negative_binomial_deviance(x, mean, size)


@elementwise
def gamma_log_density(a: Array, rate: Array, x: Array) -> Array:
    return -deviance.gamma_deviance(a, rate, x) - stirling.log_gamma_remainder(a) - jnp.log(x)


@elementwise
def beta_log_density(a: Array, b: Array, x: Array) -> Array:
    peak = -stirling.log_beta_remainder(a, b) - jnp.log(x * (1 - x))
    return peak - deviance.binomial_deviance(a, b, x, 1 - x)
