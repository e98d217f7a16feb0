"""The default search on large data, and model choice."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm
from jaxmle._numerics.threads import map_in_threads


def test_a_rare_component_is_found():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1, 120_000), rng.normal(-5, 1, 79_850), rng.normal(5, 0.5, 150)]
    fit = jm.fit(jm.Mixture(jm.Normal(), 3), rng.permutation(x))

    assert_allclose(fit.model.components.loc, [-5, 0, 5], atol=0.1)
    assert_allclose(fit.model.weights[2] * len(x), 150, atol=5)


def test_sixteen_unequal_components_reach_the_generating_likelihood():
    rng = np.random.default_rng(0)
    weights, loc = rng.dirichlet(np.full(16, 1.5)), 2 * rng.normal(size=(16, 16))
    x = loc[rng.choice(16, 200_000, p=weights)] + rng.normal(size=(200_000, 16))
    truth = jm.GaussianMixture(16, weights=weights, loc=loc, covariance=np.eye(16))

    assert jm.fit(jm.GaussianMixture(16), x).log_likelihood > jm.log_likelihood(truth, x)


@pytest.fixture(scope="module")
def overlapping():
    rng = np.random.default_rng(0)
    return np.r_[rng.normal(0, 1, 200), rng.normal(3, 1, 200), rng.normal(20, 1, 100)]


CANDIDATES = [jm.Mixture(jm.Normal(), count) for count in range(1, 10)]


def test_a_sweep_compiles_once_and_gives_ordinary_fits(overlapping, caplog):
    with jax.log_compiles():
        selection = jm.select(CANDIDATES, overlapping)
    assert caplog.text.count("Compiling jit(fit_rows)") == 1

    best = selection.best
    assert (best.model.num_components, best.num_params) == (3, 8)
    assert_allclose(jm.log_likelihood(best.model, overlapping), best.log_likelihood, rtol=1e-6)
    assert np.all(np.diff(best.model.components.loc) > 0)
    assert [row["num_params"] for row in selection.table] == list(range(2, 27, 3))
    assert_allclose(selection.fits[0].model.components.scale, [overlapping.std()], rtol=1e-6)
    assert "num_components=3" in repr(selection).splitlines()[1]


def test_icl_prefers_clusters_that_are_apart(overlapping):
    selection = jm.select(CANDIDATES, overlapping, criterion="icl")
    three = selection.fits[2]
    certainty = np.log(np.max(three.model.responsibilities(overlapping), 1)).sum()

    assert selection.best.model.num_components == 2
    assert_allclose(selection.scores[2], three.bic - 2 * certainty, rtol=1e-6)


def test_a_sweep_takes_the_callers_settings_to_its_threads():
    with jax.enable_x64(True):
        found = list(map_in_threads(lambda n: (n, jax.numpy.ones(1).dtype), range(5)))
    assert found == [(n, np.float64) for n in range(5)]


def test_a_degenerate_candidate_is_listed_and_never_picked():
    x = np.r_[np.random.default_rng(4).normal(size=400), 50]
    selection = jm.select([*CANDIDATES, jm.Normal(loc=0)], x, criterion="aic")

    assert selection.table[1]["status"] == "DEGENERATE"
    assert selection.scores[1] == np.inf
    assert selection.best.converged
    with pytest.raises(ValueError, match="row 0"):
        jm.select(CANDIDATES, np.r_[np.nan, x])
    with pytest.raises(jm.FitError, match="No candidate"):
        jm.select(CANDIDATES, np.ones(400))
