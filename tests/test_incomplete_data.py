import jax
import numpy as np
import pytest
from maxima import assert_is_maximum
from numpy import inf
from scipy import special, stats

import jaxmle as jm

ROWS = 200
LEVELS = np.random.default_rng(0).random(ROWS)


def coarsened(x, edges):
    """Left-censored, exact, interval-censored, exact and right-censored, between four edges."""
    bins, ends = np.digitize(x, edges), np.r_[-inf, edges, inf]
    exact = bins % 2 == 1
    return jm.Censored(np.where(exact, x, ends[bins]), np.where(exact, x, ends[bins + 1]))


def log_probs(distribution, data, lower=-inf, upper=inf):
    def mass(a, b):
        return distribution.cdf(np.minimum(b, upper)) - distribution.cdf(np.maximum(a, lower))

    exact = data.lower == data.upper
    density = distribution.pdf(np.where(exact, data.lower, 1))
    return np.log(np.where(exact, density, mass(data.lower, data.upper)) / mass(lower, upper))


@pytest.mark.parametrize(
    ("model", "oracle"),
    [
        (jm.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
        (jm.Logistic(1.0, 2.0), stats.logistic(1, 2)),
        (jm.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
        (jm.GEV(1.0, 2.0, -0.3), stats.genextreme(0.3, 1, 2)),
        (jm.Exponential(0.5), stats.expon(0, 2)),
        (jm.Gamma(2.5, 0.5), stats.gamma(2.5, 0, 2)),
        (jm.LogNormal(0.0, 0.5), stats.lognorm(0.5)),
        (jm.Beta(2.0, 3.0), stats.beta(2, 3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kind_of_censoring(model, oracle):
    data = coarsened(oracle.ppf(LEVELS), oracle.ppf([0.15, 0.6, 0.7, 0.85]))
    np.testing.assert_allclose(jm.log_likelihood(model, data), log_probs(oracle, data).sum(), 1e-5)


@pytest.mark.parametrize(("lower", "upper"), [(30, 31), (-inf, -30), (0.5, 0.50001), (12, inf)])
def test_an_interval_is_accurate_when_far_or_narrow(lower, upper, dtype):
    lower, upper = np.array([[lower], [upper]], dtype)
    ends = -np.abs([float(lower[0]), float(upper[0])])
    expected = special.logsumexp(special.log_ndtr(np.sort(ends)), b=[-1, 1])
    actual = jm.log_likelihood(jm.Normal(0.0, 1.0), jm.Censored(lower, upper))
    np.testing.assert_allclose(actual, expected, 1e-5 if dtype == np.float32 else 1e-9)


LIFETIMES = stats.weibull_min.ppf(LEVELS, 1.5, scale=100)
VISITS = np.linspace(1, 200, ROWS)


def inspected(failed, time):
    return jm.Censored(np.where(failed, -inf, time), np.where(failed, time, inf))


@pytest.mark.parametrize(
    "data",
    [
        coarsened(LIFETIMES, [20, 80, 120, 150]),
        inspected(LIFETIMES < VISITS, VISITS),
        jm.Censored(np.r_[0, LIFETIMES[1:]], np.r_[inf, LIFETIMES[1:]]),
        jm.Censored(LIFETIMES, np.r_[LIFETIMES[0], np.full(ROWS - 1, inf)]),
    ],
    ids=["mixed", "inspections", "a blank row", "one failure"],
)
def test_censored_lifetimes(data):
    fit = jm.fit(jm.Weibull(), data)

    def log_likelihood(p):
        return log_probs(stats.weibull_min(p[0], scale=np.exp(p[1])), data).sum()

    assert_is_maximum(fit, log_likelihood, (fit.model.concentration, np.log(fit.model.scale)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (jm.Censored(LIFETIMES, inf), "touch one point"),
        (jm.Censored(-inf, LIFETIMES), "touch one point"),
        (jm.Censored(50 - LIFETIMES / 10, 50 + LIFETIMES), "touch one point"),
        (inspected(LIFETIMES < 80, 80), "touch one point"),
        (inspected(LIFETIMES > VISITS, VISITS), "no rise"),
    ],
)
def test_censored_data_without_a_maximum(data, cause):
    with pytest.raises(jm.FitError, match=cause):
        jm.fit(jm.Weibull(), data)


def test_censored_lifetimes_with_covariates():
    x = np.linspace(-1, 1, ROWS)
    data = coarsened(LIFETIMES * np.exp(x), [20, 80, 120, 200])
    fit = jm.fit(jm.Regression(jm.Weibull()), data, covariates=x)
    estimate = fit.model.family.concentration, fit.model.intercept, fit.model.coefficients

    def log_likelihood(p):
        return log_probs(stats.weibull_min(p[0], scale=np.exp(p[1] + p[2] * x)), data).sum()

    assert_is_maximum(fit, log_likelihood, estimate)


def test_censoring_within_truncation_at_a_kink():
    data = coarsened(stats.laplace.ppf(0.1 + 0.85 * LEVELS), [-1, 0.3, 0.6, 1.5])
    bounds = stats.laplace.ppf([0.1, 0.95])
    fit = jm.fit(jm.Truncated(jm.Laplace(), *bounds), data)
    estimate = fit.model.family.loc, fit.model.family.scale
    assert_is_maximum(
        fit, lambda p: log_probs(stats.laplace(*p), data, *bounds).sum(), estimate, slack=5e-3
    )


def test_a_mixture_of_truncated_components():
    x = np.where(np.arange(ROWS) < 80, 1 - np.log(LEVELS), 1 - 20 * np.log(LEVELS))
    fit = jm.fit(jm.Mixture(jm.Truncated(jm.Exponential(), lower=1.0), 2), x)

    def log_likelihood(p):
        return np.log(stats.expon.pdf(x[:, None], 1, 1 / p[:2]) @ [p[2], 1 - p[2]]).sum()

    assert_is_maximum(fit, log_likelihood, (fit.model.components.family.rate, fit.model.weights[0]))


@pytest.mark.parametrize(("lower", "upper"), [(1.0, inf), (-1.0, 2.0)])
def test_a_truncated_normal_reproduces_two_moments(lower, upper):
    x = stats.truncnorm.ppf(LEVELS, lower, upper)
    normal = jm.fit(jm.Truncated(jm.Normal(), lower, upper), x).model.family
    loc, scale = float(normal.loc), float(normal.scale)
    fitted = stats.truncnorm((lower - loc) / scale, (upper - loc) / scale, loc, scale)
    np.testing.assert_allclose(fitted.stats(), (x.mean(), x.var()), 1e-3)


def test_truncated_data_that_have_no_fit():
    with pytest.raises(jm.FitError, match="far tail"):
        jm.fit(jm.Truncated(jm.Normal(), 0.0), stats.gamma.ppf(LEVELS, 0.7))
    with pytest.raises(jm.FitError, match="too flat"):
        jm.fit(jm.Truncated(jm.Normal(), 0.0, 1.0), stats.beta.ppf(LEVELS, 0.7, 0.7))
    with pytest.raises(ValueError, match=r"row 3, .* from 0 to 1"):
        jm.fit(jm.Truncated(jm.Normal(), 0.0, 1.0), np.where(np.arange(ROWS) == 3, 2, LEVELS))


@pytest.mark.parametrize(("lower", "upper"), [(-1.0, 2.0), (25.0, inf), (-inf, -9.0), (1.0, 1.01)])
def test_truncated_draws_and_tails(lower, upper):
    model, oracle = jm.Truncated(jm.Normal(0.0, 1.0), lower, upper), stats.truncnorm(lower, upper)
    draws = np.asarray(model.sample(jax.random.key(0), 2000), float)
    assert lower <= draws.min() <= draws.max() <= np.float32(upper)
    assert stats.kstest(draws, oracle.cdf).pvalue > 1e-3
    x = np.r_[oracle.ppf([0.2, 0.9]), lower - 1, upper + 1].astype(np.float32).astype(float)
    np.testing.assert_allclose(model.log_prob(x), oracle.logpdf(x), atol=2e-4)
    np.testing.assert_allclose(model.log_cdf(x), oracle.logcdf(x), atol=2e-4)
    np.testing.assert_allclose(model.log_sf(x), oracle.logsf(x), atol=2e-4)


def test_truncated_draws_move_with_a_traced_bound():
    def mean_draw(lower):
        return jm.Truncated(jm.Exponential(2.0), lower).sample(jax.random.key(0), 8).mean()

    np.testing.assert_allclose(jax.jit(jax.grad(mean_draw))(3.0), 1, 1e-3)


def test_truncation_and_regression_commute():
    x, y, line = np.linspace(-3, 3, ROWS), LEVELS + 1, {"intercept": 0.5, "coefficients": [1.0]}
    inside = jm.Regression(jm.Truncated(jm.Normal(scale=2.0), 1.0), **line)
    outside = jm.Truncated(jm.Regression(jm.Normal(scale=2.0), **line), 1.0)
    expected = stats.truncnorm.logpdf(y, (0.5 - x) / 2, inf, 0.5 + x, 2)
    for model in (inside, outside):
        np.testing.assert_allclose(model.log_prob(y, covariates=x), expected, atol=1e-5)
        np.testing.assert_allclose(jm.log_likelihood(model, y, covariates=x), expected.sum(), 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.Truncated(jm.Poisson(), 1), "continuous family"),
        (lambda: jm.Truncated(jm.Normal(), 2, 1), "lower < upper"),
        (lambda: jm.Truncated(jm.Gamma(), upper=0), "room for a positive number"),
        (lambda: jm.Truncated(jm.Mixture(jm.Normal(), 2), 0), "Truncate the components"),
        (lambda: jm.fit(jm.Poisson(), jm.Censored([1], [2])), "continuous model"),
        (lambda: jm.fit(jm.Weibull(), jm.Censored(VISITS + 1, VISITS)), "row 0 is empty"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


POINTS = np.random.default_rng(1).multivariate_normal([1, 100], [[1, 1.2], [1.2, 4]], ROWS)


def test_monotone_gaps_have_the_estimate_of_two_regressions():
    (x, y), seen = POINTS.T, POINTS[:, 0] < 1.3
    data = np.c_[x, np.where(seen, y, np.nan)]
    model = jm.fit(jm.MultivariateNormal(), data, missing="marginalize").model
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    residual = np.var((y - slope * x)[seen])
    covariance = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, residual])
    np.testing.assert_allclose(model.loc, [x.mean(), intercept + slope * x.mean()], atol=1e-3)
    np.testing.assert_allclose(model.covariance, covariance, 1e-3)


@pytest.mark.parametrize(
    ("gaps", "cause"),
    [
        (np.c_[LEVELS < 0, LEVELS > 0], "Column 1 is observed in too few rows"),
        (np.c_[LEVELS < 0.5, LEVELS >= 0.5], "Columns 0 and 1 are never observed together"),
    ],
)
def test_gaps_that_hide_a_parameter(gaps, cause):
    with pytest.raises(jm.FitError, match=cause):
        jm.fit(jm.MultivariateNormal(), np.where(gaps, np.nan, POINTS), missing="marginalize")


def test_a_gaussian_mixture_with_gaps():
    x = POINTS + np.where(LEVELS < 0.4, 0, 4)[:, None] * [1, -1]
    x[np.random.default_rng(2).random(x.shape) < 0.2] = np.nan
    fit, gaps = jm.fit(jm.GaussianMixture(2), x, missing="marginalize"), np.isnan(x)

    def density(loc, covariance):
        margins = np.where(gaps, 1, stats.norm.pdf(x, loc, np.diag(covariance) ** 0.5)).prod(1)
        joint = stats.multivariate_normal.pdf(np.nan_to_num(x), loc, covariance)
        return np.where(gaps.any(1), margins, joint)

    def log_likelihood(p):
        roots = np.tril(p[4:12].reshape(2, 2, 2))
        first, second = map(density, p[:4].reshape(2, 2), roots @ roots.mT)
        return np.log(p[12] * first + (1 - p[12]) * second).sum()

    normals = fit.model.components
    estimate = normals.loc, np.linalg.cholesky(normals.covariance), fit.model.weights[0]
    assert_is_maximum(fit, log_likelihood, estimate)


def test_latent_classes_of_mixed_columns_with_gaps():
    rng, first = np.random.default_rng(3), LEVELS < 0.4
    columns = rng.normal(3.0 * first), rng.poisson(2 + 5 * first), rng.binomial(1, 0.2 + first / 2)
    x = np.where(rng.random((ROWS, 3)) < 0.2, np.nan, np.transpose(columns))
    model = jm.Mixture(jm.Independent([jm.Normal(), jm.Poisson(), jm.Bernoulli()]), 2)
    fit = jm.fit(model, x, missing="marginalize")

    def log_likelihood(p):
        (loc, scale, rate, probs), (a, b, c) = p[:8].reshape(4, 2), x.T[..., None]
        cells = stats.norm.pdf(a, loc, scale), stats.poisson.pmf(b, rate)
        cells += (stats.bernoulli.pmf(c, probs),)
        return np.log(np.nanprod(cells, 0) @ [p[8], 1 - p[8]]).sum()

    estimate = *jax.tree.leaves(fit.model.components), fit.model.weights[0]
    assert_is_maximum(fit, log_likelihood, estimate)
