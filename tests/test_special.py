from collections.abc import Callable
from typing import NamedTuple

import accuracy
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from accuracy import grid

from jaxmle._numerics import special

SIZES = [1e-3, 0.1, 0.9, 2.9, 3.1, 9.9, 10.1, 300, 1e5, 1e7]
SHAPES = [0.02, 0.5, 2.5, 40, 1e4]
SPREADS = [-30, -3, -0.4, 0.6, 3, 30]


def near(mean, deviation, upper=np.inf):
    """Points across both tails of a distribution on (0, upper)."""
    values = [mean + spread * deviation for spread in SPREADS] + [mean * 1e-6, mean * 50]
    return [value for value in values if 0 < value < upper]


def gamma_points(shapes):
    return [(a, 0.5, 2 * x) for a in shapes for x in near(a, a**0.5)]


def beta_points(shapes):
    return [
        (a, b, x)
        for a, b in shapes
        for x in near(a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b), 1 - 1e-7)
    ]


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


SLOPES = [-0.03, -1e-3, -1e-9, 1e-9, 1e-5, 0.02, 0.024, 0.3, 50]


class Case(NamedTuple):
    function: Callable
    oracle: Callable
    points: list
    tolerance: float = 16
    """For the value, gradient and Hessian, in units of the dtype's epsilon."""
    floor: float = 0
    """Values below this are held to an absolute error."""
    data: int = 0
    """How many trailing arguments are not differentiated."""


def either_tail(lower, upper):
    """Both tails in one program, chosen by a last argument."""
    return lambda *args: jnp.where(args[-1] == 0, lower(*args[:-1]), upper(*args[:-1]))


def with_tails(points):
    return [(*point, index % 2) for index, point in enumerate(points)]


CASES = {
    "stirling_error": Case(special.stirling_error, stirling_error, grid(SIZES), 500, floor=1),
    "log_minus_digamma": Case(
        special.log_minus_digamma, lambda x: mp.log(x) - mp.digamma(x), grid(SIZES), 64
    ),
    "log_gamma_ratio": Case(
        special.log_gamma_ratio,
        lambda a, b: mp.loggamma(a + b) - mp.loggamma(a) - b * mp.log(a),
        grid([*SIZES, 1e11], [0.5, 2.5, 20]),
        500,
        floor=1,
        data=1,
    ),
    "log_beta_remainder": Case(
        special.log_beta_remainder,
        lambda a, b: accuracy.log_beta(a, b) + a * mp.log1p(b / a) + b * mp.log1p(a / b),
        [(2, 2), (8, 8), (1e-3, 0.1), (1e7, 1e7), (300, 40)],
        64,
        floor=1,
    ),
    "log_i0e": Case(
        special.log_i0e,
        lambda x: mp.log(mp.besseli(0, x)) - x,
        grid([0, *SIZES, 12, 13, 24, 25]),
        64,
        floor=1,
    ),
    "log1p_over": Case(
        special.log1p_over, lambda z, xi: mp.log1p(xi * z) / xi, grid([1e-4, 1, 15, 30], SLOPES)
    ),
    "expm1_over": Case(
        special.expm1_over,
        lambda z, xi: mp.expm1(xi * z) / xi,
        grid([-1, 1e-4, 1, 20], SLOPES[:-1]),
    ),
    "log1mexp": Case(
        special.log1mexp,
        lambda x: mp.log1p(-mp.exp(x)),
        grid([-1e-12, -1e-3, -0.69, -0.7, -5, -50]),
    ),
    "log1mexp_exp": Case(
        special.log1mexp_exp,
        lambda t: mp.log(-mp.expm1(-mp.exp(t))),
        grid([-1000, -20, -2.31, -2.29, 0, 2, 200]),
    ),
    "log_sigmoid": Case(
        special.log_sigmoid, lambda z: -mp.log1p(mp.exp(-z)), grid([-1e4, -30, -1, 0, 2, 30])
    ),
    "log_ndtr": Case(
        special.log_ndtr,
        lambda z: mp.log(mp.ncdf(z)),
        grid([-1e6, -300, -8.1, -7.9, -4.1, -3.9, -1, 0, 2, 6]),
        4000,
    ),
    "log_gammainc": Case(
        either_tail(special.log_gammainc, special.log_gammaincc),
        lambda a, rate, x, side: accuracy.log_gamma_tails(a, rate * x)[int(side)],
        with_tails([*gamma_points(SHAPES), (1e7, 1, 1e7 - 2e4), (1e7, 1, 1e7 + 1e4)]),
        4000,
        data=2,
    ),
    "log_betainc": Case(
        either_tail(special.log_betainc, special.log_betaincc),
        lambda a, b, x, side: accuracy.log_betainc(*((b, a, 1 - x) if side else (a, b, x))),
        with_tails(beta_points([(0.02, 2.5), (0.5, 0.5), (40, 0.5), (300, 40), (2.5, 1e7)])),
        20000,
        data=2,
    ),
    "student_log_sf": Case(
        special.student_log_sf,
        accuracy.student_log_sf,
        grid([0.05, 1, 4, 300, 1e7, 1e10], [-5, -0.5, 1e-3, 0.2, 0.99, 1.01, 3, 40, 1e17]),
        10000,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives_match_mpmath(name, dtype):
    function, oracle, points, tolerance, floor, data = CASES[name]
    found = accuracy.errors(function, oracle, points, len(points[0]) - data, dtype, floor)
    accuracy.assert_accurate(found, points, tolerance * np.finfo(dtype).eps)


@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_third_derivative_in_either_mode(mode, x64):
    third = jax.jit(mode(mode(mode(lambda a: special.log_gammaincc(a, 1, 4)))))(2.5)
    with mp.workdps(30):
        expected = mp.diff(lambda a: mp.log(mp.gammainc(a, 4, regularized=True)), 2.5, 3)
    np.testing.assert_allclose(third, float(expected), rtol=1e-10)


def test_log_ratio_near_one_and_beyond_overflow():
    x, y = np.float32([[1.00001, 1e30, 1e-30], [0.99999, 1e-30, 1e30]])
    np.testing.assert_allclose(special.log_ratio(x, y), np.log(x / y.astype(float)), rtol=5e-7)


@pytest.mark.parametrize(("function", "edge"), [(special.xlogy, 0.0), (special.xlog1py, -1.0)])
def test_products_with_logarithms_at_their_edge(function, edge):
    values, slopes = jax.vmap(jax.value_and_grad(function, 1), (0, None))(jnp.array([0.0, 2]), edge)
    np.testing.assert_array_equal(values, [0, -np.inf])
    np.testing.assert_array_equal(slopes, 0)
