"""`fit_stream` against NumPy, SciPy, statsmodels and EM written out in float64."""

import itertools

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

import jaxmle as jm
from jaxmle._fitting.streaming import batches, fit_stream

SIZE = 30_000
EDGES = (0, 1, 1, 700, 9_000, 9_003, 21_111, SIZE)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that these data span several chunks, and do not fit in the sample."""
    monkeypatch.setattr(batches, "_CHUNK_ELEMENTS", 2**13)
    monkeypatch.setattr(fit_stream, "_MAX_SAMPLE_ROWS", 2**13)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ragged(x, edges=EDGES, **columns):
    slices = [slice(*pair) for pair in itertools.pairwise(edges)]
    if not columns:
        return [x[part] for part in slices]
    return [{name: a[part] for name, a in {"x": x, **columns}.items()} for part in slices]


def assert_normal(fit, x, rtol):
    x = x.astype(float)
    np.testing.assert_allclose([fit.model.loc, fit.model.scale], [x.mean(), x.std()], rtol)
    expected = stats.norm.logpdf(x, x.mean(), x.std()).sum()
    np.testing.assert_allclose(fit.log_likelihood, expected, rtol)
    assert fit.status == jm.Status.CONVERGED
    assert fit.num_observations == len(x)


@pytest.mark.parametrize("order", ["shuffled", "sorted", "far first", "constant first", "outlier"])
def test_closed_form_in_one_pass(order, rng, dtype):
    x = rng.normal(5, 2, SIZE).astype(dtype)
    if order == "sorted":
        x.sort()
    elif order == "far first":
        x[:9_000] = rng.normal(1e5, 0.1, 9_000)
    elif order == "constant first":
        x[:9_000] = 0
    elif order == "outlier":
        x[20_000] = 1e9
    fit = jm.fit_stream(jm.Normal(), iter(ragged(x)))
    assert fit.model.loc.dtype == dtype
    assert_normal(fit, x, 50 * np.finfo(dtype).eps)


def test_first_rows_collinear(rng):
    x = rng.normal(size=(SIZE, 2)).astype(np.float32)
    x[:9_000, 1] = 1 - x[:9_000, 0]
    fit = jm.fit_stream(jm.MultivariateNormal(), iter(ragged(x)))
    normal = stats.multivariate_normal(x.mean(0, float), np.cov(x.T, bias=True))
    np.testing.assert_allclose(fit.model.covariance, normal.cov, 1e-5)
    np.testing.assert_allclose(fit.log_likelihood, normal.logpdf(x).sum(), 1e-5)


SORTED = {
    "Gamma": (jm.Gamma(), lambda rng: rng.gamma(3, size=SIZE)),
    "Bernoulli": (jm.Bernoulli(), lambda rng: rng.random(SIZE) < 0.3),
    "Beta": (jm.Beta(), lambda rng: rng.beta(2, 5, SIZE)),
    "Binomial": (jm.Binomial(4), lambda rng: rng.binomial(4, 0.1, SIZE)),
    "Categorical": (jm.Categorical(num_categories=4), lambda rng: rng.integers(3, size=SIZE)),
    "Dirichlet": (jm.Dirichlet(), lambda rng: rng.dirichlet([2, 3, 4], SIZE)),
    "Exponential": (jm.Exponential(), lambda rng: rng.exponential(size=SIZE)),
    "Geometric": (jm.Geometric(), lambda rng: rng.geometric(0.5, SIZE) - 1),
    "Independent": (jm.Independent([jm.Normal(), jm.Gamma()]), lambda r: r.gamma(3, 1, (SIZE, 2))),
    "LogNormal": (jm.LogNormal(), lambda rng: rng.lognormal(size=SIZE)),
    "Multinomial": (jm.Multinomial(3), lambda rng: rng.multinomial(3, [0.2, 0.3, 0.5], SIZE)),
    "Poisson": (jm.Poisson(), lambda rng: rng.poisson(0.7, SIZE)),
    "VonMises": (jm.VonMises(), lambda rng: rng.vonmises(3, 2, SIZE)),
    "diagonal": (jm.MultivariateNormal(covariance_type="diag"), lambda r: r.gamma(3, 1, (SIZE, 2))),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (i > 1)) for i, n in enumerate(SORTED)]
)
def test_sorted_rows_give_the_fit_in_memory(name, rng):
    model, draw = SORTED[name]
    x = draw(rng)
    x = x[np.argsort(x.reshape(SIZE, -1)[:, 0])]
    streamed, whole = jm.fit_stream(model, iter(ragged(x))), jm.fit(model, x)
    for a, b in zip(*map(jax.tree.leaves, (streamed.model, whole.model)), strict=True):
        np.testing.assert_allclose(a, b, 3e-5, 1e-6)
    np.testing.assert_allclose(streamed.log_likelihood, whole.log_likelihood, 1e-5)
    assert streamed.status == whole.status


def test_sources(rng, tmp_path):
    x = rng.normal(5, 2, SIZE).astype(np.float32)
    np.save(tmp_path / "x.npy", x)

    def reusing_one_buffer():
        buffer = np.empty(1_000, np.float32)
        for part in x.reshape(-1, 1_000):
            buffer[:] = part
            yield buffer

    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for source in (mapped, {"x": mapped}, ragged(x), reusing_one_buffer, lambda: mapped):
        assert_normal(jm.fit_stream(jm.Normal(), source), x, 1e-5)
    whole_then_not = [np.arange(5), x[5:]]
    assert_normal(jm.fit_stream(jm.Normal(), whole_then_not), np.concatenate(whole_then_not), 1e-5)


def test_weights_hide_what_rows_hold(rng):
    x, weight = rng.normal(5, 2, SIZE).astype(np.float32), rng.integers(3, size=SIZE)
    weight[:9_000] = 0
    hidden = np.where(weight > 0, x, np.nan)
    expected = np.repeat(x, weight)
    assert_normal(jm.fit_stream(jm.Normal(), ragged(hidden, sample_weight=weight)), expected, 1e-5)
    assert_normal(jm.fit_stream(jm.Normal(), hidden, sample_weight=weight), expected, 1e-5)


def test_conjugate_prior_counts_once(rng):
    x = np.sort(rng.random(SIZE) < 0.3)
    fit = jm.fit_stream(jm.Bernoulli(), iter(ragged(x)), prior={"probs": jm.Beta(5001.0, 1.0)})
    np.testing.assert_allclose(fit.model.probs, (x.sum() + 5000) / (SIZE + 5000), 1e-6)


def test_ragged_batches_share_programs(rng, caplog):
    x = rng.normal(5, 2, SIZE).astype(np.float32)
    jm.fit_stream(jm.Normal(), ragged(x))
    edges = (0, *np.sort(rng.integers(25_000, size=50)), 25_000)
    with jax.log_compiles():
        fit = jm.fit_stream(jm.Normal(), ragged(x, edges))
    assert "Compiling" not in caplog.text
    assert_normal(fit, x[:25_000], 1e-5)


def test_bad_row_is_named(rng):
    x = rng.normal(5, 2, SIZE).astype(np.float32)
    x[21_111 + 17] = np.nan
    with pytest.raises(ValueError, match=r"missing \(NaN\) in batch 6, row 17"):
        jm.fit_stream(jm.Normal(), ragged(x))
    fit = jm.fit_stream(jm.Normal(), ragged(x), throw=False)
    assert fit.status == jm.Status.INVALID_DATA
    assert np.isnan(fit.model.loc)


def test_rounding_is_judged_on_all_rows(rng):
    x = np.sort(rng.normal(100, 1, SIZE))
    assert_normal(jm.fit_stream(jm.Normal(), ragged(x, (0, 15_000, 15_002, SIZE))), x, 1e-5)
    with pytest.raises(ValueError, match="float32 cannot hold x"):
        jm.fit_stream(jm.Normal(), ragged(x + 1.7e9))


def test_constant_stream():
    with pytest.raises(jm.FitError, match="constant"):
        jm.fit_stream(jm.Normal(), ragged(np.full(SIZE, 3, np.float32)))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([], ValueError, "no rows"),
        ("x.npy", TypeError, "mmap_mode"),
        ([(np.ones(3), np.ones(3))], TypeError, "In batch 0: .* a tuple"),
        ([{"x": np.ones(3), "weights": np.ones(3)}], TypeError, "sample_weight"),
        ([np.ones(3), {"x": np.ones(3), "sample_weight": np.ones(3)}], ValueError, "same keys"),
        ([np.ones(3), np.ones((3, 2))], ValueError, "In batch 1: .* shape"),
    ],
)
def test_bad_sources(source, error, message):
    with pytest.raises(error, match=message):
        jm.fit_stream(jm.Normal(), source)


def test_iterator_cannot_serve_several_passes(rng):
    with pytest.raises(ValueError, match="read only once"):
        jm.fit_stream(jm.Mixture(jm.Normal(), 2), iter(ragged(rng.normal(size=SIZE))))


def logistic_data(rng):
    covariates = np.c_[rng.normal(2000, 10, SIZE), np.zeros(SIZE)].astype(np.float32)
    y = rng.random(SIZE) < special.expit((covariates[:, 0] - 2000) / 10)
    # The sample misses this column, but the stream identifies it.
    covariates[[20_001, 20_002], 1], y[[20_001, 20_002]] = 1, [True, False]
    return y, covariates


def test_regression(rng):
    y, covariates = logistic_data(rng)
    fit = jm.fit_stream(jm.Regression(jm.Bernoulli()), ragged(y, covariates=covariates))
    expected = sm.GLM(y, sm.add_constant(covariates.astype(float)), sm.families.Binomial()).fit()
    errors = (np.r_[fit.model.intercept, fit.model.coefficients] - expected.params) / expected.bse
    assert np.abs(errors).max() < 1e-3
    np.testing.assert_allclose(fit.log_likelihood, expected.llf, 1e-5)
    assert fit.status == jm.Status.CONVERGED


def test_regression_without_a_maximum(rng):
    model, (y, covariates) = jm.Regression(jm.Bernoulli()), logistic_data(rng)
    with pytest.raises(jm.FitError, match="no finite maximum"):
        jm.fit_stream(model, ragged(y, covariates=covariates * [1, 0]))
    covariates = rng.normal(size=(SIZE, 2)).astype(np.float32)
    separated = ragged(covariates[:, 0] > 0, covariates=covariates)
    assert jm.fit_stream(model, separated, throw=False).status == jm.Status.DEGENERATE


def test_passes_must_agree(rng):
    model, (y, covariates) = jm.Regression(jm.Bernoulli()), logistic_data(rng)
    spent = iter(ragged(y, covariates=covariates))
    with pytest.raises(ValueError, match="Pass 2 gave 0 rows"):
        jm.fit_stream(model, lambda: spent)
    with pytest.raises(ValueError, match="Pass 2 gave other values"):
        jm.fit_stream(model, lambda: ragged(rng.random(SIZE) < 0.5, covariates=covariates))


def mixture_data(rng):
    labels = rng.random(SIZE) < 0.3
    return np.where(labels, rng.normal(3, 0.7, SIZE), rng.normal(0, 1, SIZE)).astype(np.float32)


def em_step(x, weights, loc, scale):
    joint = weights * stats.norm.pdf(x[:, None].astype(float), loc, scale)
    shares = joint / joint.sum(1, keepdims=True)
    loc = x @ shares / shares.sum(0)
    return shares.mean(0), loc, np.sqrt(((x[:, None] - loc) ** 2 * shares).sum(0) / shares.sum(0))


def parameters(fit):
    return np.array([fit.model.weights, fit.model.components.loc, fit.model.components.scale])


def em_optimum(x):
    point = [0.7, 0.3], [0, 3], [1, 0.7]
    for _ in range(150):
        point = em_step(x, *point)
    return point


def test_mixture_in_any_order(rng, capsys):
    x = mixture_data(rng)
    expected = em_optimum(x)
    for rows in (x, np.sort(x)):
        fit = jm.fit_stream(jm.Mixture(jm.Normal(), 2), ragged(rows), progress=True)
        np.testing.assert_allclose(parameters(fit), expected, atol=1e-4)
        assert fit.status == jm.Status.CONVERGED
    assert "log-likelihood" in capsys.readouterr().err


@pytest.mark.slow
def test_mixture_of_few_rows(rng):
    x, model = mixture_data(rng)[:500], jm.Mixture(jm.Normal(), 2)
    fit = jm.fit_stream(model, np.array_split(x, 7))
    np.testing.assert_allclose(parameters(fit), parameters(jm.fit(model, x)), atol=1e-4)
    with pytest.raises(jm.FitError, match="distinct rows"):
        jm.fit_stream(model, [np.ones(250, np.float32)] * 2)


def test_plain_steps_are_exact(rng):
    x, point = mixture_data(rng), ([0.5, 0.5], [-1.0, 1.0], [1.0, 1.0])
    start = jm.Mixture(jm.Normal(*point[1:]), weights=point[0])
    steps = {"solver": jm.EM(accelerate=False), "start": start, "max_steps": 3}
    with pytest.warns(jm.ConvergenceWarning):
        fit = jm.fit_stream(jm.Mixture(jm.Normal(), 2), ragged(x), **steps)
    for _ in range(3):
        point = em_step(x, *point)
    np.testing.assert_allclose(parameters(fit), point, 1e-5)


def test_interrupted_fit_goes_on(rng):
    x, model, seen = mixture_data(rng), jm.Mixture(jm.Normal(), 2), []
    start = jm.Mixture(jm.Normal([-1.0, 1.0], [1.0, 1.0]), weights=[0.5, 0.5])

    def interrupted():
        if len(seen) == 2:
            raise KeyboardInterrupt
        yield from ragged(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        jm.fit_stream(model, interrupted, start=start, callback=seen.append)
    last = caught.value.fit
    assert last is seen[-1]
    assert last.status == jm.Status.MAX_STEPS
    np.testing.assert_allclose(parameters(last), em_step(x, [0.5, 0.5], [-1, 1], [1, 1]), 1e-5)
    resumed = jm.fit_stream(model, ragged(x), start=last.model)
    np.testing.assert_allclose(parameters(resumed), em_optimum(x), atol=1e-4)


def with_gaps(rng):
    x = rng.multivariate_normal([0, 1], [[1, 0.5], [0.5, 2]], SIZE)
    x[rng.random(x.shape) < 0.2] = np.nan
    x[:9_000] = np.nan
    return jm.MultivariateNormal(), x, {}, {"missing": "marginalize"}


def with_labels(rng):
    labels = rng.integers(2, size=SIZE)
    x = rng.normal(size=(SIZE, 2)) - 3 * labels[:, None]
    known = np.where(rng.random(SIZE) < 0.1, labels, -1)
    return jm.GaussianMixture(2), x, {"labels": known, "sample_weight": rng.random(SIZE)}, {}


def with_penalty(rng):
    covariates, offset = rng.normal(size=(SIZE, 2)), rng.normal(size=SIZE)
    y = rng.poisson(np.exp(covariates[:, 0] / 2 + offset))
    columns = {"covariates": covariates, "offset": offset}
    return jm.Regression(jm.Poisson()), y, columns, {"prior": jm.l2(1e4)}


def with_an_edge(rng):
    return jm.NegativeBinomial(), rng.binomial(10, 0.3, SIZE), {}, {}


def with_outliers(rng):
    return jm.GEV(), np.sort(stats.genextreme.rvs(0.3, size=SIZE, random_state=rng)), {}, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [with_gaps, with_labels, with_penalty, with_an_edge, with_outliers]
)
def test_iterative_fits_equal_those_in_memory(case, rng):
    model, x, columns, options = case(rng)
    streamed = jm.fit_stream(model, ragged(x, **columns), **options)
    whole = jm.fit(model, x, **columns, **options)
    for a, b in zip(*map(jax.tree.leaves, (streamed.model, whole.model)), strict=True):
        np.testing.assert_allclose(a, b, 2e-4, 1e-4)
    np.testing.assert_allclose(streamed.log_likelihood, whole.log_likelihood, 1e-5)
    assert streamed.status == whole.status


@pytest.mark.slow
def test_censored_batches(rng):
    time = 2 * rng.weibull(1.5, SIZE)
    lower, upper = np.minimum(time, 3), np.where(time < 3, time, np.inf)
    fit = jm.fit_stream(jm.Weibull(), list(map(jm.Censored, ragged(lower), ragged(upper))))
    shape, _, scale = stats.weibull_min.fit(
        stats.CensoredData.right_censored(lower, time > 3), floc=0
    )
    np.testing.assert_allclose([fit.model.concentration, fit.model.scale], [shape, scale], 2e-4)


@pytest.mark.slow
def test_likelihood_of_a_pytree(rng):
    u = rng.normal(size=SIZE)
    y = 2 * u + rng.normal(size=SIZE)
    model = jm.Likelihood(lambda slope, row: -((row["y"] - slope * row["x"]) ** 2) / 2)
    fit = jm.fit_stream(model, ragged(u, y=y), start=0.0)
    np.testing.assert_allclose(fit.model.params, u @ y / (u @ u), 1e-5)
