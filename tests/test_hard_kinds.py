"""The faults of `test_hard_cases.py`, in the other families, models and solvers that had them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxmle as jm

NOISE = default_rng(0).normal(size=(60, 2))
DUMMY = np.c_[NOISE[:, 0], np.arange(60) >= 50]
OUTCOMES = np.r_[default_rng(1).integers(0, 2, 50), np.ones(10)]
YEARS = np.arange(1990.0, 2020)
LOGISTIC = jm.Regression(jm.Bernoulli())


def test_the_log_likelihood_of_large_counts():
    rng, total, probs = default_rng(0), 5_000_000, np.array([0.1, 0.2, 0.7])
    x = rng.poisson(3e6, 200)
    expected = stats.poisson.logpmf(x, x.mean()).sum()
    assert_allclose(jm.fit(jm.Poisson(), x).log_likelihood, expected, atol=0.01)

    x = rng.multinomial(total, probs, 200)
    expected = stats.multinomial.logpmf(x, total, x.sum(0) / x.sum()).sum()
    assert_allclose(jm.fit(jm.Multinomial(total), x).log_likelihood, expected, atol=0.01)
    expected = stats.binom.logpmf(x[:, 0], total, x[:, 0].mean() / total).sum()
    assert_allclose(jm.fit(jm.Binomial(total), x[:, 0]).log_likelihood, expected, atol=0.01)


def test_separation_beside_a_year():
    rng = default_rng(0)
    for _ in range(200):
        covariates = np.c_[rng.normal(size=5), rng.choice(YEARS, 5, replace=False)]
        y = (covariates - covariates.mean(0)) @ rng.normal(0, [1, 0.1]) > 0
        assert not jm.fit(LOGISTIC, y, covariates=covariates, throw=False).converged


def test_one_count_among_zeros_beside_a_year():
    rng, model = default_rng(0), jm.Regression(jm.Poisson())
    for _ in range(200):
        covariates = np.c_[rng.normal(270, 1, 3), rng.choice(YEARS, 3, replace=False)]
        assert not jm.fit(model, [1, 0, 0], covariates=covariates, throw=False).converged


@pytest.mark.parametrize("solver", [jm.EM(), pytest.param(jm.Lagrangian(), marks=pytest.mark.slow)])
def test_separation_with_another_solver(solver):
    with pytest.raises(jm.FitError, match="separation in column 1"):
        jm.fit(LOGISTIC, OUTCOMES, covariates=DUMMY, solver=solver)
    assert jm.fit(LOGISTIC, OUTCOMES[::-1], covariates=DUMMY, solver=solver).converged


@pytest.mark.slow
def test_separation_among_too_many_columns_for_a_hessian():
    rng = default_rng(0)
    covariates = np.c_[np.arange(4000) < 20, rng.normal(size=(4000, 519))]
    y = (rng.random(4000) < 0.5) | (covariates[:, 0] == 1)
    with pytest.raises(jm.FitError, match="separation in column 0"):
        jm.fit(LOGISTIC, y, covariates=covariates)
    assert jm.fit(LOGISTIC, y[::-1], covariates=covariates).converged


def test_separation_in_a_mixture():
    model = jm.Mixture(jm.Regression(jm.Poisson()), 2)
    y = default_rng(0).poisson(np.tile([3, 30], 30))
    with pytest.raises(jm.FitError, match="separates"):
        jm.fit(model, y * (1 - DUMMY[:, 1]), covariates=DUMMY)
    assert jm.fit(model, y, covariates=DUMMY).converged


@pytest.mark.slow
def test_a_component_of_zeros_has_a_zero_mean():
    counts = default_rng(0).poisson(20, 30)
    model = jm.Mixture([jm.Poisson(), jm.NegativeBinomial()])
    fit = jm.fit(model, np.r_[0 * counts, counts])
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(sorted(c.mean for c in fit.model.components), [0, counts.mean()], rtol=1e-4)


def test_large_counts_on_a_year():
    rng, model = default_rng(0), jm.Regression(jm.Poisson())
    for _ in range(200):
        covariates = np.c_[rng.normal(size=30), YEARS]
        y = rng.poisson(3000 * np.exp(0.15 * (YEARS - 2005)))
        fit = jm.fit(model, y, covariates=covariates)
        assert_allclose(fit.model.coefficients, [0, 0.15], atol=0.01)


def test_a_tight_or_exact_response_to_a_year():
    model, means = jm.Regression(jm.Gamma()), 1 / (0.1 + 0.01 * (YEARS - 1990))
    with pytest.raises(jm.FitError, match="fit the response exactly"):
        jm.fit(model, means, covariates=YEARS)
    fit = jm.fit(model, default_rng(0).gamma(1e6, means / 1e6), covariates=YEARS)
    assert_allclose(fit.model.coefficients, [0.01], rtol=2e-3)


class Textbook(jm.Distribution):
    loc: jax.Array | None = jm.parameter(jm.domains.real)
    scale: jax.Array | None = jm.parameter(jm.domains.positive)

    def log_prob(self, x):
        return -((x - self.loc) ** 2) / (2 * self.scale**2) - jnp.log(self.scale)


def in_log_scale(params, x):
    return -(((x - params[0]) / jnp.exp(params[1])) ** 2) / 2 - params[1]


def test_units_in_a_users_family():
    for unit in (1e-12, 1e-8, 1e8, 1e12):
        model = jm.fit(Textbook(), x := (NOISE[:, 0] + 5) * unit).model
        assert_allclose([model.loc, model.scale], [x.mean(), x.std()], rtol=1e-4)


def test_units_far_from_a_users_start(dtype):
    for unit in 10.0 ** np.arange(-8, 9):
        for x in (NOISE[:, 0] * unit, (NOISE[:, 0] + 5) * unit, (NOISE[:, 0] + 500) * unit):
            params = jm.fit(jm.Likelihood(in_log_scale), x, start=np.zeros(2)).model.params
            assert_allclose(np.exp(params[1]), x.std(), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [jm.Lagrangian(), optax.lbfgs()], ids=["Lagrangian", "lbfgs"])
def test_a_start_a_million_deviations_away(solver):
    start = jm.MultivariateNormal([1e6, 1e6], np.eye(2))
    model = jm.fit(jm.MultivariateNormal(), NOISE, solver=solver, start=start).model
    assert_allclose(model.covariance, np.cov(NOISE.T, ddof=0), atol=1e-3)


def test_student_t_takes_the_higher_of_two_maxima():
    x = np.array([7.5606, 12.3564, 13.9098, 14.7727, 16.0703])
    fit = jm.fit(jm.StudentT(), x)
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(x, x.mean(), x.std()).sum(), atol=1e-4)

    x = NOISE[:, 0] + 300 * (np.arange(60) < 24)
    peak = optimize.minimize(
        lambda p: -stats.t.logpdf(x, np.exp(p[0]), p[1], np.exp(p[2])).sum(), [-1, 0, 0]
    )
    assert -peak.fun > stats.norm.logpdf(x, x.mean(), x.std()).sum()
    assert_allclose(jm.fit(jm.StudentT(), x).log_likelihood, -peak.fun, atol=1e-3)


def test_the_lower_end_of_a_heavy_tail_rests_on_a_row():
    x = np.array([0, 1.5, 6.6, 164, 279, 452, 453, 1285, 2813]) + 86_596
    with pytest.raises(jm.FitError, match="end of the support"):
        jm.fit(jm.GEV(), x)
