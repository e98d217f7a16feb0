"""The densities of models that are made of families, with two derivatives, against mpmath."""

import accuracy
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from accuracy import grid
from families import log_choose, normal

import jaxmle as jm

PREDICTORS = [-60, -12, -0.5, 0.25, 3, 12, 60]


def driven(family, link=None):
    def log_prob(eta, x):
        model = jm.Regression(family, intercept=eta, coefficients=[0.0], link=link)
        return model.log_prob(x, covariates=jnp.zeros_like(eta))

    return log_prob


def binary(log_yes, log_no):
    return lambda eta, x: log_yes(eta) if x else log_no(eta)


def log_sigmoid(eta):
    return -mp.log1p(mp.exp(-eta))


def log_ndtr(eta):
    return mp.log(mp.ncdf(eta)) if eta < 0 else mp.log1p(-mp.ncdf(-eta))


def truncated(loc, scale, lower, upper, x):
    return normal(loc, scale, x) - mp.log(
        mp.ncdf(loc - lower, 0, scale) - mp.ncdf(loc - upper, 0, scale)
    )


CASES = {
    "logit": (
        driven(jm.Bernoulli()),
        binary(log_sigmoid, lambda eta: log_sigmoid(-eta)),
        grid(PREDICTORS, [0, 1]),
        1,
    ),
    "probit": (
        driven(jm.Bernoulli(), "probit"),
        binary(log_ndtr, lambda eta: log_ndtr(-eta)),
        grid([-1e3, -30, -3, 0.25, 3, 6], [1]),
        1,
    ),
    "cloglog": (
        driven(jm.Bernoulli(), "cloglog"),
        binary(lambda eta: mp.log(-mp.expm1(-mp.exp(eta))), lambda eta: -mp.exp(eta)),
        grid([-60, -12, -0.5, 0.25, 3], [0, 1]),
        1,
    ),
    "binomial logit": (
        driven(jm.Binomial(1e7)),
        lambda eta, x: (
            log_choose(10**7, x) + x * log_sigmoid(eta) + (10**7 - x) * log_sigmoid(-eta)
        ),
        [*grid(PREDICTORS, [0, 1e6, 1e7]), (-14, 12), (14, 1e7 - 12)],
        1,
    ),
    "poisson log": (
        driven(jm.Poisson()),
        lambda eta, x: x * eta - mp.exp(eta) - mp.loggamma(x + 1),
        [*grid([-200, -12, 0.25, 3], [0, 2, 1e7]), (16, 1e7)],
        1,
    ),
    "mixture": (
        lambda w, loc, x: jm.Mixture(jm.Normal([0, loc], 1), weights=[1 - w, w]).log_prob(x),
        lambda w, loc, x: mp.log((1 - w) * mp.npdf(x) + w * mp.npdf(x, loc)),
        grid([1e-7, 0.3, 0.999], [0.5, 4], [-30, -1, 2.5, 30]),
        2,
    ),
    "truncated": (
        lambda loc, scale, a, b, x: jm.Truncated(jm.Normal(loc, scale), a, b).log_prob(x),
        truncated,
        [(1, 2, a, b, a + 0.01) for a, b in [(-3, 0), (0, 2), (0, 1e3), (4, 6), (9, 1e3)]],
        2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_log_prob_and_two_derivatives_match_mpmath(name, dtype):
    function, oracle, points, count = CASES[name]
    found = accuracy.errors(function, oracle, points, count, dtype, floor=1)
    accuracy.assert_accurate(found, points, 2000 * np.finfo(dtype).eps)
