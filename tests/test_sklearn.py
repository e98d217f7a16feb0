"""The adapter stands in for scikit-learn's class. Quick tests share one compiled search."""

import pickle

import numpy as np
import pytest
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxmle.sklearn import GaussianMixture

RNG = np.random.default_rng(0)
X = np.r_[RNG.normal(0, 1, (70, 2)) @ [[1, 0.5], [0, 1]], RNG.normal(5, 0.5, (50, 2))]
KINDS = ["full", "tied", "diag", "spherical"]


def theirs(size, x=X, **settings):
    exact = {"tol": 1e-12, "reg_covar": 0, "max_iter": 1000, "random_state": 0}
    return mixture.GaussianMixture(size, **exact | settings).fit(x)


def assert_same_fit(ours, reference):
    fitted = {name for name in vars(reference) if name.endswith("_")}
    assert {name for name in vars(ours) if name.endswith("_")} == fitted
    order = np.argsort(reference.means_[:, 0])
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        expected = getattr(reference, name)
        tied = ours.covariance_type == "tied" and name not in ("weights_", "means_")
        expected = expected if tied else expected[order]
        np.testing.assert_allclose(getattr(ours, name), expected, 1e-3, 1e-4, strict=True)
    assert ours.converged_ and len(ours.lower_bounds_) == ours.n_iter_
    for method in ("score", "aic", "bic"):
        assert getattr(ours, method)(X) == pytest.approx(getattr(reference, method)(X), rel=1e-4)


def test_names():
    assert GaussianMixture().get_params().keys() == mixture.GaussianMixture().get_params().keys()


@pytest.mark.parametrize("kind", KINDS)
def test_one_component(kind):
    settings = {"covariance_type": kind, "reg_covar": 0.1}
    assert_same_fit(GaussianMixture(**settings).fit(X), theirs(1, **settings))


@pytest.mark.parametrize(
    "kind", ["full", *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])]
)
def test_two_components(kind):
    ours, reference = GaussianMixture(2, covariance_type=kind), theirs(2, covariance_type=kind)
    assert list(ours.fit_predict(X)) == [0] * 70 + [1] * 50
    assert_same_fit(ours, reference)
    assert ours.lower_bound_ == pytest.approx(reference.lower_bound_)
    assert ours.sample(7)[0].shape == (7, 2)
    assert np.array_equal(pickle.loads(pickle.dumps(ours)).predict_proba(X), ours.predict_proba(X))


def test_sample_weight_repeats_rows():
    weight = np.random.default_rng(1).integers(0, 4, len(X))
    ours, repeated = GaussianMixture(2).fit(X, sample_weight=weight), X.repeat(weight, 0)
    reference = theirs(2, repeated)
    assert_same_fit(ours, reference)
    seeded = GaussianMixture(2, random_state=0)
    assert np.array_equal(seeded.fit(X, None, weight).means_, seeded.fit(repeated[::-1]).means_)
    assert ours.bic(X, weight) == pytest.approx(reference.bic(repeated))


def test_any_units_without_x64():
    reference = theirs(2)
    for offset, unit in ((0, 1e-6), (1e9, 1)):
        ours = GaussianMixture(2).fit(offset + unit * X)
        assert ours.lower_bound_ + 2 * np.log(unit) == pytest.approx(reference.lower_bound_)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture())
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=folds).fit(X)
    assert search.best_estimator_[-1].n_components == 2


def test_starts_keep_their_order():
    ours = GaussianMixture(2, means_init=[[5, 5], [0, 0]], warm_start=True)
    assert ours.fit(X).predict(X)[0] == 1
    assert ours.set_params(means_init=None).fit(X).predict(X)[0] == 1
    start = {"means_init": [[1, 1], [2, 2]], "precisions_init": [np.eye(2)] * 2}
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not GaussianMixture(2, max_iter=1, **start).fit(X).converged_
    with pytest.raises(ValueError, match=r"precisions_init must have shape \(2, 2, 2\)"):
        GaussianMixture(2, precisions_init=np.eye(2)).fit(X)


def test_collinear_columns_are_regularized():
    collinear = X[:, [0, 0]]
    with pytest.warns(ConvergenceWarning, match="collinear"):
        assert np.isfinite(GaussianMixture().fit(collinear).score(collinear))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_check_estimator():
    results = check_estimator(GaussianMixture(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
