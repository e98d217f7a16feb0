"""Derivatives of fits, against float64 finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxmle as jm

RNG = np.random.default_rng(3)
X = np.r_[RNG.normal(0, 1, 400), RNG.normal(2.5, 1, 100)]
POSITIVE, TILT = RNG.gamma(2, 1, 40), RNG.uniform(size=40)
START = jm.Mixture(jm.Normal([0, 3], 1), weights=[0.8, 0.2])
TIGHT = {"tol": 1e-11}
LBFGS = optax.lbfgs()


def closed_form(t):
    x = jnp.c_[POSITIVE + t * POSITIVE**2, TILT]
    fit = jm.fit(jm.MultivariateNormal(), x, sample_weight=1 + t * TILT)
    return fit.model.covariance[0, 1] + fit.bic / 100


def by_optax(t):
    return jm.fit(jm.Gamma(), POSITIVE ** (1 + t), solver=LBFGS, **TIGHT).model.concentration


def held_and_prior(t):
    prior = {"concentration": jm.Normal(3 * t, 1)}
    fit = jm.fit(jm.Weibull(scale=2 + t), POSITIVE, prior=prior, **TIGHT)
    return fit.model.concentration * fit.model.scale + fit.log_likelihood


def by_em(t):
    fit = jm.fit(jm.Mixture(jm.Normal(), 2), X + t * X**3 / 10, start=START, **TIGHT)
    return fit.model.components.loc[1]


def _ratio(t, model):
    return model.probs[0] - (1 + t) * model.probs[1]


def by_multipliers(t):
    counts = jnp.array([10 + 5 * t, 30, 0, 60 * jnp.exp(t)])
    die = jm.Categorical(num_categories=4)
    fit = jm.fit(die, np.arange(4), sample_weight=counts, constraints=Partial(_ratio, t))
    return fit.multipliers @ np.array([0.01, 0.03]) + fit.model.probs @ np.arange(4.0)


@pytest.mark.parametrize("function", [closed_form, by_optax, held_and_prior, by_em, by_multipliers])
def test_first_and_second_derivatives(function, x64):
    @jax.jit
    def derivatives(t):
        return jax.jvp(jax.value_and_grad(function), (t,), (1.0,))

    step = 2e-4
    (middle, reverse), (forward, second) = derivatives(0.0)
    below, above = derivatives(-step)[0][0], derivatives(step)[0][0]

    assert_allclose([forward, reverse], (above - below) / (2 * step), rtol=1e-5)
    assert_allclose(second, (above - 2 * middle + below) / step**2, rtol=1e-3)


def test_a_bad_lane_leaves_the_other_gradients_alone():
    data = np.stack([POSITIVE, np.r_[np.nan, POSITIVE[1:]], np.full(40, 2.0)])

    def total_scale(t):
        fits = jax.vmap(lambda x: jm.fit(jm.Normal(), x + t * TILT))(data)
        return jnp.sum(jnp.where(fits.converged, fits.model.scale, 0))

    def of_data(data):
        return jnp.nansum(jax.vmap(lambda x: jm.fit(jm.Normal(), x).model.scale)(data))

    gradient = jax.jit(jax.grad(of_data))(data)
    assert_allclose(gradient[0], (POSITIVE - POSITIVE.mean()) / POSITIVE.std() / 40, atol=1e-7)
    assert not gradient[1:].any()
    expected = np.cov(POSITIVE, TILT, bias=True)[0, 1] / POSITIVE.std()
    assert_allclose(jax.jit(jax.grad(total_scale))(0.0), expected, rtol=1e-4)


def test_a_parameter_on_the_boundary_has_no_derivative():
    def probs(counts):
        return jm.fit(jm.Categorical(num_categories=3), [0, 2], sample_weight=counts).model.probs

    jacobian = jax.jit(jax.jacrev(probs))(jnp.array([1.0, 3.0]))
    assert_allclose(jacobian, np.array([[3, -1], [0, 0], [-3, 1]]) / 16, atol=1e-7)


def test_a_zero_weight_has_its_rows_derivative_unless_the_row_is_invalid():
    x, weights = jnp.array([1, 3, 10, np.nan]), jnp.array([1.0, 1, 0, 0])
    influence = jax.jit(jax.grad(lambda w: jm.fit(jm.Normal(), x, sample_weight=w).model.loc))
    assert_allclose(influence(weights), [-0.5, 0.5, 4, 0], rtol=1e-6)

    slopes = jax.grad(lambda w: jm.nll(jm.Normal(0, 1), x, sample_weight=w))(weights)
    assert_allclose(slopes, [*(x[:3] ** 2 + np.log(2 * np.pi)) / 2, 0], rtol=1e-6)


def test_values_that_functions_close_over_have_derivatives():
    def estimate(strength, shift):
        model = jm.Likelihood(lambda loc, x: -((x + shift - loc) ** 2) / 2)
        fit = jm.fit(model, TILT, prior=lambda m: -strength * m.params**2 / 2, start=0.0)
        return fit.model.params

    expected = [-TILT.sum() / 50**2, 40 / 50]
    assert_allclose(jax.grad(estimate, (0, 1))(10.0, 0.0), expected, rtol=1e-5)
    strengths = np.array([10.0, 60.0])
    estimates = jax.vmap(estimate, (0, None))(strengths, 0.0)
    assert_allclose(estimates, TILT.sum() / (40 + strengths), rtol=1e-5)


def test_a_large_model_is_differentiated_without_its_hessian():
    x = np.random.default_rng(0).normal(size=(30, 2000)).astype(np.float32)
    model = jm.MultivariateNormal(covariance_type="diag")
    compiled = jax.jit(jax.grad(lambda x: jm.fit(model, x).model.variance.sum())).lower(x).compile()

    assert compiled.memory_analysis().temp_size_in_bytes < 4000**2
    assert_allclose(compiled(x), 2 * (x - x.mean(0)) / 30, atol=1e-5)


def test_eager_differentiation_still_raises_for_bad_data():
    with pytest.raises(ValueError, match="row 1"):
        jax.grad(lambda x: jm.fit(jm.Normal(), x).model.loc)(jnp.array([1, np.nan, 3]))
