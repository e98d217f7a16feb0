"""The likelihood and the closed forms, against NumPy and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(300, 3)) @ RNG.normal(size=(3, 3)) + [5, -2, 100]
WEIGHTS = RNG.integers(0, 4, 300)


def close(actual, expected, dtype):
    assert_allclose(actual, expected, rtol=200 * np.finfo(dtype).eps)


def test_normal(dtype):
    x = POINTS[:, 2].astype(dtype)
    fit = jm.fit(jm.Normal(), x)
    log_likelihood = stats.norm(*stats.norm.fit(x.astype(float))).logpdf(x).sum()

    close([fit.model.loc, fit.model.scale], stats.norm.fit(x.astype(float)), dtype)
    close(fit.log_likelihood, log_likelihood, dtype)
    close(jm.nll(fit.model, x), -log_likelihood, dtype)
    close([fit.aic, fit.bic], np.array([4, 2 * np.log(300)]) - 2 * log_likelihood, dtype)
    assert (fit.status, fit.num_params, fit.num_observations) == (jm.Status.CONVERGED, 2, 300)
    assert fit.multipliers is None
    assert fit.template.loc is None


def test_a_given_parameter_is_held():
    x = POINTS[:, 0]
    fit = jm.fit(jm.Normal(loc=1.0), x)

    assert (fit.model.loc, fit.num_params) == (1, 1)
    close(fit.model.scale, np.sqrt(np.mean((x - 1) ** 2)), np.float32)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_multivariate_normal_with_weights(covariance_type, dtype):
    x = POINTS.astype(dtype)
    repeated = np.repeat(x, WEIGHTS, 0).astype(float)
    full = np.cov(repeated.T, bias=True)
    covariance, count = {
        "full": (full, 9),
        "diag": (np.diag(np.diag(full)), 6),
        "spherical": (np.trace(full) / 3 * np.eye(3), 4),
    }[covariance_type]
    x[WEIGHTS == 0] = np.nan
    fit = jm.fit(jm.MultivariateNormal(covariance_type=covariance_type), x, sample_weight=WEIGHTS)

    close(fit.model.loc, repeated.mean(0), dtype)
    close(fit.model.covariance, covariance, dtype)
    oracle = stats.multivariate_normal(repeated.mean(0), covariance)
    close(fit.log_likelihood, oracle.logpdf(repeated).sum(), dtype)
    assert (fit.num_params, fit.num_observations) == (count, WEIGHTS.sum())


def test_a_coin(dtype):
    coin = jm.fit(jm.Bernoulli(), [1, 0, 1, 1])
    assert (coin.model.probs, coin.status) == (0.75, jm.Status.CONVERGED)
    heads = jm.fit(jm.Bernoulli(), [True, True, True])
    assert (heads.model.probs, heads.log_likelihood, heads.status) == (1, 0, jm.Status.BOUNDARY)


def test_a_die_with_an_unseen_face(dtype):
    counts = np.array([1e9, 0, 1, 30, 5e8])
    fit = jm.fit(jm.Categorical(num_categories=5), np.arange(5), sample_weight=counts)

    close(fit.model.probs, counts / counts.sum(), dtype)
    assert (fit.status, fit.num_params) == (jm.Status.BOUNDARY, 4)


def test_trials_that_differ_by_row_stay_with_the_fitted_model():
    trials, successes = np.array([3, 10, 20, 7]), np.array([1, 2, 9, 0])
    fit = jm.fit(jm.Binomial(trials), successes)

    close(fit.model.probs, 0.3, np.float32)
    close(
        jm.log_likelihood(fit.model, successes),
        stats.binom(trials, 0.3).logpmf(successes).sum(),
        np.float32,
    )
    close(jm.standard_errors(fit, successes).probs, np.sqrt(0.21 / 40), np.float32)


def test_float32_sums_stay_accurate_over_many_sorted_blocks():
    x = np.sort(np.random.default_rng(1).normal(1e4, 3, 3_000_017)).astype(np.float32)
    fit = jm.fit(jm.Normal(), x)
    loc, scale = stats.norm.fit(x.astype(float))

    assert_allclose([fit.model.loc, fit.model.scale], [loc, scale], rtol=3e-7)
    assert_allclose(fit.log_likelihood, stats.norm(loc, scale).logpdf(x).sum(), rtol=1e-6)


def test_a_rare_value_that_the_start_did_not_see():
    x = np.zeros(1_000_003, np.float32)
    x[17] = 1e-6
    assert_allclose(jm.fit(jm.Normal(), x).model.scale, x.astype(float).std(), rtol=1e-6)


def test_float32_data_stay_float32_with_x64_on(x64):
    fit = jm.fit(jm.Normal(loc=np.float64(5)), POINTS[:, 0].astype(np.float32))
    assert fit.model.scale.dtype == fit.log_likelihood.dtype == np.float32


def test_gradients_of_a_likelihood_over_several_blocks(x64):
    x = np.random.default_rng(2).normal(size=10_001)
    z = (x - 0.5) / 2

    by_model = jax.grad(jm.nll)(jm.Normal(0.5, 2.0), x)
    assert_allclose([by_model.loc, by_model.scale], [-z.sum() / 2, (1 - z**2).sum() / 2])
    assert_allclose(jax.grad(jm.nll, 1)(jm.Normal(0.5, 2.0), x), z / 2)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (jm.Normal(3.0, 0.01), 2),
        (jm.Bernoulli(1.0), 1),
        (jm.Categorical([0.2, 0.0, 0.8]), 2),
        (jm.MultivariateNormal([1, 2], [[2, -1], [-1, 3]]), 5),
        (jm.MultivariateNormal([1, 2], 3 * np.eye(2), covariance_type="spherical"), 3),
        (jm.Mixture(jm.Normal([0, 1], 2), weights=[0.3, 0.7], shared="scale"), 4),
        (
            jm.GaussianMixture(
                2,
                "VEV",
                weights=[0.3, 0.7],
                loc=np.eye(2),
                covariance=[[[2, 1], [1, 2]], [[6, 0], [0, 2]]],
            ),
            10,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unconstrain(model, size):
    @jax.jit
    def round_trip(model):
        vector, rebuild = jm.unconstrain(model)
        return vector, rebuild(vector), rebuild(vector + 1.5)

    vector, same, moved = round_trip(model)
    assert vector.shape == (size,)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-5), same, model)
    for slot in moved._slots():
        assert slot.value is None or np.all(slot.domain.contains(np.asarray(slot.value, float)))
