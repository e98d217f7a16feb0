"""The log-gamma function less its leading terms, which cancel in every density."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics.special.logarithms import log1p_over, log_ratio
from jaxmle._numerics.special.rules import (
    by_precision,
    elementwise,
    gauss_mean,
    nonzero,
    polynomial,
)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _series(x: Array, order: int) -> Array:
    """A derivative of Stirling's series, Σ B₂ₖ / (2k (2k − 1) x²ᵏ⁻¹)."""
    terms = [
        (-1) ** order * bernoulli * math.factorial(2 * k + order) / math.factorial(2 * k + 2)
        for k, bernoulli in enumerate(_BERNOULLI[: by_precision(x, 5, 8)])
    ]
    inverse = 1 / x
    return inverse ** (order + 1) * polynomial(terms, inverse * inverse)


def _climb(x: Array, steps: int, order: int) -> Array:
    """A derivative of stirling_error(x) − stirling_error(x + steps), by Γ(x + 1) = x Γ(x)."""
    top = x + steps
    between = [x + k for k in range(1, steps)]
    if order == 0:
        ratio = top ** (steps - 1) / functools.reduce(jnp.multiply, between)
        return (x + 0.5) * log_ratio(top, x) - steps + jnp.log(ratio)
    # The error of the trapezoid rule for the integral of t^-order from x to top.
    rule = sum((1 / t**order for t in between), (1 / x**order + 1 / top**order) / 2)
    if order == 1:
        return log_ratio(top, x) - rule
    integral = (1 / x ** (order - 1) - 1 / top ** (order - 1)) / (order - 1)
    return (-1) ** order * math.factorial(order - 1) * (rule - integral)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _derivative(order: int, x: Array) -> Array:
    steps = by_precision(x, 3, 10)
    small = x < steps
    series = _series(jnp.where(small, x + steps, x), order)
    return series + jnp.where(small, _climb(x, steps, order), 0)


@_derivative.defjvp
def _next_derivative(
    order: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return _derivative(order, *primals), _derivative(order + 1, *primals) * tangents[0]


@elementwise
def stirling_error(x: Array) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π, for 0 < x ≤ ∞."""
    return _derivative(0, x)


@elementwise
def log_gamma_remainder(x: Array) -> Array:
    """log Γ(x) − x log x + x."""
    return stirling_error(x) + (math.log(2 * math.pi) - jnp.log(x)) / 2


@elementwise
def log_factorial_remainder(x: Array) -> Array:
    """log x! − x log x + x, which is 0 at x = 0."""
    positive = nonzero(x)
    return jnp.where(x == 0, 0, stirling_error(positive) + jnp.log(2 * math.pi * positive) / 2)


@elementwise
def log_minus_digamma(x: Array) -> Array:
    """log x − ψ(x)."""
    return 0.5 / x - _derivative(1, x)


@elementwise
def log_gamma_ratio(a: Array, b: Array) -> Array:
    """log(Γ(a + b) / (Γ(a) aᵇ)) for a moderate b. It falls to 0 at a = ∞."""
    leading = log1p_over(b, 1 / a) - b + (b - 0.5) * jnp.log1p(b / a)
    return stirling_error(a + b) - stirling_error(a) + leading


@elementwise
def log_beta_remainder(a: Array, b: Array) -> Array:
    """log B(a, b) − a log(a / (a + b)) − b log(b / (a + b))."""
    a, b = jnp.broadcast_arrays(a, b)
    errors = stirling_error(jnp.stack([a, b, a + b]))
    return errors[0] + errors[1] - errors[2] + jnp.log(2 * math.pi * (1 / a + 1 / b)) / 2


@elementwise
def log_factorial_bend(x: Array) -> Array:
    """(log Γ(1 + x) + γx) / x², for x > −1. It is π² / 12 at x = 0."""
    near = jnp.abs(x) < 0.5
    inner, outer = jnp.where(near, x, 0), jnp.where(near, 1, x)

    def taylor_remainder(share: Array) -> Array:
        y = 1 + share * inner
        return (1 - share) * (_derivative(2, y) + (1 + 0.5 / y) / y)

    direct = (jax.lax.lgamma(1 + outer) + np.euler_gamma * outer) / outer**2
    return jnp.where(near, gauss_mean(taylor_remainder, jnp.ones_like(x), 11), direct)
