import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm

R = np.random.default_rng
KEY = jax.random.key(0)


def test_failed_resamples_are_marked():
    x = np.array([1.0, 1.0, 1.0, 2.0])
    fits = jm.bootstrap(KEY, jm.fit(jm.Normal(), x), x, 2000)
    assert_array_equal(fits.num_observations, 4)
    assert_allclose(np.mean(fits.status == jm.Status.DEGENERATE), 0.75**4 + 0.25**4, atol=0.03)
    ones = 4 * (2 - fits.model.loc[fits.converged])
    expected = stats.binom.pmf([1, 2, 3], 4, 0.75)
    assert_allclose(np.bincount(np.rint(ones).astype(int))[1:] / 2000, expected, atol=0.03)
    with pytest.raises(ValueError, match="log-likelihood"):
        jm.bootstrap(KEY, jm.fit(jm.Normal(), x), x + 1, 2000)


def test_weights_are_frequencies_and_the_prior_is_kept(x64):
    x, weight = np.array([0, 1, np.nan, 1, 0]), np.array([3000, 500, 0, 1500, 5000])
    keywords = {"sample_weight": weight, "prior": {"probs": jm.Beta(1001.0, 1001.0)}}
    fit = jm.fit(jm.Bernoulli(), x, **keywords)
    fits = jm.bootstrap(KEY, fit, x, 2000, **keywords)
    assert_array_equal(fits.num_observations, 10_000)
    assert_allclose(fits.model.probs.mean(), 3000 / 12_000, rtol=1e-3)
    assert_allclose(fits.model.probs.std(), (10_000 * 0.2 * 0.8) ** 0.5 / 12_000, rtol=0.05)
    with pytest.raises(ValueError, match="stationary"):
        jm.bootstrap(KEY, fit, x, 2000, sample_weight=weight, prior={"probs": jm.Beta(2.0, 2.0)})


def test_parametric_draws_keep_each_rows_trials():
    trials, x, weight = np.array([1, 10, 100]), np.array([1, 1, 48]), np.array([1, 2, 3])
    fit = jm.fit(jm.Binomial(trials), x, sample_weight=weight)
    probs = jm.bootstrap(KEY, fit, x, 2000, kind="parametric", sample_weight=weight).model.probs
    p = weight @ x / (weight @ trials)
    assert_allclose([probs.mean(), probs.std()], [p, (p * (1 - p) / 321) ** 0.5], rtol=0.05)
    with pytest.raises(ValueError, match="whole numbers"):
        jm.bootstrap(KEY, fit, x, 10, kind="parametric", sample_weight=weight / 2)


def test_censored_rows_are_resampled_but_not_simulated():
    time = R(0).exponential(3, 60)
    x = jm.Censored(np.minimum(time, 4), np.where(time < 4, time, np.inf))
    fit = jm.fit(jm.Exponential(), x)
    rates = jm.bootstrap(KEY, fit, x, 500).model.rate
    assert_allclose(rates.std(), fit.model.rate / np.sum(time < 4) ** 0.5, rtol=0.15)
    with pytest.raises(ValueError, match="nonparametric"):
        jm.bootstrap(KEY, fit, x, 500, kind="parametric")


def test_labels_survive_where_the_canonical_order_does_not():
    rng = R(0)
    x = np.r_[rng.normal(0, 1, 200), rng.normal(0, 8, 200)]
    start = jm.Mixture(jm.Normal([0.0, 0.0], [8.0, 1.0]), weights=[0.5, 0.5])
    fit = jm.fit(jm.Mixture(jm.Normal(), 2), x, start=start)
    fits = jm.bootstrap(KEY, fit, x, 300)
    normals = fits.model.components
    assert fits.converged.all()
    assert 0.05 < np.mean(normals.loc[:, 0] < normals.loc[:, 1]) < 0.95
    assert np.all(normals.scale[:, 0] > 3 * normals.scale[:, 1])
    assert_allclose(normals.loc[:, 0].std(), 8 / 200**0.5, rtol=0.2)


def test_the_number_of_components():
    def fits(x):
        return jm.fit(jm.Poisson(), x), jm.fit(jm.Mixture(jm.Poisson(), 2), x)

    one, two = R(0).poisson(5, 60), R(0).poisson(np.repeat([2, 9], 30))
    alike = jm.bootstrap_likelihood_ratio_test(KEY, *fits(one), one, 39)
    apart = jm.bootstrap_likelihood_ratio_test(KEY, *fits(two), two, 39)
    assert alike.p_value > 0.1 and apart.p_value == pytest.approx(1 / 40)
    # Half of all Poisson samples are underdispersed, and gain nothing from a second component.
    assert 0.3 < np.mean(apart.resampled < 0.01) < 0.8
    with pytest.raises(ValueError, match="bootstrap_likelihood_ratio_test"):
        jm.likelihood_ratio_test(*fits(two))
