"""Inputs that other libraries get silently wrong, at default settings in both dtypes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import stats

import jaxmle as jm


def two_groups(seed, sizes, gap):
    rng = default_rng(seed)
    return np.r_[rng.normal(0, 1, sizes[0]), rng.normal(gap, 1, sizes[1])]


B = two_groups(0, (200, 100), 6)
TWO = jm.Mixture(jm.Normal(), 2)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e4, 1), (0, 1e-4), (0, 1e8), (0, 1e-8)])
def test_offset_and_units(offset, unit, dtype):
    fit = jm.fit(TWO, B * unit + offset)
    normals = fit.model.components

    assert_allclose(fit.model.weights, [0.669718, 0.330282], atol=1e-5)
    assert_allclose((normals.loc - offset) / unit, [0.028849, 5.888498], atol=1e-3)
    assert_allclose(normals.scale / unit, [0.979721, 1.086126], atol=1e-4)
    assert_allclose(fit.log_likelihood + 300 * np.log(unit), -618.51271, atol=0.01)


def test_weights(dtype):
    fit = jm.fit(TWO, B, sample_weight=default_rng(5).integers(0, 4, 300))
    assert_allclose(fit.model.components.loc, [0.040204, 5.833713], atol=1e-4)
    assert_allclose(fit.log_likelihood, -884.45034, atol=1e-3)


def test_slow_em(dtype):
    fit = jm.fit(TWO, two_groups(3, (800, 200), 2.5))
    assert_allclose(fit.model.weights[1], 0.144015, atol=1e-4)
    assert_allclose(fit.model.components.loc[1], 2.917993, atol=1e-3)
    assert_allclose(fit.log_likelihood, -1734.22027, atol=1e-3)


def test_parallel_stripes(dtype):
    rng = default_rng(21)
    stripes = [np.c_[rng.normal(0, 10, 100), rng.normal(3 * k, 0.3, 100)] for k in range(3)]
    x = np.concatenate(stripes) @ np.array([[1, 1], [-1, 1]]) / 2**0.5
    best = jm.select([jm.GaussianMixture(k) for k in range(1, 10)], x).best
    assert_allclose([best.log_likelihood, best.bic], [-1468.047, 3033.06], atol=0.01)


def test_ties(dtype):
    x = np.round(default_rng(3).normal(0, 1.5, 300))
    best = jm.select([jm.Mixture(jm.Normal(), k) for k in range(1, 10)], x).best
    assert best.model.num_components == 1


def test_outlier(dtype):
    with pytest.raises(jm.FitError, match=r"spurious.*fewer components or StudentT.*prior"):
        jm.fit(TWO, np.r_[default_rng(4).normal(0, 1, 100), 50.0])


@pytest.mark.parametrize("model", [jm.MultivariateNormal(), jm.GaussianMixture(2)], ids=repr)
def test_collinear(model, dtype):
    z = default_rng(6).normal(0, 1, (200, 2)) * 1e3
    with pytest.raises(jm.FitError, match=r"rank 2 of 3.*NormalInverseWishart"):
        jm.fit(model, np.c_[z, z.sum(1)])


def test_nan(dtype):
    with pytest.raises(ValueError, match=r"row 0.*missing="):
        jm.fit(TWO, np.r_[np.nan, B])


def test_zero_rate(dtype):
    fit = jm.fit(
        jm.Mixture(jm.Poisson(), 2), np.r_[np.zeros(100), default_rng(25).poisson(20, 100)]
    )
    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(
        [*fit.model.components.rate, fit.log_likelihood], [0, 19.98, -427.7578], rtol=1e-6
    )


def test_large_scale(dtype):
    fit = jm.fit(jm.GEV(), default_rng(7).gumbel(5e4, 1e4, 60))
    found = [fit.model.loc, fit.model.scale, fit.log_likelihood]
    assert_allclose(found, [50185.37, 10594.99, -652.09264], rtol=2e-6)
    assert_allclose(fit.model.concentration, 0.041931, atol=1e-5)


def test_an_outlier_that_the_start_did_not_sample():
    x = default_rng(0).gumbel(0, 1, 300_001)
    x[12_345] = -200
    model = jm.fit(jm.Gumbel(), x).model
    assert_allclose([model.loc, model.scale], stats.gumbel_r.fit(x), rtol=1e-3)


@pytest.mark.parametrize("family", [jm.Normal, jm.Gamma, jm.Weibull])
def test_constant(family, dtype):
    with pytest.raises(jm.FitError, match="no spread"):
        jm.fit(family(), np.full(20, 3.3))


@pytest.mark.parametrize("family", [jm.Gamma, jm.Weibull])
def test_support(family, dtype):
    with pytest.raises(ValueError, match="-5 in row 0"):
        jm.fit(family(), np.r_[-5, default_rng(11).gamma(2, 1, 19)])


def test_small_size_and_maximum_at_infinity(dtype):
    fit = jm.fit(jm.NegativeBinomial(), default_rng(14).negative_binomial(0.4, 0.1, 500))
    found = [fit.model.mean, fit.model.concentration, fit.log_likelihood]
    assert_allclose(found, [3.76, 0.388824, -1151.40457], rtol=1e-5)

    fit = jm.fit(jm.NegativeBinomial(), default_rng(15).binomial(10, 0.5, 200))
    assert (fit.status, fit.model.concentration) == (jm.Status.BOUNDARY, np.inf)
    assert_allclose([fit.model.mean, fit.log_likelihood], [5.155, -389.50714], rtol=1e-5)


def test_separation(dtype):
    y = np.r_[default_rng(16).integers(0, 2, 40), np.ones(10)]
    with pytest.raises(jm.FitError, match=r"[cC]olumn 0"):
        jm.fit(jm.Regression(jm.Bernoulli()), y, covariates=np.arange(50) >= 40)


def test_errors_and_units(dtype):
    for unit in (1e-5, 1, 1e6):
        x = default_rng(17).gamma(2, unit, 100)
        fit = jm.fit(jm.Gamma(), x)
        errors = jm.standard_errors(fit, x)
        found = [
            fit.model.concentration,
            errors.concentration,
            fit.model.rate * unit,
            errors.rate * unit,
        ]
        assert_allclose(found, [1.935189, 0.253625, 0.903140, 0.135001], rtol=1e-4)


def test_lbfgs_does_not_run_on(dtype):
    x = default_rng(0).gamma(2, 3, (2000, 15))
    fits = jax.jit(jax.vmap(lambda x: jm.fit(jm.Gamma(), x, solver=optax.lbfgs())))(x)

    assert fits.converged.all()
    assert_allclose(fits.model.concentration, [stats.gamma.fit(r, floc=0)[0] for r in x], rtol=1e-3)


def test_gradient_at_a_zero_weight(dtype):
    def log_prob(weights):
        return jm.Mixture(jm.Normal([-2, 0, 3], 1), weights=weights).log_prob(-1.5)

    gradient = jax.grad(log_prob)(jnp.array([0, 0.25, 0.75]))
    assert_allclose(gradient, [10.869103, 3.998520, 0.000493], rtol=1e-6, atol=1e-6)


def test_gradient_with_mixed_supports(dtype):
    x = np.r_[default_rng(26).normal(0, 1, 20), default_rng(27).gamma(3, 2, 20)]

    def log_likelihood(concentration):
        components = [jm.Normal(0, 1), jm.Gamma(concentration, 0.5)]
        return jm.log_likelihood(jm.Mixture(components, weights=[0.5, 0.5]), x)

    assert_allclose(jax.value_and_grad(log_likelihood)(3.0), [-106.31510, -0.229828], atol=3e-5)


def test_large_counts(dtype):
    assert_allclose(jm.Poisson(3e6).log_prob(3e6), -8.37600, atol=1e-5)
    assert_allclose(
        jm.Binomial(1e7, 1e-6).log_prob(12), stats.binom(10**7, 1e-6).logpmf(12), atol=1e-5
    )


def test_lost_in_float32():
    with pytest.raises(ValueError, match=r"Subtract an offset.*x64"):
        jm.fit(jm.Normal(), 1.7e9 + default_rng(3).normal(0, 10, 1000))


def test_gradient_of_a_fit(dtype):
    x = two_groups(3, (400, 100), 2.5)

    def upper_loc(t):
        return jm.fit(TWO, x + t * x**3 / 10).model.components.loc[1]

    assert_allclose(jax.jit(jax.value_and_grad(upper_loc))(0.0), [3.003253, 2.129487], atol=1e-3)
