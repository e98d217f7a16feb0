"""MAP estimates, against the formulas for conjugate pairs and SciPy's optimizer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxmle as jm

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("solver", [None, jm.Newton()], ids=["closed", "newton"])
def test_three_heads_in_three_tosses(solver, dtype):
    fit = jm.fit(jm.Bernoulli(), [1, 1, 1], prior={"probs": jm.Beta(2, 2)}, solver=solver)

    assert_allclose([fit.model.probs, fit.log_likelihood], [0.8, 3 * np.log(0.8)], rtol=1e-5)
    assert fit.status == jm.Status.CONVERGED
    assert solver or fit.num_steps == 0


def test_dirichlet_and_gamma_priors_add_pseudo_counts():
    prior = {"probs": jm.Dirichlet([2, 3, 1])}
    die = jm.fit(jm.Categorical(num_categories=3), [0, 0, 2], prior=prior)
    assert_allclose(die.model.probs, np.array([3, 2, 1]) / 6, rtol=1e-6)

    counts = jm.fit(jm.Poisson(), [0, 0, 4], prior={"rate": jm.Gamma(3, 2)})
    assert_allclose(counts.model.rate, (4 + 2) / (3 + 2), rtol=1e-6)
    assert die.num_steps == counts.num_steps == 0


@pytest.mark.parametrize(
    ("model", "prior", "mode"),
    [
        (jm.Binomial(5), {"probs": jm.Beta(2, 3)}, (6 + 1) / (20 + 3)),
        (jm.Geometric(), {"probs": jm.Beta(2, 3)}, (4 + 1) / (10 + 3)),
        (jm.Exponential(), {"rate": jm.Gamma(3, 2)}, (4 + 2) / (6 + 2)),
    ],
    ids=["binomial", "geometric", "exponential"],
)
def test_other_conjugate_pairs(model, prior, mode):
    fit = jm.fit(model, [1, 2, 0, 3], prior=prior)
    assert_allclose(getattr(fit.model, *prior), mode, rtol=1e-6)
    assert fit.num_steps == 0


def test_named_and_function_priors_give_the_mode_without_a_jacobian(x64):
    x = RNG.normal(2, 3, 10)

    def loss(values):
        prior = stats.norm(0, 1).logpdf(values[0]) + stats.gamma(2).logpdf(values[1])
        return -stats.norm(*values).logpdf(x).sum() - prior

    expected = optimize.minimize(loss, [1, 1], method="Nelder-Mead", options={"xatol": 1e-9}).x
    named = {"loc": jm.Normal(0, 1), "scale": jm.Gamma(2, 1)}
    for prior in (named, lambda model: jnp.log(model.scale) - model.scale - model.loc**2 / 2):
        model = jm.fit(jm.Normal(), x, prior=prior).model
        assert_allclose([model.loc, model.scale], expected, rtol=1e-6)


def test_weight_decay_is_ridge_regression_under_vmap():
    covariates, y = RNG.normal(size=(40, 3)), RNG.normal(5, 1, 40)
    model, strengths = jm.Regression(jm.Normal(scale=1)), jnp.array([0.0, 3.0, 100.0])
    fits = jax.vmap(lambda s: jm.fit(model, y, covariates=covariates, prior=jm.l2(s)))(strengths)
    centred = covariates - covariates.mean(0)

    for strength, coefficients in zip(np.array(strengths), fits.model.coefficients, strict=True):
        expected = np.linalg.solve(centred.T @ centred + strength * np.eye(3), centred.T @ y)
        assert_allclose(coefficients, expected, atol=1e-5)


def test_normal_inverse_wishart_fits_collinear_data(dtype):
    z = RNG.normal(size=(200, 2)) * 1e3
    x = np.c_[z, z.sum(1)]
    fit = jm.fit(jm.MultivariateNormal(), x, prior=jm.NormalInverseWishart.from_data(x))

    expected = (200 * np.cov(x.T, bias=True) + np.diag(x.var(0))) / 201
    assert_allclose(fit.model.covariance, expected, rtol=1e-5)
    assert fit.num_steps == 0


TIED = np.r_[np.zeros(30), RNG.normal(5, 1, 70)]
WISHART = jm.NormalInverseWishart([2.0], 0.1, 3, [[0.5]])


@pytest.mark.parametrize(
    ("model", "x", "prior", "log_prior"),
    [
        (jm.Mixture(jm.Normal(), 2), TIED, WISHART, lambda model: WISHART(model)),
        (
            jm.Mixture(jm.Poisson(), 2),
            np.round(3 * TIED),
            {"weights": jm.Dirichlet([9, 9]), "rate": jm.Gamma(2, 0.1)},
            lambda model: (
                8 * jnp.log(model.weights).sum()
                + jnp.sum(jnp.log(model.components.rate) - 0.1 * model.components.rate)
            ),
        ),
    ],
    ids=["normals", "poissons"],
)
def test_conjugate_em_ends_at_a_mode_of_the_posterior(model, x, prior, log_prior, x64):
    fit = jm.fit(model, x, prior=prior)
    vector, rebuild = jm.unconstrain(fit.model)
    score = jax.jit(jax.grad(lambda v: jm.log_likelihood(rebuild(v), x) + log_prior(rebuild(v))))

    assert_allclose(fit.model.weights, [0.3, 0.7], atol=0.04)
    assert_allclose(score(vector), 0, atol=1e-4)


def test_the_normal_inverse_wishart_density_is_scipys(x64):
    prior = jm.NormalInverseWishart([1, 2], 0.5, 4, [[2, 1], [1, 3]])
    models = [([0, 1], np.eye(2)), ([3, 1], np.array([[2, -1], [-1, 4]]))]
    ours = [prior(jm.MultivariateNormal(*model)) for model in models]
    theirs = [
        stats.invwishart(4, [[2, 1], [1, 3]]).logpdf(covariance)
        + stats.multivariate_normal([1, 2], covariance / 0.5).logpdf(loc)
        for loc, covariance in models
    ]
    assert_allclose(np.diff(ours), np.diff(theirs))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"mean": jm.Normal(0, 1)}, "parameters are loc, scale"),
        ({"loc": jm.Normal()}, "no value for loc"),
        (jm.Normal(0, 1), "which parameter"),
        (jm.l2(1), "Name the parameters"),
    ],
)
def test_a_prior_that_cannot_apply_says_why(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jm.fit(jm.Normal(), [1.0, 2.0], prior=prior)
