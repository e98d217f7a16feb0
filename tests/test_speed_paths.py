"""The paths that exist for speed give the answers of the plain ones."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxmle as jm
from jaxmle._numerics import blocks, linalg, reductions

LARGE = 270_000


@pytest.mark.parametrize("size", [1, 2, 3])
def test_tiny_eigenproblems(size, dtype):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(500, size, size)) * 10.0 ** rng.integers(-3, 3, (500, 1, size))
    special_cases = [np.eye(size), np.zeros((size, size)), np.ones((size, size))]
    matrices = np.r_[roots + roots.mT, roots @ roots.mT, special_cases].astype(dtype)
    values, vectors = map(np.asarray, jax.jit(linalg.eigh)(matrices))

    error = 16 * np.finfo(dtype).eps
    bound = error * np.abs(matrices).max((1, 2))
    assert np.all(np.abs(values - np.linalg.eigvalsh(matrices.astype(float))).max(1) <= bound)
    assert np.all(np.abs(matrices @ vectors - vectors * values[:, None]).max((1, 2)) <= bound)
    assert np.abs(vectors.mT @ vectors - np.eye(size)).max() <= error


@pytest.mark.parametrize(
    ("model", "bad_values"),
    [
        (jm.Exponential(), [np.nan, np.inf, -1]),
        (jm.Gamma(), [0, -1, -1e-3, -1e9, np.inf, np.nan]),
        (jm.Normal(), [np.inf, np.nan]),
        (jm.Beta(), [0, 1, 1.01, -0.01, 1e9, np.nan]),
        (jm.VonMises(), [np.inf, np.nan]),
        (jm.Laplace(), [np.inf, -np.inf, np.nan]),
        (jm.Poisson(), [0.5, -1]),
        (jm.Categorical(num_categories=6), [6, 2.5]),
        (jm.Binomial(6), [7]),
        (jm.Weibull(), [0, -np.inf]),
    ],
    ids=repr,
)
def test_one_bad_row_among_many_is_found(model, bad_values):
    x = np.random.default_rng(0).integers(1, 6, LARGE).astype(np.float32)
    x /= 8 if isinstance(model, jm.Beta) else 1
    fit = jm.fit(model, x)
    assert fit.converged
    values, counts = np.unique(x, return_counts=True)
    assert_allclose(fit.log_likelihood, counts @ np.asarray(fit.model.log_prob(values)), rtol=2e-6)
    for value in bad_values:
        x[54_321] = value
        with pytest.raises(ValueError, match="row 54321"):
            jm.fit(model, x)


def test_many_equal_rows_are_degenerate_until_one_differs():
    x = np.full(LARGE, 3.3, np.float32)
    assert jm.fit(jm.Normal(), x, throw=False).status == jm.Status.DEGENERATE
    x[54_321] = 1000
    assert_allclose(jm.fit(jm.Normal(), x).model.scale, x.std(dtype=float), rtol=1e-4)


def test_lanes_that_do_not_fill_their_groups():
    sets = np.random.default_rng(0).gamma(2, 3, (331, 100)).astype(np.float32)
    sets[200, 5] = np.nan
    fits = jax.vmap(lambda x: jm.fit(jm.Normal(), x))(sets)

    assert np.flatnonzero(~fits.converged).tolist() == [200]
    assert_allclose(fits.model.scale, sets.std(1), rtol=1e-5)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("rows", [9000, 1000], ids=["shared features", "centred"])
def test_one_gaussian_step(rows, kind):
    rng = np.random.default_rng(0)
    loc = 2 * rng.normal(size=(3, 4))
    x = loc[rng.integers(3, size=rows)] + rng.normal(size=(rows, 4))
    start = jm.GaussianMixture(3, kind, weights=[1 / 3] * 3, loc=loc, covariance=np.eye(4))
    once = {"solver": jm.EM(accelerate=False), "start": start, "max_steps": 1, "throw": False}
    normals = jm.fit(jm.GaussianMixture(3, kind), x, **once).model.components

    shares = special.softmax([stats.multivariate_normal(mean).logpdf(x) for mean in loc], 0)
    expected = np.array([np.cov(x.T, aweights=share, ddof=0) for share in shares])
    if kind != "full":
        variances = np.diagonal(expected, axis1=1, axis2=2)
        variances = variances if kind == "diag" else variances.mean(1, keepdims=True)
        expected = variances[..., None] * np.eye(4)
    assert_allclose(normals.covariance, expected, atol=2e-5)


@pytest.mark.parametrize("length", [7, 100, 512])
def test_quick_reductions(length):
    values = np.random.default_rng(length).normal(size=(length % 19, length)).astype(np.float32)

    @jax.jit
    def reduce(values):
        sums = reductions.row_sums([values, values**2])
        return sums, reductions.winner(values), reductions.best_rows(values)

    sums, winners, best = reduce(values)
    assert_allclose(sums, [values.sum(1), (values**2).sum(1)], rtol=1e-5, atol=1e-4)
    assert np.array_equal(winners, values.argmax(0))
    assert np.array_equal(best, values.argmax(1))


def test_binned_rows_lead_to_the_maximum_of_the_rows():
    rng, size = np.random.default_rng(0), 140_000
    second = rng.random((size, 1)) < 0.3
    covariance = np.array([[1, 0.5], [0.5, 1.25]])
    noise = rng.multivariate_normal([0, 0], covariance, size)
    weight = rng.integers(0, 3, size)

    # The second component overlaps the first, and then is thinner than a cell.
    for scale in (1, 1e-3):
        x = np.where(second, 1.5 + scale * noise, noise).astype(np.float32)
        generating = 0.7 * stats.multivariate_normal.pdf(x, [0, 0], covariance)
        generating += 0.3 * stats.multivariate_normal.pdf(x, [1.5, 1.5], scale**2 * covariance)
        fit = jm.fit(
            jm.GaussianMixture(2), np.where(weight[:, None], x, np.nan), sample_weight=weight
        )
        weights, normals = np.asarray(fit.model.weights), jax.device_get(fit.model.components)
        parts = zip(np.float64(normals.loc), np.float64(normals.covariance), strict=True)
        joint = np.log(weights)[:, None] + [stats.multivariate_normal(*p).logpdf(x) for p in parts]
        shares = special.softmax(joint, 0) * weight

        assert fit.converged
        assert fit.log_likelihood > np.log(generating) @ weight
        assert_allclose(fit.log_likelihood, special.logsumexp(joint, 0) @ weight, rtol=1e-6)
        assert_allclose(shares @ x / shares.sum(1, keepdims=True), normals.loc, atol=2e-6)


def test_barely_distinct_components_never_collapse():
    rng, size = np.random.default_rng(8), 1_000_000
    loc, labels = 1.2 * rng.normal(size=3), rng.choice(3, size)
    scale = rng.uniform(0.7, 1.3, 3)
    x = rng.normal(loc[labels], scale[labels]).astype(np.float32)
    single = stats.norm(x.mean(dtype=float), x.std(dtype=float)).logpdf(x).sum()

    for seed in range(11):
        fit = jm.fit(jm.Mixture(jm.Normal(), 3), x, key=jax.random.key(seed))
        normals = fit.model.components
        weights, loc, scale = np.float64([fit.model.weights, normals.loc, normals.scale])
        found = np.log(stats.norm.pdf(x[:, None], loc, scale) @ weights).sum()
        assert fit.converged
        assert found > single
        assert_allclose(fit.log_likelihood, found, rtol=1e-6)


def test_programs_lower_for_accelerators_without_callbacks():
    def fit(x):
        return jm.fit(jm.Gamma(), x).log_likelihood

    x = jax.ShapeDtypeStruct((3, 10**6), np.float32)
    traced = jax.jit(jax.vmap(fit)).trace(x)
    on_cpu, on_gpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "cuda"))
    lanes = "3x245x4096xf32"
    assert lanes in on_gpu
    assert lanes not in on_cpu
    assert "callback" not in on_cpu + on_gpu


def test_progress(capsys):
    x = np.random.default_rng(0).gumbel(size=(2, 50))
    fits = jax.vmap(lambda x: jm.fit(jm.Gumbel(), x, progress=True))(x)
    assert_allclose(fits.model.loc, [stats.gumbel_r.fit(row)[0] for row in x], atol=1e-4)
    assert " passes" in capsys.readouterr().err

    jm.select([jm.Normal(), jm.Normal(loc=0)], x[0], progress=True)
    assert "2/2" in capsys.readouterr().err


def test_a_large_regression_in_stages():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(LARGE, 4)), rng.random(LARGE) < 0.1].astype(np.float32)
    y = rng.poisson(np.exp(x @ [0.3, -0.2, 0.1, 0, 0.5]))

    def check(x):
        fit = jm.fit(jm.Regression(jm.Poisson()), y, covariates=x)
        expected = sm.Poisson(y, sm.add_constant(x.astype(float))).fit(disp=0)
        errors = np.r_[fit.model.intercept, fit.model.coefficients] - expected.params
        assert np.abs(errors / expected.bse).max() < 3e-3
        assert_allclose(fit.log_likelihood, expected.llf, rtol=1e-6)

    check(x)
    # Now the last column marks two rows, which the sample misses: first soundly, then not.
    x[:, -1] = np.isin(np.arange(LARGE), [100_001, 100_002])
    y[[100_001, 100_002]] = 9
    check(x)
    y[[100_001, 100_002]] = 0
    with pytest.raises(jm.FitError):
        check(x)


def test_a_large_sample_with_a_bounded_support():
    x = stats.genextreme(0.4).rvs(LARGE, np.random.default_rng(0)).astype(np.float32)
    fit = jm.fit(jm.GEV(), x)
    found = np.array([-fit.model.concentration, fit.model.loc, fit.model.scale], float)

    def log_likelihood(values):
        return stats.genextreme.logpdf(x.astype(float), *values).sum()

    assert_allclose(fit.log_likelihood, log_likelihood(found), rtol=1e-6)
    for step in np.r_[np.eye(3), -np.eye(3)] * 1e-4:
        assert log_likelihood(found + step) < log_likelihood(found)


def test_the_accelerators_branches_give_the_same_sums(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *a, cpu, default: default(*a))
    monkeypatch.setattr(blocks, "_MAX_ELEMENTS_IN_LANES", 4 * 16_384 + 8)
    x = np.random.default_rng(0).random(LARGE + 1, np.float32)

    def term(block, fresh):
        return {"count": fresh.sum(dtype=np.float32), "squares": (fresh * block**2).sum()}

    for total in (blocks.sum_blocks, blocks.sum_brief_blocks, blocks.sum_copied_blocks):
        sums = jax.jit(lambda x, total=total: total(term, x, 1))(x)
        assert sums["count"] == len(x)
        assert_allclose(sums["squares"], np.sum(x.astype(float) ** 2), rtol=3e-7)
    assert np.array_equal(jax.jit(lambda x: blocks.map_blocks(lambda b: 2 * b, x, 1))(x), 2 * x)
