import jax
import numpy as np
import pytest
import statsmodels.api as sm
from maxima import assert_is_maximum
from scipy import special, stats

import jaxmle as jm

ROWS = 200
RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(ROWS, 3)), RNG.normal(size=ROWS)
UNSCALED = (Z * [10, 1e6, 1e-6] + [2000, 3e6, 0]).astype(np.float32).astype(float)
GROUP = np.arange(ROWS) < 10
TOSSES = RNG.random(ROWS) < special.expit(Z @ [1, 2, 0])


def assert_matches_glm(fit, y, covariates, family, **keywords):
    spread = covariates.std(0)
    design = sm.add_constant((covariates - covariates.mean(0)) / spread)
    expected = sm.GLM(y, design, family, **keywords).fit(tol=1e-12)
    distance = (fit.model.coefficients * spread - expected.params[1:]) / expected.bse[1:]
    assert fit.status == jm.Status.CONVERGED
    assert np.abs(distance).max() < 5e-3
    return expected


@pytest.mark.parametrize(
    ("family", "link", "given"),
    [
        (jm.Normal(scale=2.0), "log", lambda eta: stats.norm(np.exp(eta), 2)),
        (jm.StudentT(3.0, scale=2.0), None, lambda eta: stats.t(3, eta, 2)),
        (jm.LogNormal(scale=2.0), None, lambda eta: stats.lognorm(2, scale=np.exp(eta))),
        (jm.Weibull(2.0), None, lambda eta: stats.weibull_min(2, scale=np.exp(eta))),
        (jm.Exponential(), None, lambda eta: stats.expon(scale=np.exp(eta))),
        (jm.Gamma(2.0), None, lambda eta: stats.gamma(2, scale=1 / eta / 2)),
        (jm.Poisson(), "sqrt", lambda eta: stats.poisson(eta**2)),
        (jm.Bernoulli(), "identity", stats.bernoulli),
        (jm.Binomial(5), "cloglog", lambda eta: stats.binom(5, -np.expm1(-np.exp(eta)))),
        (
            jm.NegativeBinomial(concentration=2.0),
            None,
            lambda eta: stats.nbinom(2, 2 / (2 + np.exp(eta))),
        ),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, jm.Distribution) else "",
)
def test_the_predictor_drives_each_family(family, link, given):
    model = jm.Regression(family, intercept=0.4, coefficients=[0.1, -0.05], link=link)
    x, offset, y = Z[:6, :2], NOISE[:6] / 20, np.ones(6)
    expected = given(0.4 + x @ [0.1, -0.05] + offset)
    log_probs = (expected.logpmf if family.support.discrete else expected.logpdf)(y)
    np.testing.assert_allclose(model.log_prob(y, covariates=x, offset=offset), log_probs, 1e-5)
    np.testing.assert_allclose(model.given(x, offset).mean, expected.mean(), 1e-5)


@pytest.mark.parametrize(
    ("family", "link", "y", "expected"),
    [
        (jm.Bernoulli(), "logit", 0, lambda eta: special.log_expit(-eta)),
        (jm.Bernoulli(), "probit", 1, special.log_ndtr),
        (jm.Poisson(), "log", 3, lambda eta: 3 * eta - np.exp(eta) - np.log(6)),
        (
            jm.Binomial(9),
            "logit",
            2,
            lambda eta: np.log(36) + 2 * special.log_expit(eta) + 7 * special.log_expit(-eta),
        ),
    ],
)
def test_extreme_predictors_stay_accurate_in_float32(family, link, y, expected):
    eta = np.array([-300.0, -60, -20, 0, 6, 20, 60])
    model = jm.Regression(family, intercept=0.0, coefficients=[1.0], link=link)
    np.testing.assert_allclose(model.log_prob(y, covariates=eta), expected(eta), 1e-5, 1e-30)


def test_a_million_trials_stay_accurate_in_float32():
    model = jm.Regression(jm.Binomial(10**6), intercept=0.0, coefficients=[1.0])
    eta = np.linspace(-3e-3, 3e-3, 7)
    expected = stats.binom.logpmf(500_000, 10**6, special.expit(eta))
    np.testing.assert_allclose(model.log_prob(500_000, covariates=eta), expected, atol=1e-3)


def test_least_squares_with_weights_and_unscaled_covariates():
    y, weight = Z.sum(1) + NOISE, np.arange(ROWS) % 3
    fit = jm.fit(jm.Regression(jm.Normal()), y, covariates=UNSCALED, sample_weight=weight)
    repeated = y.repeat(weight), UNSCALED.repeat(weight, 0)
    expected = assert_matches_glm(fit, *repeated, sm.families.Gaussian())
    np.testing.assert_allclose(fit.log_likelihood, expected.llf, atol=1e-3)
    assert fit.model.family.loc is None
    assert fit.num_params == 5


def test_a_column_that_marks_one_row_leaves_the_derivative_right():
    covariates = np.c_[Z[:, 0], np.arange(ROWS) == 3, Z[:, 1]]

    def slope(y):
        return jm.fit(jm.Regression(jm.Normal()), y, covariates=covariates).model.coefficients[0]

    expected = np.linalg.pinv(sm.add_constant(covariates))[1]
    np.testing.assert_allclose(jax.grad(slope)(NOISE + Z[:, 0]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "covariates", "cause"),
    [
        (NOISE, np.c_[Z[:, :2], Z[:, :2] @ [0.3, -7] + 2], "Column 2 .* columns 0 and 1"),
        (NOISE, np.c_[np.ones(ROWS), Z[:, :2]], "Column 0 .* constant"),
        (NOISE, np.c_[Z[:, :2], np.zeros(ROWS)], "Column 2 .* constant"),
        (Z.sum(1), 10 * Z + 2000, "exactly"),
    ],
)
def test_a_linear_model_without_a_maximum_says_why(y, covariates, cause):
    with pytest.raises(jm.FitError, match=cause):
        jm.fit(jm.Regression(jm.Normal()), y, covariates=covariates)


@pytest.mark.parametrize("y", [TOSSES, 20 * Z[:, 0] + 2 * NOISE > 0], ids=["mild", "steep"])
def test_logistic_regression_with_unscaled_covariates(y):
    fit = jm.fit(jm.Regression(jm.Bernoulli()), y * 1.0, covariates=UNSCALED)
    expected = assert_matches_glm(fit, y * 1.0, UNSCALED, sm.families.Binomial())
    np.testing.assert_allclose(fit.log_likelihood, expected.llf, atol=2e-3)


@pytest.mark.parametrize(
    ("y", "covariates", "cause"),
    [
        (TOSSES | GROUP, np.c_[UNSCALED[:, 0], GROUP, Z[:, 1]], "separation in column 1 "),
        (Z[:, 0] > 0.3, UNSCALED, "separation in column 0 "),
        (Z[:, 1] > Z[:, 2], Z, "separation in columns 1 and 2 "),
        (np.zeros(ROWS), Z, "never occurs"),
    ],
)
def test_separation_names_the_column(y, covariates, cause):
    with pytest.raises(jm.FitError, match=cause):
        jm.fit(jm.Regression(jm.Bernoulli()), y * 1.0, covariates=covariates)


@pytest.mark.parametrize("concentration", [0.1, 3, 300])
@pytest.mark.parametrize("slope", [0.3, 2])
def test_the_inverse_link_of_gamma_converges_where_it_fits_badly(concentration, slope, x64):
    y = np.random.default_rng(1).gamma(concentration, 1e3 * np.exp(slope * Z[:, 0]))
    fit = jm.fit(jm.Regression(jm.Gamma()), y, covariates=Z)
    mean, shape = np.asarray(fit.model.given(Z).mean), float(fit.model.family.concentration)
    # The link is canonical, so the maximum leaves residuals that are orthogonal to the design.
    np.testing.assert_allclose(sm.add_constant(Z).T @ (y - mean) / y.sum(), 0, atol=1e-7)
    gap = np.mean(y / mean - 1 - np.log(y / mean))
    np.testing.assert_allclose(np.log(shape) - special.digamma(shape), gap, 1e-6)


def test_student_t_ignores_gross_outliers():
    y = np.where(GROUP, 1e9, Z.sum(1) + NOISE)
    fit = jm.fit(jm.Regression(jm.StudentT(df=3.0)), y, covariates=Z)
    estimate = fit.model.intercept, fit.model.coefficients, fit.model.family.scale
    assert_is_maximum(fit, lambda p: stats.t.logpdf(y, 3, p[0] + Z @ p[1:4], p[4]).sum(), estimate)
    np.testing.assert_allclose(fit.model.coefficients, 1, atol=0.25)


def test_binomial_trials_may_differ_by_row():
    rng = np.random.default_rng(2)
    trials = rng.integers(1, 50, ROWS)
    y = rng.binomial(trials, special.ndtr(Z @ [1, -0.5, 0]))
    fit = jm.fit(jm.Regression(jm.Binomial(trials), link="probit"), y, covariates=Z)
    family = sm.families.Binomial(sm.families.links.Probit())
    expected = assert_matches_glm(fit, np.c_[y, trials - y], Z, family)
    np.testing.assert_allclose(fit.log_likelihood, expected.llf, atol=1e-3)
    np.testing.assert_allclose(fit.model.given(Z).mean, trials * expected.mu, 1e-3)


def test_categories_are_measured_against_the_first():
    utility = Z @ [[0, 1, -1], [0, 0, 1], [0, 0, 0]] + np.random.default_rng(3).gumbel(size=Z.shape)
    y, model = utility.argmax(1), jm.Regression(jm.Categorical(num_categories=3))
    fit, expected = jm.fit(model, y, covariates=Z), sm.MNLogit(y, sm.add_constant(Z)).fit(disp=0)
    np.testing.assert_allclose(fit.model.intercept, expected.params[0], atol=1e-3)
    np.testing.assert_allclose(fit.model.coefficients, expected.params[1:].T, atol=1e-3)
    np.testing.assert_allclose(fit.model.given(Z).probs, expected.predict(), atol=1e-3)
    for absent in (0, 2):
        with pytest.raises(jm.FitError, match="separation in column 2 "):
            jm.fit(model, y, covariates=np.c_[Z[:, :2], (y != absent) & (NOISE > 0.5)])


def test_exposure_a_held_intercept_and_weight_decay_under_vmap():
    exposure, strengths = np.linspace(1, 20, ROWS), np.array([0.0, 300.0])
    y = np.random.default_rng(4).poisson(exposure * np.exp(-1 + Z @ [0.5, 0, -0.2]))
    model, data = jm.Regression(jm.Poisson(), intercept=-1.0), {"covariates": Z}
    data["offset"] = np.log(exposure)
    fits = jax.vmap(lambda strength: jm.fit(model, y, prior=jm.l2(strength), **data))(strengths)
    assert fits.converged.all()
    for coefficients, strength in zip(np.asarray(fits.model.coefficients), strengths, strict=True):
        score = Z.T @ (y - exposure * np.exp(-1 + Z @ coefficients))
        np.testing.assert_allclose(score, strength * coefficients, atol=0.05)


def test_a_mixture_of_lines_with_one_scale():
    year = UNSCALED[:, 0]
    y = np.where(np.arange(ROWS) < 80, 1 + 2 * Z[:, 0], -Z[:, 0]) + 0.3 * NOISE
    model = jm.Mixture(jm.Regression(jm.Normal()), 2, shared=("scale",))
    fit = jm.fit(model, y, covariates=year)
    lines = jax.tree.map(lambda leaf: np.asarray(leaf, float), fit.model.components)

    def log_likelihood(p):
        densities = stats.norm.pdf(y[:, None], p[:2] + p[2:4] * (year[:, None] - 2000) / 10, p[4])
        return np.log(densities @ [p[5], 1 - p[5]]).sum()

    slopes = lines.coefficients[:, 0]
    estimate = lines.intercept + 2000 * slopes, 10 * slopes, lines.family.scale[0]
    assert_is_maximum(fit, log_likelihood, (*estimate, fit.model.weights[0]), slack=5e-3)
    np.testing.assert_allclose(10 * slopes, [2, -1], atol=0.1)
    assert fit.num_params == 6
    with pytest.raises(jm.FitError, match=r"Column 0 .* constant"):
        jm.fit(model, y, covariates=np.full(ROWS, 2000.0))


def test_draws_follow_each_row():
    model = jm.Regression(jm.Normal(scale=0.5), intercept=1.0, coefficients=[2.0])
    draws = model.sample(jax.random.key(0), 1000, covariates=[0.0, 10.0])
    assert stats.kstest(np.ravel(draws - np.array([1, 21])), stats.norm(0, 0.5).cdf).pvalue > 1e-3


LINE = jm.Regression(jm.Normal(scale=1.0), intercept=0.0, coefficients=[1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.Regression(jm.Beta()), "cannot drive Beta"),
        (lambda: jm.Regression(jm.Laplace()), "use StudentT"),
        (lambda: jm.Regression(jm.Mixture(jm.Normal(), 2)), "Mixture outside"),
        (lambda: jm.Regression(jm.Normal(loc=0.0)), "leave it out"),
        (lambda: jm.Regression(jm.Poisson(), link="logit"), "link of Poisson"),
        (lambda: jm.Regression(jm.Normal()).given(Z), "no value for family.scale, intercept"),
        (lambda: LINE.log_prob(NOISE), "needs covariates="),
        (lambda: LINE.given(Z), "2 coefficients"),
        (lambda: LINE.log_prob(NOISE[:, None], covariates=Z[:, :2]), "x is a column"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
