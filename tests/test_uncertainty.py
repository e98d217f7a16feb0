import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import jaxmle as jm

R = np.random.default_rng
Z = stats.norm.ppf(0.975)
ROLLS = np.repeat([0, 1, 3], [30, 20, 50])


def gamma_covariance(model, count):
    a, b = float(model.concentration), float(model.rate)
    return np.linalg.inv([[special.polygamma(1, a), -1 / b], [-1 / b, a / b**2]]) / count


def roots(deviance, low, estimate, high):
    sides = (low, estimate), (estimate, high)
    return [optimize.brentq(lambda t: deviance(t) - Z**2, *side, xtol=1e-14) for side in sides]


def first_two_equal(model):
    return model.probs[0] - model.probs[1]


@pytest.mark.parametrize("unit", [1e-5, 1, 1e6])
def test_errors_follow_the_units(dtype, unit):
    x = R(17).gamma(2, unit, 100)
    errors = jm.standard_errors(jm.fit(jm.Gamma(), x), x)
    assert errors.rate.dtype == dtype
    assert_allclose([errors.concentration, errors.rate * unit], [0.253625, 0.135001], rtol=2e-5)


@pytest.mark.parametrize("concentration", [0.2, 2, 1e4])
def test_covariance_with_frequency_weights(dtype, concentration):
    x, weight = R(1).gamma(concentration, 3, 100), R(2).integers(0, 4, 100)
    fit = jm.fit(jm.Gamma(), x, sample_weight=weight)
    covariance = jm.parameter_covariance(fit, x, sample_weight=weight)
    assert covariance.names == ("concentration", "rate")
    assert_allclose(covariance, gamma_covariance(fit.model, weight.sum()), rtol=5e-3)


def test_other_arguments_than_the_fit_had_are_refused():
    x, weight = R(1).gamma(2, 3, 100), R(2).integers(0, 4, 100)
    fit = jm.fit(jm.Gamma(), x, sample_weight=weight)
    for function in (jm.standard_errors, jm.parameter_covariance, jm.confidence_intervals):
        with pytest.raises(ValueError, match="sample_weight"):
            function(fit, x)
    with pytest.raises(ValueError, match="log-likelihood"):
        jm.summary(fit, x + 0.1, sample_weight=weight)
    with pytest.raises(ValueError, match="no maximum"):
        jm.standard_errors(jm.fit(jm.Gamma(), np.ones(100), throw=False), np.ones(100))
    with pytest.raises(TypeError, match="Pass the Fit"):
        jm.standard_errors(fit.model, x)
    for keyword in ({"kind": "robust"}, {"level": 95}, {"method": "exact"}):
        with pytest.raises(ValueError, match=f"{next(iter(keyword))} must be"):
            jm.confidence_intervals(fit, x, **keyword)


def test_a_refusal_spoils_only_its_own_lane():
    x = R(0).normal(1, 2, (3, 50))

    def errors(fitted, given):
        return jm.standard_errors(jm.fit(jm.Normal(loc=1.0), fitted), given)

    found = jax.jit(jax.vmap(errors))(x, x[[0, 0, 2]])
    expected = np.sqrt(np.mean((x - 1) ** 2, 1) / 100)
    assert_allclose(found.scale, expected * [1, np.nan, 1], rtol=1e-5)
    assert_allclose(found.loc, 0)


def test_wald_intervals_stay_inside_the_domain():
    x = np.r_[R(3).gamma(2, 3, 4), np.ones(96)]
    weight = np.arange(100) < 4
    fit = jm.fit(jm.Gamma(), x, sample_weight=weight)
    lower, upper = jm.confidence_intervals(fit, x, level=0.99, sample_weight=weight)
    reach = stats.norm.ppf(0.995) * gamma_covariance(fit.model, 4)[1, 1] ** 0.5 / fit.model.rate
    assert reach > 1
    assert_allclose([lower.rate, upper.rate], fit.model.rate * np.exp([-reach, reach]), rtol=1e-4)


@pytest.mark.parametrize(("size", "unit", "repeats"), [(4, 1e-5, 1), (100, 1e6, 1), (100, 1, 1e4)])
def test_profile_intervals(size, unit, repeats):
    x, weight = R(4).gamma(2, unit, 100), repeats * (np.arange(100) < size)
    fit = jm.fit(jm.Gamma(), x, sample_weight=weight)
    lower, upper = jm.confidence_intervals(fit, x, method="profile", sample_weight=weight)

    def profile(a):
        return weight @ stats.gamma.logpdf(x, a, scale=x[:size].mean() / a)

    best = stats.gamma.fit(x[:size], floc=0)[0]
    expected = roots(lambda a: 2 * (profile(best) - profile(a)), 1e-3, best, 1e3)
    found = np.array([lower.concentration, upper.concentration])
    assert_allclose(found - best, np.array(expected) - best, rtol=5e-3)


def test_an_estimate_on_the_boundary(x64):
    fit = jm.fit(jm.Categorical(num_categories=4), ROLLS)
    p = np.array([0.3, 0.2, np.nan, 0.5])
    assert_allclose(jm.standard_errors(fit, ROLLS).probs, np.sqrt(p * (1 - p) / 100))
    lower, upper = jm.confidence_intervals(fit, ROLLS, method="profile")
    assert_allclose([lower.probs[2], upper.probs[2]], [0, -np.expm1(-(Z**2) / 200)], rtol=1e-5)
    log_mass = stats.binom(100, 0.3).logpmf(30)
    expected = roots(lambda q: 2 * (log_mass - stats.binom.logpmf(30, 100, q)), 0.1, 0.3, 0.6)
    assert_allclose([lower.probs[0], upper.probs[0]], expected, rtol=1e-6)


def test_constraints():
    fit = jm.fit(jm.Categorical(num_categories=4), ROLLS, constraints=first_two_equal)
    errors = jm.standard_errors(fit, ROLLS, constraints=first_two_equal)
    assert_allclose(errors.probs, [0.025, 0.025, np.nan, 0.05], rtol=1e-4)
    with pytest.raises(ValueError, match="constraints="):
        jm.standard_errors(fit, ROLLS)


def test_a_prior_adds_its_curvature():
    x, prior = np.repeat([1, 0], [7, 13]), {"probs": jm.Beta(3.0, 2.0)}
    fit = jm.fit(jm.Bernoulli(), x, prior=prior)
    p = 9 / 23
    assert_allclose(jm.standard_errors(fit, x, prior=prior).probs, (p * (1 - p) / 23) ** 0.5, 1e-5)
    with pytest.raises(ValueError, match="stationary"):
        jm.standard_errors(fit, x, prior={"probs": jm.Beta(2.0, 2.0)})
    with pytest.raises(ValueError, match="same prior="):
        jm.standard_errors(fit, x)
    with pytest.raises(ValueError, match="prior"):
        jm.likelihood_ratio_test(fit, fit)


def test_sandwich_errors_of_a_regression_on_years():
    rng = R(5)
    table = pd.DataFrame(
        {"year": rng.uniform(2000, 2020, 200), "<b>dose": rng.normal(0, 1e-4, 200)}
    )
    y = rng.negative_binomial(2, 2 / (2 + np.exp(0.1 * (table.year - 2000))))
    expected = sm.GLM(y, sm.add_constant(table), sm.families.Poisson()).fit(cov_type="HC0").bse
    fit = jm.fit(jm.Regression(jm.Poisson()), y, covariates=table)
    summary = jm.summary(fit, y, kind="sandwich", covariates=table)
    assert_allclose([row.error for row in summary.rows], expected, rtol=2e-3)
    assert "coefficients[year]" in str(summary) and f"AIC {fit.aic:.3f}" in str(summary)
    assert "&lt;b&gt;dose" in summary._repr_html_() and "<b>" not in summary._repr_html_()


def test_a_mixture_with_a_shared_scale_and_a_split_one():
    rng = R(0)
    x = np.r_[rng.normal(0, 1, 200), rng.normal(3, 1, 100)]
    model = jm.Mixture(jm.Normal(), 2, shared="scale")
    fit = jm.fit(model, x, start=jm.Mixture(jm.Normal([0.0, 3.0], 1.0), weights=[0.5, 0.5]))

    def nll(p):
        return -np.log(stats.norm.pdf(x[:, None], p[:2], p[2]) @ [p[3], 1 - p[3]]).sum()

    normals = fit.model.components
    point = np.r_[normals.loc, normals.scale[0], fit.model.weights[0]].astype(float)
    covariance = jm.parameter_covariance(fit, x)
    assert covariance.names[1:4] == ("components.loc[1]", "components.scale[0]", "weights[0]")
    assert_allclose(covariance.matrix[:4, :4], np.linalg.inv(approx_hess(point, nll)), atol=2e-5)

    split = jm.fit(model, x, start=jm.Mixture(jm.Normal([1.0, 1.0], 1.0), weights=[0.3, 0.7]))
    with pytest.raises(ValueError, match="singular"):
        jm.standard_errors(split, x)


def test_all_but_equal_components_are_singular():
    for seed in range(40):
        # Underdispersed, and without zeros that a component could take.
        x = 2 + R(seed).binomial(6, 0.5, 60)
        with pytest.raises(ValueError, match="singular"):
            jm.standard_errors(jm.fit(jm.Mixture(jm.Poisson(), 2), x), x)


def test_a_curved_ridge_is_singular():
    def log_prob(params, row):
        return -((row - params["a"] * params["b"]) ** 2) / 2

    for seed in range(5):
        x = R(seed).normal(3, 1, 50)
        fit = jm.fit(jm.Likelihood(log_prob), x, start={"a": 1.0, "b": 2.0}, throw=False)
        summary = jm.summary(fit, x)
        assert [row.name for row in summary.rows] == ["params['a']", "params['b']"]
        assert np.isnan([row.error for row in summary.rows]).all() and "singular" in str(summary)


def test_laplace_is_refused():
    x = R(0).laplace(0, 1, 50)
    with pytest.raises(ValueError, match="bootstrap"):
        jm.standard_errors(jm.fit(jm.Laplace(), x), x)


def test_likelihood_ratio_test():
    x = R(17).gamma(1.3, 1, 100)
    null, alternative = jm.fit(jm.Exponential(), x), jm.fit(jm.Gamma(), x)
    gain = stats.gamma.logpdf(x, *stats.gamma.fit(x, floc=0)) - stats.expon.logpdf(x, 0, x.mean())
    expected = 2 * gain.sum(), 1, stats.chi2.sf(2 * gain.sum(), 1)
    assert_allclose(jm.likelihood_ratio_test(null, alternative), expected, rtol=1e-3)
    assert jnp.isnan(jax.jit(jm.likelihood_ratio_test)(alternative, null).p_value)
    with pytest.raises(ValueError, match="more free parameters"):
        jm.likelihood_ratio_test(alternative, null)
    with pytest.raises(ValueError, match="same data"):
        jm.likelihood_ratio_test(null, jm.fit(jm.Gamma(), x[1:]))
