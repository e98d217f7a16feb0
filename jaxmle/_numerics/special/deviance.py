"""Half deviances: how far a log-density lies below its peak, without cancellation.

With the remainders in `stirling`, they give the saddle-point form of each density. All are
finite in their derivatives where they are infinite in value.
"""

import jax.numpy as jnp
from jax import Array

from jaxmle._numerics.special.logarithms import (
    ATANH_RADIUS,
    atanh_remainder,
    log_distant_ratio,
    log_ratio,
)
from jaxmle._numerics.special.rules import nonzero, with_partials


def _deviance(x: Array, mean: Array, difference: Array) -> Array:
    """x log(x / mean) − difference, given a more accurate difference than x − mean."""
    s = difference / nonzero(x + mean)
    series = difference * s * (1 + (1 + s) * s * atanh_remainder(s))
    direct = jnp.where(x == 0, 0, x * log_distant_ratio(x, mean)) - difference
    return jnp.where(jnp.abs(s) < ATANH_RADIUS, series, direct)


def _log_ratio(x: Array, y: Array) -> Array:
    return log_ratio(nonzero(x), nonzero(y))


@with_partials(lambda x, mean: -1 / nonzero(mean), lambda x, mean: x / nonzero(mean) ** 2)
def _shortfall(x: Array, mean: Array) -> Array:
    """1 − x / mean."""
    return jnp.where(mean == 0, 1, (mean - x) / mean)


@with_partials(_log_ratio, _shortfall)
def poisson_deviance(x: Array, mean: Array) -> Array:
    """x log(x / mean) + mean − x."""
    return _deviance(x, mean, x - mean)


@with_partials(
    lambda a, rate, x: log_ratio(a / rate, x),
    lambda a, rate, x: x - a / rate,
    lambda a, rate, x: rate - a / x,
)
def gamma_deviance(a: Array, rate: Array, x: Array) -> Array:
    """poisson_deviance(a, rate · x) for positive numbers, also where the product underflows."""
    return rate * poisson_deviance(a / rate, x)


@with_partials(
    lambda a, b, p, q: b / (a + b) / nonzero(a),
    lambda a, b, p, q: -1 / (a + b),
    lambda a, b, p, q: -1 / nonzero(p),
    lambda a, b, p, q: jnp.zeros_like(q),
)
def _log_share_ratio(a: Array, b: Array, p: Array, q: Array) -> Array:
    """log(a / ((a + b) p))."""
    mean = (a + b) * p
    excess = (a * q - b * p) / nonzero(mean)
    return jnp.where(jnp.abs(excess) < 0.5, jnp.log1p(excess), _log_ratio(a / nonzero(a + b), p))


@with_partials(
    _log_share_ratio,
    lambda a, b, p, q: _log_share_ratio(b, a, q, p),
    lambda a, b, p, q: -a / nonzero(p),
    lambda a, b, p, q: -b / nonzero(q),
)
def binomial_deviance(a: Array, b: Array, p: Array, q: Array) -> Array:
    """a log(a / np) + b log(b / nq), where n = a + b and q is 1 − p to full precision."""
    n, difference = a + b, a * q - b * p
    # Dividing through by n keeps np from underflowing.
    a, b, difference = a / nonzero(n), b / nonzero(n), difference / nonzero(n)
    return n * (_deviance(a, p, difference) + _deviance(b, q, -difference))


def _excess(x: Array, mean: Array, size: Array) -> Array:
    return (x - mean) / (mean + size)


def _growth(x: Array, mean: Array, size: Array) -> Array:
    """1 + _excess, which is 1 for an infinite size."""
    return (1 + x / size) / (1 + mean / size)


@with_partials(
    lambda x, mean, size: _excess(x, mean, size) / (x + size),
    lambda x, mean, size: -_excess(x, mean, size) / (mean + size),
    lambda x, mean, size: -(_excess(x, mean, size) ** 2) / (x + size),
)
def _slope_in_size(x: Array, mean: Array, size: Array) -> Array:
    return _deviance(jnp.ones_like(x), _growth(x, mean, size), -_excess(x, mean, size))


@with_partials(
    lambda x, mean, size: _log_ratio(x, mean * _growth(x, mean, size)),
    lambda x, mean, size: _shortfall(x, mean) / (1 + mean / size),
    _slope_in_size,
)
def negative_binomial_deviance(x: Array, mean: Array, size: Array) -> Array:
    """x log(x / mean) − (x + size) log((x + size) / (mean + size)), for 0 < size ≤ ∞."""
    growth, difference = _growth(x, mean, size), (x - mean) / (1 + mean / size)
    return _deviance(x, mean * growth, difference) + _deviance(size, size * growth, -difference)
