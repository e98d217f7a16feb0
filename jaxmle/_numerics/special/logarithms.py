"""Logarithms that neither cancel nor lose their derivatives at an edge."""

import math

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.scaling import divide
from jaxmle._numerics.special.rules import (
    by_precision,
    elementwise,
    nonzero,
    polynomial,
    with_partials,
)

ATANH_RADIUS = 0.25


def atanh_remainder(s: Array) -> Array:
    """(atanh(s) − s) / s³, for |s| < ATANH_RADIUS.

    log1p(x) is 2 atanh(s) at s = x / (2 + x), a series that converges far faster than its own.
    """
    return polynomial([1 / (2 * k + 3) for k in range(by_precision(s, 6, 14))], s * s)


@elementwise
def xlogy(x: Array, y: Array) -> Array:
    """x log(y), which is 0 at x = 0. Its derivatives are finite at y = 0."""
    return jnp.where((y == 0) & (x > 0), -jnp.inf, x * jnp.log(nonzero(y)))


@elementwise
def xlog1py(x: Array, y: Array) -> Array:
    """x log(1 + y), which is 0 at x = 0. Its derivatives are finite at y = −1."""
    return jnp.where((y == -1) & (x > 0), -jnp.inf, x * jnp.log1p(jnp.where(y == -1, 0, y)))


@with_partials(lambda x, y: divide(1.0, x), lambda x, y: divide(-1.0, y))
def log_ratio(x: Array, y: Array) -> Array:
    """log(x / y) for positive numbers, also where the ratio is near 1 or overflows."""
    larger, smaller, tiny = jnp.where(x > y, x, y), jnp.where(x > y, y, x), jnp.finfo(x.dtype).tiny
    overflows = larger * tiny > smaller
    excess = (jnp.where(overflows, larger * tiny, larger) - smaller) / smaller
    size = jnp.log1p(excess) - jnp.where(overflows, math.log(tiny), 0)
    return jnp.where(x > y, size, -size)


def log_distant_ratio(x: Array, y: Array) -> Array:
    """A cheaper `log_ratio`, for a ratio that is not near 1. It has no derivatives of its own."""
    tiny = jnp.finfo(x.dtype).tiny
    over, under = x * tiny > y, y * tiny > x
    ratio = jnp.where(over, x * tiny, x) / jnp.where(under, y * tiny, y)
    return jnp.log(ratio) + jnp.where(over, -math.log(tiny), jnp.where(under, math.log(tiny), 0))


def _log1p_over_slope(z: Array, xi: Array) -> Array:
    near = jnp.abs(xi * z) < ATANH_RADIUS * (2 + xi * z)
    z_near, z_far = jnp.where(near, z, 0), jnp.where(near, 0, z)
    u = xi * z_near
    s, half = u / (2 + u), z_near / (2 + u)
    series = -2 * half * half * (1 / (1 + s) + s * atanh_remainder(s))
    xi_far = jnp.where(near, 1, xi)
    direct = (1 - divide(1.0, 1 + xi_far * z_far) - jnp.log1p(xi_far * z_far)) / xi_far / xi_far
    return jnp.where(near, series, direct)


@with_partials(lambda z, xi: divide(1.0, 1 + xi * z), _log1p_over_slope)
def log1p_over(z: Array, xi: Array) -> Array:
    """log(1 + ξz) / ξ, which is z at ξ = 0 and smooth there."""
    negligible = (xi == 0) | (jnp.abs(xi * z) < jnp.finfo(z.dtype).eps)
    return jnp.where(negligible, z, jnp.log1p(xi * z) / xi)


def _expm1_over_slope(z: Array, xi: Array) -> Array:
    near = jnp.abs(xi * z) < 0.5
    terms = [(k + 1) / math.factorial(k + 2) for k in range(by_precision(z, 9, 16))]
    series = z * z * polynomial(terms, jnp.where(near, xi * z, 0))
    xi_far = jnp.where(near, 1, xi)
    u = jnp.where(near, 0, xi * z)
    return jnp.where(near, series, ((u - 1) * jnp.exp(u) + 1) / xi_far / xi_far)


@with_partials(lambda z, xi: jnp.exp(xi * z), _expm1_over_slope)
def expm1_over(z: Array, xi: Array) -> Array:
    """(exp(ξz) − 1) / ξ, the inverse of `log1p_over`."""
    negligible = (xi == 0) | (jnp.abs(xi * z) < jnp.finfo(z.dtype).eps)
    return jnp.where(negligible, z, jnp.expm1(xi * z) / xi)


@with_partials(lambda x: jnp.where(x == 0, 0, jnp.exp(x) / nonzero(jnp.expm1(x))))
def log1mexp(x: Array) -> Array:
    """log(1 − exp(x)) for x ≤ 0: one tail's log-probability from the other's."""
    return jnp.where(x > -math.log(2), jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


@elementwise
def log1mexp_exp(t: Array) -> Array:
    """log(1 − exp(−exp(t))), also where exp(t) underflows or overflows."""
    y = jnp.exp(jnp.minimum(t, 7))
    small = y < 0.1
    series = t - y / 2 + polynomial([0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800], y * y)
    return jnp.where(small, series, log1mexp(-jnp.where(small, 1, y)))


@elementwise
def log_sigmoid(z: Array) -> Array:
    """−log(1 + exp(−z)), with a second derivative that does not cancel in either tail."""
    return jnp.where(z < 0, z, 0) - jnp.log1p(jnp.exp(jnp.where(z < 0, z, -z)))


def _bounded_exp_slope(t: Array) -> Array:
    return jnp.exp(jnp.where(t < 0.75 * math.log(jnp.finfo(t.dtype).max), t, -jnp.inf))


@with_partials(_bounded_exp_slope)
def bounded_exp(t: Array) -> Array:
    """exp(t), with zero derivatives near overflow, which would make a mixture's gradient NaN."""
    return jnp.exp(t)
