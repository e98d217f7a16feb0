import accuracy
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import FAMILIES, log_density
from scipy import special, stats

import jaxmle as jm
from jaxmle._core.distribution import Estimator
from jaxmle._core.rows import Rows

ROWS = 1024


def each(condition=lambda family: True):
    chosen = [family for family in FAMILIES if condition(family)]
    return pytest.mark.parametrize("family", chosen, ids=[family.name for family in chosen])


def has_tails(family):
    return family.kind.log_cdf is not jm.Distribution.log_cdf


def on_host(model, names):
    return {name: np.asarray(getattr(model, name), float) for name in names}


def directions(name, value):
    """Changes that keep a parameter in its domain."""
    if value.ndim == 0:
        return [max(abs(value), 0.5) * (0.1 if name == "probs" else 1)]
    units = np.eye(len(value))
    if value.ndim == 2:
        return [np.outer(a, b) + np.outer(b, a) for i, a in enumerate(units) for b in units[i:]]
    return list(units[1:] - units[0]) if name == "probs" else list(units)


def assert_maximum(family, fit, x, free, distance):
    """By SciPy's density, the score is within `distance` standard errors of zero."""
    values = on_host(fit.model, family.truth)

    def log_likelihood(**changes):
        return log_density(family.scipy(**values | changes, **family.constants), x).sum()

    assert fit.status == jm.Status.CONVERGED
    peak = log_likelihood()
    np.testing.assert_allclose(fit.log_likelihood, peak, rtol=distance * 1e-2)
    for name in free:
        for direction in directions(name, values[name]):
            up, down = (
                log_likelihood(**{name: values[name] + step * direction}) for step in (1e-5, -1e-5)
            )
            if family.kind is jm.Laplace and name == "loc":
                assert values[name] == pytest.approx(np.median(x), rel=1e-6)
            else:
                assert abs(up - down) / 2 <= distance * np.sqrt(2 * peak - up - down), name


def test_the_table_has_every_family():
    exported = (getattr(jm, name) for name in jm.__all__)
    kinds = {k for k in exported if isinstance(k, type) and "._families." in k.__module__}
    assert kinds - {jm.NormalInverseWishart} == {family.kind for family in FAMILIES}


@each()
def test_log_prob_and_two_derivatives_match_mpmath(family, dtype):
    count = len(family.points[0]) - family.num_data
    found = accuracy.errors(family.at, family.density, family.points, count, dtype, floor=1)
    accuracy.assert_accurate(found, family.points, family.tolerance * np.finfo(dtype).eps)


@each()
def test_log_prob_outside_the_support_and_on_the_edges(family):
    inside = family.data(8, np.float32)
    inside[0] = 0 if family.edges and family.kind.support.discrete else inside[0]
    x = np.concatenate([inside, np.float32(family.outside), np.nan * inside[:1]])

    @jax.jit
    def evaluate(model):
        # In a mixture, an impossible row has a zero cotangent.
        values, pull_back = jax.vjp(lambda model: model.log_prob(x), model)
        return values, pull_back(jnp.isfinite(values).astype(values.dtype))

    for changes, limit in [({}, family.oracle), *family.edges]:
        values, gradient = evaluate(family.model(**changes))
        np.testing.assert_allclose(values[:8], log_density(limit, inside), rtol=2e-6, atol=1e-6)
        np.testing.assert_array_equal(values[8:], [-np.inf] * len(family.outside) + [np.nan])
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@each(has_tails)
def test_tails_match_scipy(family, dtype):
    levels = [1e-30, 1e-6, 0.3]
    x = np.concatenate([family.oracle.ppf(levels), family.oracle.isf(levels)]).astype(dtype)
    x = np.concatenate([x, np.array([*family.outside, np.nan], dtype)])
    model = family.model()
    lower, upper = jax.jit(lambda x: (model.log_cdf(x), model.log_sf(x)))(x)
    x, rtol = x.astype(float), 1000 * np.finfo(dtype).eps
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(lower, family.oracle.logcdf(x), rtol=rtol)
        np.testing.assert_allclose(upper, family.oracle.logsf(x), rtol=rtol)


def moments(family):
    """SciPy's mean and variance, which its distributions give in several ways."""
    oracle = family.oracle
    if family.kind is jm.VonMises:
        loc, k = family.truth.values()
        return loc, 1 - special.i1(k) / special.i0(k)
    if family.kind is jm.MultivariateNormal:
        return oracle.mean, np.diag(oracle.cov)
    if family.kind is jm.MultivariateStudentT:
        return oracle.loc, np.diag(oracle.shape) * stats.t.var(oracle.df)
    return oracle.mean(), np.diag(oracle.cov()) if hasattr(oracle, "cov") else oracle.var()


@each()
def test_mean_and_variance_match_scipy(family):
    found = jax.jit(lambda model: (model.mean, model.variance))(family.model())
    np.testing.assert_allclose(found, moments(family), rtol=5e-6)


@each()
def test_samples_are_distributed_as_scipys(family):
    ours = np.asarray(family.model().sample(jax.random.key(0), 20_000)).reshape(20_000, -1)
    theirs = family.data(20_000).reshape(20_000, -1)
    mixing = np.arange(1.0, ours.shape[1] + 1) ** 2
    assert stats.ks_2samp(ours @ mixing, theirs @ mixing, method="asymp").pvalue > 1e-3


def padded_fit(template, x, weight=None, **options):
    """Of up to `ROWS` rows, so that every test of a family shares one program."""
    weight = np.ones(len(x)) if weight is None else weight
    hidden = np.full((ROWS - len(x), *x.shape[1:]), np.nan, x.dtype)
    weight = np.r_[weight, np.zeros(len(hidden))]
    return jm.fit(template, np.r_[x, hidden], sample_weight=weight, **options)


@each()
def test_fit_is_the_maximum_and_weights_equal_repetition(family):
    x = family.data(ROWS // 2, np.float32)
    weight = np.random.default_rng(1).integers(0, 4, len(x))
    repeated = np.repeat(x, weight, 0)
    fit, weighted = (padded_fit(family.template(), *data) for data in ((repeated,), (x, weight)))
    assert_maximum(family, fit, repeated, family.truth, 2e-3)
    for name, value in on_host(fit.model, family.truth).items():
        np.testing.assert_allclose(getattr(weighted.model, name), value, rtol=5e-4, atol=1e-4)
        np.testing.assert_allclose(value, family.truth[name], rtol=0.35, atol=0.15)


def holdings(family):
    """Each parameter in turn where the family's own estimator sees to it; else the first."""
    names = list(family.truth)
    if len(names) == 1:
        return [None]
    return names[:1] if family.kind._estimator is Estimator.NONE else names


@pytest.mark.parametrize(
    ("family", "name"),
    [(family, name) for family in FAMILIES for name in holdings(family)],
    ids=lambda value: getattr(value, "name", value),
)
def test_fit_in_float64_with_a_parameter_held(family, name, x64):
    x, held = family.data(61), {name: 1.2 * family.truth[name]} if name else {}
    fit = jm.fit(family.template(**held), x)
    np.testing.assert_equal(on_host(fit.model, held), held)
    assert_maximum(family, fit, x, family.truth.keys() - held.keys(), 1e-4)


@each(lambda family: family.kind._estimator is Estimator.NONE)
def test_start_keeps_held_values_and_gives_an_outlier_a_likelihood(family):
    x = np.r_[family.data(63, np.float32), np.float32(1e4)]
    rows = Rows(jnp.asarray(x), jnp.ones_like(x))
    templates = [family.template(**{name: value}) for name, value in family.truth.items()]
    starts = jax.jit(lambda templates: [one._start(rows) for one in templates])(templates)
    for (name, value), start in zip(family.truth.items(), starts, strict=True):
        assert getattr(start, name) == np.float32(value)
        oracle = family.scipy(**on_host(start, family.truth))
        assert np.all(log_density(oracle, x) > -1e30)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@each(lambda family: "scale" in family.truth and family.kind is not jm.LogNormal)
def test_fit_follows_the_units(family, unit):
    x = family.data(200, np.float32)
    fit, scaled = (padded_fit(family.template(), data) for data in (x, x * np.float32(unit)))
    for name, value in on_host(fit.model, family.truth).items():
        factor = unit if name in ("loc", "scale") else 1
        np.testing.assert_allclose(getattr(scaled.model, name), value * factor, rtol=1e-3)


@pytest.mark.parametrize(
    ("template", "oracle"),
    [
        (jm.Gamma(), stats.gamma(1e7)),
        (jm.Gamma(), stats.gamma(0.1, scale=1e8)),
        (jm.Beta(), stats.beta(2e6, 1e6)),
        (jm.Beta(), stats.beta(0.5, 1e7)),
        (jm.Dirichlet(), stats.dirichlet([1e6, 2e6, 1e6])),
        (jm.Dirichlet(), stats.dirichlet([0.1, 0.1, 0.2])),
        (jm.VonMises(), stats.vonmises(1e7, 3.14)),
    ],
)
def test_extreme_concentrations_in_float32_beat_the_truth(template, oracle):
    x = oracle.rvs(size=500, random_state=np.random.default_rng(0)).astype(np.float32)
    fit = padded_fit(template, x)
    family = next(family for family in FAMILIES if family.kind is type(template))
    value = log_density(family.scipy(**on_host(fit.model, family.truth)), x).sum()
    assert fit.status == jm.Status.CONVERGED
    assert value > log_density(oracle, x).sum()
    np.testing.assert_allclose(fit.log_likelihood, value, atol=0.02)


@pytest.mark.parametrize(
    ("template", "x", "name", "edge"),
    [
        (jm.StudentT(), np.random.default_rng(0).uniform(size=200), "df", np.inf),
        (jm.MultivariateStudentT(), np.random.default_rng(0).uniform(size=(200, 3)), "df", np.inf),
        (
            jm.NegativeBinomial(),
            np.random.default_rng(15).binomial(10, 0.5, 200),
            "concentration",
            np.inf,
        ),
        (jm.VonMises(), np.arange(4) * np.pi / 2, "concentration", 0),
        (jm.Poisson(), np.zeros(5), "rate", 0),
        (jm.Geometric(), np.zeros(5), "probs", 1),
    ],
)
def test_maximum_on_an_edge(template, x, name, edge):
    fit = padded_fit(template, x.astype(np.float32))
    assert fit.status == jm.Status.BOUNDARY
    assert getattr(fit.model, name) == edge


@pytest.mark.parametrize(
    ("template", "x", "message"),
    [
        (jm.Gamma(), [3.3] * 20, "no spread"),
        (jm.Weibull(), [3.3] * 20, "no spread"),
        (jm.Beta(), [0.3] * 20, "no spread"),
        (jm.Exponential(), [0] * 20, "Every value is 0"),
        (jm.NegativeBinomial(), [0] * 20, "Every count is 0"),
        (jm.GEV(), [0, 2, 2.9, 3], "end of the support"),
    ],
)
def test_no_maximum_is_explained(template, x, message):
    with pytest.raises(jm.FitError, match=message):
        padded_fit(template, np.float32(x))


def test_laplace_finds_the_median_of_rows_beyond_its_sample():
    x = np.random.default_rng(0).standard_cauchy(20_001).astype(np.float32)
    for data in (x, np.round(x), x + np.float32(1e3) * (x > 0.1)):
        model, median = jm.fit(jm.Laplace(), data).model, np.median(data)
        np.testing.assert_allclose(model.loc, median, atol=1e-5 * model.scale)
        np.testing.assert_allclose(model.scale, np.abs(data - median).mean(dtype=float), rtol=1e-5)


def test_binomial_with_trials_for_each_row():
    trials = np.random.default_rng(0).integers(1, 30, 50)
    x = np.random.default_rng(1).binomial(trials, 0.3)
    fit, probs = jm.fit(jm.Binomial(trials), x), x.sum() / trials.sum()
    np.testing.assert_allclose(fit.model.probs, probs, rtol=1e-6)
    np.testing.assert_allclose(fit.log_likelihood, stats.binom.logpmf(x, trials, probs).sum(), 1e-6)


@pytest.mark.parametrize(
    ("model", "oracle"),
    [
        (jm.Poisson(0.05), stats.poisson(0.05)),
        (jm.Poisson(1e7), stats.poisson(1e7)),
        (jm.Binomial(1e7, 1e-6), stats.binom(10**7, 1e-6)),
        (jm.Binomial(1e7, 0.75), stats.binom(10**7, 0.75)),
    ],
)
def test_extreme_counts_are_sampled_exactly(model, oracle):
    x = np.asarray(model.sample(jax.random.key(0), 20_000))
    levels = oracle.cdf(x - 1) + np.random.default_rng(0).random(len(x)) * oracle.pmf(x)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


def test_small_shapes_give_no_zeros():
    assert jm.Gamma(0.01, 1.0).sample(jax.random.key(0), 20_000).min() > 0


def test_moments_do_not_cancel_near_the_gumbel():
    found = jax.jit(lambda model: (model.mean, model.variance))(jm.GEV(0.0, 1.0, 1e-7))
    np.testing.assert_allclose(found, (np.euler_gamma, np.pi**2 / 6), rtol=2e-6)
