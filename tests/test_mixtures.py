"""Mixtures: their likelihoods, EM's step, and what may be held, shared or labelled."""

import jax
import numpy as np
import optax
import pytest
from families import FAMILIES
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import mixture

import jaxmle as jm

RNG = np.random.default_rng(0)
X = np.r_[RNG.normal(0, 1, 200), RNG.normal(6, 1, 100)]
LABELS = np.repeat([0, 1], [200, 100])
TRUTH = jm.Mixture(jm.Normal([0, 6], [1, 2]), weights=[0.7, 0.3])
TWO = jm.Mixture(jm.Normal(), 2)
JOINT = stats.norm([0, 6], [1, 2]).logpdf(X[:, None]) + np.log([0.7, 0.3])


def blobs(rows, columns, count, spacing, dtype=np.float32):
    rng = np.random.default_rng(1)
    means = spacing * np.stack([rng.permutation(count) for _ in range(columns)], 1)
    labels = rng.integers(count, size=rows)
    noise = rng.normal(size=(rows, columns)) @ (np.eye(columns) + 0.3)
    return (means[labels] + noise).astype(dtype), means, labels


def test_observed_complete_and_semi_supervised_likelihoods(dtype):
    observed, complete = special.logsumexp(JOINT, 1), JOINT[np.arange(300), LABELS]
    some = np.where(np.arange(300) % 3, -1, LABELS)

    assert_allclose(TRUTH.log_prob(X), observed, rtol=1e-6)
    assert_allclose(jm.log_likelihood(TRUTH, X), observed.sum(), rtol=1e-6)
    assert_allclose(jm.log_likelihood(TRUTH, X, labels=LABELS), complete.sum(), rtol=1e-6)
    expected = np.where(some < 0, observed, complete).sum()
    assert_allclose(jm.log_likelihood(TRUTH, X, labels=some), expected, rtol=1e-6)


def test_responsibilities_and_predictions():
    assert_allclose(TRUTH.responsibilities(X), special.softmax(JOINT, 1), atol=1e-6)
    assert np.array_equal(TRUTH.predict(X), JOINT.argmax(1))
    with pytest.raises(ValueError, match="row 1"):
        TRUTH.predict([0.0, np.nan])


@pytest.mark.parametrize(
    "model", [TRUTH, jm.Mixture([jm.Normal(0, 1), jm.Normal(6, 2)], weights=[0.7, 0.3])]
)
def test_ancestral_sampling(model):
    x, labels = map(np.asarray, model.sample_with_labels(jax.random.key(0), (100, 200)))

    assert np.array_equal(model.sample(jax.random.key(0), (100, 200)), x)
    assert stats.binomtest(int(labels.sum()), labels.size, 0.3).pvalue > 1e-3
    assert stats.kstest(x[labels == 0], stats.norm(0, 1).cdf).pvalue > 1e-3
    assert stats.kstest(x[labels == 1], stats.norm(6, 2).cdf).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_plain_steps_equal_scikit_learns(covariance_type, x64):
    x, means, _ = blobs(9_001, 3, 4, 1.5, np.float64)
    precisions = {"full": [np.eye(3)] * 4, "tied": np.eye(3), "diag": np.ones((4, 3))}
    weights = np.full(4, 0.25)
    peer = mixture.GaussianMixture(
        4,
        covariance_type=covariance_type,
        weights_init=weights,
        means_init=means,
        precisions_init=precisions.get(covariance_type, np.ones(4)),
        reg_covar=0,
        tol=0,
        max_iter=3,
    ).fit(x)
    start = jm.GaussianMixture(4, weights=weights, loc=means, covariance=np.eye(3))
    steps = {"solver": jm.EM(accelerate=False), "tol": 0, "max_steps": 3, "throw": False}
    fit = jm.fit(jm.GaussianMixture(4, covariance_type), x, start=start, **steps)

    assert fit.num_steps == 3
    assert fit.model.components.covariance.shape == (4, 3, 3)
    assert_allclose(fit.model.components.loc, peer.means_, rtol=1e-9)
    assert_allclose(fit.bic, peer.bic(x), rtol=1e-10)


def test_distant_clusters_stay_accurate_in_float32_without_an_n_by_k_array():
    def fit(x, means):
        start = jm.GaussianMixture(12, weights=np.full(12, 1 / 12), loc=means, covariance=np.eye(2))
        return jm.fit(jm.GaussianMixture(12), x, start=start)

    x, means, _ = blobs(400_003, 2, 12, 1.0)
    compiled = jax.jit(fit).lower(x, means).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes
    for spacing in (100.0, 1e3, 1e4):
        x, means, labels = blobs(400_003, 2, 12, spacing)
        expected = [np.cov(x[labels == k].T.astype(float), bias=True) for k in range(12)]
        assert_allclose(compiled(x, means).model.components.covariance, expected, rtol=2e-5)


def test_labels_fix_the_order_and_give_each_group_its_own_fit():
    fit = jm.fit(TWO, X, labels=1 - LABELS)
    assert_allclose(fit.model.weights, [1 / 3, 2 / 3], rtol=1e-6)
    assert_allclose(fit.model.components.scale, [X[200:].std(), X[:200].std()], rtol=1e-5)

    few = jm.fit(TWO, X, labels=np.where(np.arange(300) % 100, -1, 1 - LABELS))
    assert_allclose(few.model.components.loc, [5.8885, 0.0288], atol=1e-3)
    with pytest.raises(ValueError, match="labels is 2 in row 200"):
        jm.fit(TWO, X, labels=2 * LABELS)


def test_held_values_keep_their_order():
    x = X + 14 * LABELS
    fit = jm.fit(jm.Mixture(jm.Normal(loc=[20.0, 0.0]), weights=[0.3, 0.7]), x)

    assert fit.model.components.loc.tolist() == [20, 0]
    assert fit.num_params == 2
    expected = [np.sqrt(np.mean((X[200:] - 6) ** 2)), np.sqrt(np.mean(X[:200] ** 2))]
    assert_allclose(fit.model.components.scale, expected, rtol=1e-5)


def test_the_weight_of_an_absent_known_component_is_zero():
    fit = jm.fit(jm.Mixture(jm.Normal([0.0, 6.0, 12.0], 1.0)), X)

    assert fit.status == jm.Status.BOUNDARY
    assert_allclose(fit.model.weights, [2 / 3, 1 / 3, 0], atol=0.005)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (jm.Mixture([jm.Normal(), jm.Exponential()]), 4),
        (jm.Mixture(jm.Logistic(), 2, shared="scale"), 4),
    ],
    ids=["list", "shared"],
)
def test_em_ends_where_the_score_is_zero(model, size, x64):
    x = np.r_[RNG.normal(-4, 1, 100), RNG.exponential(2, 200)]
    fit = jm.fit(model, x)
    vector, rebuild = jm.unconstrain(fit.model)

    assert fit.num_params == size
    assert_allclose(fit.model.weights, [1 / 3, 2 / 3], atol=0.05)
    assert_allclose(jax.jit(jax.grad(lambda v: jm.nll(rebuild(v), x)))(vector), 0, atol=1e-4)


@pytest.mark.parametrize("solver", [optax.adam(0.05), jm.Lagrangian()], ids=["adam", "lagrangian"])
def test_other_solvers_reach_ems_optimum(solver):
    fit = jm.fit(TWO, X, solver=solver)

    assert_allclose(fit.log_likelihood, -618.51271, atol=1e-3)
    assert_allclose(fit.model.components.loc, [0.028849, 5.888498], atol=1e-3)
    if isinstance(solver, jm.Lagrangian):
        assert_allclose(fit.multipliers, [300], rtol=1e-5)


def test_acceleration_cuts_the_passes_fivefold(dtype):
    rng = np.random.default_rng(3)
    x = np.r_[rng.normal(0, 1, 800), rng.normal(2.5, 1, 200)]
    start = jm.Mixture(jm.Normal([0, 2], 1), weights=[0.7, 0.3])
    plain, fast = (jm.fit(TWO, x, start=start, solver=jm.EM(accelerate=a)) for a in (False, True))

    assert_allclose([plain.model.weights[1], fast.model.weights[1]], 0.144015, atol=1e-4)
    assert 5 * fast.num_steps <= plain.num_steps


@pytest.mark.parametrize("code", ["EVI", "VEE", "EVE", "VVE", "EVV"])
def test_a_structure_is_kept_climbs_and_ends_at_its_own_maximum(code, x64):
    x, means, _ = blobs(250, 3, 2, 2, np.float64)
    x[x[:, 0] > x[:, 0].mean()] *= [1, 2, 0.5]
    model = jm.GaussianMixture(2, code)
    start = jm.GaussianMixture(2, weights=[0.5, 0.5], loc=means, covariance=np.diag([1, 2, 3]))
    fits = [jm.fit(model, x, start=start, max_steps=n, throw=False) for n in (*range(15), 5000)]
    assert np.diff([fit.log_likelihood for fit in fits]).min() > -1e-10

    first, second = np.asarray(fits[-1].model.components.covariance)
    volumes = np.linalg.det([first, second]) ** (1 / 3)
    shapes = np.linalg.eigvalsh([first, second]) / volumes[:, None]
    assert np.isclose(*volumes) == (code[0] == "E")
    assert np.allclose(*shapes) == (code[1] == "E")
    assert np.allclose(first @ second, second @ first) == (code[2] != "V")

    vector, rebuild = jm.unconstrain(fits[-1].model)
    assert len(vector) == fits[-1].num_params
    assert_allclose(jax.jit(jax.grad(lambda v: jm.nll(rebuild(v), x)))(vector), 0, atol=1e-4)


def test_marginal_times_conditional_is_the_joint():
    covariance = [np.eye(3) + 0.5, np.diag([1, 2, 3]) - 0.3]
    joint = jm.GaussianMixture(
        2, weights=[0.4, 0.6], loc=[[0, 0, 0], [1, 2, 3]], covariance=covariance
    )
    point = np.array([0.3, 1.0, 2.0])
    marginal = joint.marginal(1).log_prob(point[1:2])

    expected = np.log(stats.norm([0, 2], np.sqrt([1.5, 1.7])).pdf(1) @ [0.4, 0.6])
    assert_allclose(marginal, expected, rtol=1e-6)
    conditional = joint.conditional(1, point[1]).log_prob(point[::2])
    assert_allclose(marginal + conditional, joint.log_prob(point), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family_is_a_component(family):
    x, labels = family.data(600, np.float32), np.arange(600) % 2
    start = jm.Mixture(family.model(), weights=[0.3, 0.7])
    fit = jm.fit(jm.Mixture(family.template(), 2), x, labels=labels, start=start)
    apart = [jm.fit(family.template(), x[labels == k]).log_likelihood for k in (0, 1)]

    assert_allclose(fit.log_likelihood, sum(apart) + 600 * np.log(0.5), atol=2e-3)
