"""Hold an elementwise function, with its first and second derivatives, against mpmath."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

DIGITS = 75
STEP = mp.mpf(10) ** -16


def grid(*axes):
    return list(itertools.product(*axes))


def rounded(points):
    """The points as float32 numbers, so that one exact answer serves both dtypes."""
    return tuple(map(tuple, np.array(points, np.float32).astype(float)))


@functools.cache
def exact(function, point, count):
    """The value, gradient and Hessian in the first `count` arguments, by central differences."""
    with mp.workdps(DIGITS):
        steps = [STEP * (abs(value) or 1) for value in point]

        @functools.cache
        def at(*moves):
            moved = [mp.mpf(value) for value in point]
            for index, sign in moves:
                moved[index] += sign * steps[index]
            return function(*moved)

        def bend(*indices):
            up, down = ([(index, sign) for index in indices] for sign in (1, -1))
            return at(*up) - 2 * at() + at(*down)

        def second(i, j):
            change = bend(i) if i == j else (bend(*sorted((i, j))) - bend(i) - bend(j)) / 2
            return mp.chop(change, (abs(at()) + 1) * mp.eps * 100) / steps[i] / steps[j]

        axes = range(count)
        gradient = [(at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in axes]
        hessian = [[second(i, j) for j in axes] for i in axes]
        return float(at()), np.array(gradient, float), np.array(hessian, float)


def computed(function, points, count, dtype):
    """The same at every point: a reverse-mode gradient, and forward mode over that."""

    def expand(point):
        def gradient(head):
            value, slope = jax.value_and_grad(lambda h: function(*h, *point[count:]))(head)
            return slope, (value, slope)

        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(point[:count])
        return value, slope, hessian

    results = jax.jit(jax.vmap(expand))(jnp.asarray(points, dtype))
    assert all(result.dtype == dtype for result in results)
    return [np.asarray(result, float) for result in results]


def errors(function, oracle, points, count, dtype, floor=0.0):
    """Relative errors of the value, gradient and Hessian, with one row for each point.

    A value below `floor` is measured against `floor`. A slope near its zero is measured against
    the change over one standard error, or over the argument's own size if that is less. A mixed
    derivative is measured against the two unmixed ones.
    """
    points = rounded(points)
    answers = zip(*(exact(oracle, point, count) for point in points), strict=True)
    value, slope, hessian = map(np.array, answers)
    bend = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
    sizes = np.abs(np.where(points, points, 1))[:, :count]
    scales = (
        np.maximum(np.abs(value), floor),
        np.abs(slope) + np.minimum(np.sqrt(bend), bend * sizes),
        np.abs(hessian) + np.sqrt(bend[:, None] * bend[:, :, None]),
    )
    least = np.finfo(dtype).tiny ** 0.8 if dtype is np.float32 else 1e-30
    pairs = zip(computed(function, points, count, dtype), (value, slope, hessian), strict=True)
    return np.column_stack(
        [
            (np.abs(actual - expected) / (scale + least)).reshape(len(points), -1).max(1)
            for (actual, expected), scale in zip(pairs, scales, strict=True)
        ]
    )


def assert_accurate(found, points, tolerance):
    worst = np.argmax(np.nan_to_num(found / tolerance, nan=np.inf).max(1))
    assert np.all(found <= tolerance), f"errors {found[worst]} at {points[worst]}"


def _continued_fraction(term):
    """1 / (1 + term(1) / (1 + term(2) / ...)), by Lentz's method."""
    value, upper, lower = mp.mpf(1), mp.inf, mp.mpf(1)
    for index in range(1, 10**6):
        numerator = term(index)
        upper, lower = 1 + numerator / upper, 1 / (1 + numerator * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 1000 * mp.eps:
            return value
    raise ArithmeticError("The continued fraction did not converge.")


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_betainc(a, b, x):
    """mpmath's own series does not converge for large shapes."""
    if x > (a + 1) / (a + b + 2):
        return mp.log1p(-mp.exp(log_betainc(b, a, 1 - x)))

    def term(index):
        m = index // 2
        top = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        return top * x / ((a + index - 1) * (a + index))

    front = a * mp.log(x) + b * mp.log1p(-x) - log_beta(a, b) - mp.log(a)
    return front + mp.log(_continued_fraction(term))


def log_gamma_tails(a, x):
    """(log P, log Q). mpmath's own series does not converge for large shapes."""
    front = a * mp.log(x) - x - mp.loggamma(a)
    if x < a + 10:
        fraction = _continued_fraction(
            lambda n: (-(a + n // 2) if n % 2 else n // 2) * x / ((a + n - 1) * (a + n))
        )
        lower = front + mp.log(fraction / a)
        return lower, mp.log1p(-mp.exp(lower))
    fraction = _continued_fraction(
        lambda n: n * (a - n) / ((x - a + 2 * n - 1) * (x - a + 2 * n + 1))
    )
    upper = front + mp.log(fraction / (x - a + 1))
    return mp.log1p(-mp.exp(upper)), upper


def student_log_sf(df, t):
    tail = log_betainc(df / 2, mp.mpf(0.5), df / (df + t * t)) - mp.log(2)
    return tail if t > 0 else mp.log1p(-mp.exp(tail))
