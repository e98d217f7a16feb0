"""Log tails of the gamma, beta and Student's t distributions.

Each is its density times an integral that one Gauss-Legendre rule handles for every shape.
Unlike a series or a continued fraction, that has a fixed cost, never underflows, and has
derivatives of any order in either mode. The smaller tail is integrated; the other is its
complement.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.special.deviance import binomial_deviance, gamma_deviance
from jaxmle._numerics.special.logarithms import log1mexp, log1p_over
from jaxmle._numerics.special.rules import Function, by_precision, elementwise, gauss_mean
from jaxmle._numerics.special.stirling import (
    log_beta_remainder,
    log_gamma_ratio,
    log_gamma_remainder,
)


def _integral(decay: Function, args: tuple[Array, ...], slope: Array, curvature: Array) -> Array:
    """∫ exp(−decay(u, *args)) du over u > 0, for a convex decay that starts from 0 as given."""
    count, cutoff = by_precision(slope, (20, 20.0), (40, 42.0))
    fixed, slope, curvature = jax.lax.stop_gradient((args, slope / 2, curvature / 2))

    def refine(_: int, end: Array) -> Array:
        # Newton's method for decay(end) = cutoff, on log-log axes where it is nearly straight.
        height, rise = jax.jvp(lambda u: decay(u, *fixed), (end,), (end,))
        return end * (cutoff / height) ** (height / rise)

    parabola = cutoff / (slope + jnp.hypot(slope, math.sqrt(cutoff) * jnp.sqrt(curvature)))
    end = jax.lax.fori_loop(0, 3, refine, jnp.log1p(parabola))
    return end * gauss_mean(lambda u: jnp.exp(-decay(u, *args)), end, count)


def _gamma_decay(u: Array, sign: Array, power: Array, y: Array) -> Array:
    return y * jnp.expm1(sign * u) - power * (sign * u)


def _beta_decay(u: Array, sign: Array, power: Array, total: Array, z: Array) -> Array:
    return total * jnp.log1p(z * jnp.expm1(sign * u)) - power * (sign * u)


def _student_decay(u: Array, power: Array, spread: Array, inverse: Array) -> Array:
    return power * log1p_over(spread * jnp.expm1(u), inverse) - u / 2


def _choose(is_wanted: Array, log_tail: Array) -> Array:
    """A tail where it is the wanted one, and its complement elsewhere."""
    return jnp.where(is_wanted, log_tail, log1mexp(jnp.where(is_wanted, -1, log_tail)))


def _gamma_tail(a: Array, rate: Array, x: Array) -> tuple[Array, Array]:
    """Whether the lower tail is the one integrated, and that tail's logarithm."""
    y = rate * x
    lower = y < a + 0.25
    # Substitute t = y exp(±u). One integration by parts, which raises a by 1, makes the lower
    # integrand fall quickly however small a is.
    sign, power = jnp.where(lower, -1, 1), jnp.where(lower, a + 1, a)
    integral = _integral(_gamma_decay, (sign, power, y), sign * (y - power), y)
    by_parts = jnp.log1p(y * integral) - jnp.log(a)
    density = -gamma_deviance(a, rate, x) - log_gamma_remainder(a)
    return lower, density + jnp.where(lower, by_parts, jnp.log(integral))


@elementwise
def log_gammainc(a: Array, rate: Array, x: Array) -> Array:
    """log P(a, rate · x), the regularised lower incomplete gamma function, for 0 < x < ∞."""
    return _choose(*_gamma_tail(a, rate, x))


@elementwise
def log_gammaincc(a: Array, rate: Array, x: Array) -> Array:
    """log Q(a, rate · x), the regularised upper incomplete gamma function, for 0 < x < ∞."""
    lower, log_tail = _gamma_tail(a, rate, x)
    return _choose(~lower, log_tail)


def _beta_tail(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    """Whether the lower tail is the one integrated, and that tail's logarithm."""
    y = 1 - x
    density = -binomial_deviance(a, b, x, y) - log_beta_remainder(a, b)
    lower = x * (b + 0.5) < y * (a + 0.5)
    a, b = jnp.where(lower, a, b), jnp.where(lower, b, a)
    x, y = jnp.where(lower, x, y), jnp.where(lower, y, x)
    # Substitute logit(t) = logit(x) − u, after one integration by parts as for the gamma.
    # Of the two ways to write the integrand, the one in the smaller of x and y does not cancel.
    sign, power, z = jnp.where(x < y, -1, 1), jnp.where(x < y, a + 1, b), jnp.where(x < y, x, y)
    total = a + b + 1
    integral = _integral(_beta_decay, (sign, power, total, z), (a + 1) * y - b * x, total * x * y)
    return lower, density + jnp.log1p((a + b) * x * integral) - jnp.log(a)


@elementwise
def log_betainc(a: Array, b: Array, x: Array) -> Array:
    """log Iₓ(a, b), the regularised incomplete beta function, for 0 < x < 1."""
    return _choose(*_beta_tail(a, b, x))


@elementwise
def log_betaincc(a: Array, b: Array, x: Array) -> Array:
    """log(1 − Iₓ(a, b)), for 0 < x < 1."""
    lower, log_tail = _beta_tail(a, b, x)
    return _choose(~lower, log_tail)


def _student_peak(df: Array) -> Array:
    return log_gamma_ratio(df / 2, 0.5) - math.log(2 * math.pi) / 2


def _student_fall(df: Array, t: Array) -> Array:
    """(df + 1) / 2 · log(1 + t² / df)."""
    # Beyond `far`, where t² nears overflow, the density is a power of t.
    far = jnp.finfo(t.dtype).max ** 0.4
    is_far = (jnp.abs(t) > far) & jnp.isfinite(df)
    beyond = jnp.where(is_far, df + 1, 0) * jnp.log(jnp.where(is_far, jnp.abs(t) / far, 1))
    return (1 + 1 / df) / 2 * log1p_over(jnp.where(is_far, far, t) ** 2, 1 / df) + beyond


@elementwise
def student_log_density(df: Array, t: Array) -> Array:
    """The log-density of Student's t, for 0 < df ≤ ∞."""
    return _student_peak(df) - _student_fall(df, t)


def _student_tail(df: Array, t: Array, sign: int) -> Array:
    """log P(sign · T > sign · t). Both signs share all their costly work."""
    inverse, peak = 1 / df, _student_peak(df)
    central = t * t * (1 + inverse) < 1
    inner, outer = jnp.where(central, t, 0), jnp.where(central, 1, jnp.abs(t))
    middle = inner * gauss_mean(
        lambda s: jnp.exp(peak - (1 + inverse) / 2 * log1p_over(s * s, inverse)),
        inner,
        by_precision(t, 7, 14),
    )
    # The beta tail at x = df / (df + t²), arranged to be smooth in 1 / df.
    power, spread = (1 + 3 * inverse) / 2, 1 / ((1 / outer) ** 2 + inverse)
    x, rate = (1 / outer) ** 2 * spread, power * spread
    integral = _integral(_student_decay, (power, spread, inverse), rate - 0.5, rate * x)
    by_parts = inverse + (1 + inverse) / 2 * x * integral
    tail = peak - _student_fall(df, outer) + jnp.log(outer * by_parts)
    return jnp.where(central, jnp.log(0.5 - sign * middle), _choose(sign * t > 0, tail))


@elementwise
def student_log_cdf(df: Array, t: Array) -> Array:
    """log P(T ≤ t) for Student's t, with 0 < df ≤ ∞ and t finite."""
    return _student_tail(df, t, -1)


@elementwise
def student_log_sf(df: Array, t: Array) -> Array:
    """log P(T > t) for Student's t, with 0 < df ≤ ∞ and t finite."""
    return _student_tail(df, t, 1)
