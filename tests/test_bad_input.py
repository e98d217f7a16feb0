"""Every refusal names the cause and the remedy."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxmle as jm

VALUES = [1, 2, 4, 8, 9]
NORMAL, DIE = jm.Normal(), jm.Categorical(num_categories=6)
REFUSED = [
    (lambda: jm.Normal(0, -1), "scale must be a positive number"),
    (lambda: jm.Categorical([0.5, 0.6]), "sum to 1"),
    (lambda: jm.Categorical(), "probs, or num_categories"),
    (lambda: jm.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
    (lambda: jm.MultivariateNormal(None, [[2, 1], [1, 2]], covariance_type="diag"), "not diag"),
    (lambda: jm.GaussianMixture(2, "banded"), "one of full, tied"),
    (lambda: jm.Mixture(jm.Normal([0, 1, 2]), 2), "num_components gives 2, loc gives 3"),
    (lambda: jm.Mixture(NORMAL, 2, shared="rate"), "Cannot share 'rate'"),
    (lambda: jm.Normal(loc=0).log_prob(1.0), "no value for scale"),
    (lambda: jm.fit(jm.Normal, VALUES), r"Call it: Normal\(\)"),
    (lambda: jm.fit(jm.Normal(0, 1), VALUES), "start="),
    (lambda: jm.fit(jm.Normal(loc=[0, 1]), VALUES), "vmap"),
    (lambda: jm.fit(NORMAL, np.ones((5, 2))), "Independent"),
    (lambda: jm.fit(NORMAL, VALUES, start=jm.Normal(loc=0)), "no value for scale"),
    (lambda: jm.fit(NORMAL, VALUES, solver="newton"), "optax optimizer"),
    (lambda: jm.fit(NORMAL, VALUES, labels=VALUES), "for a Mixture"),
    (lambda: jm.fit(NORMAL, []), "no rows"),
    (lambda: jm.fit(NORMAL, ["a", "b"]), "strings.*np.unique"),
    (lambda: jm.fit(NORMAL, pd.date_range("2020", periods=3)), "dates.*timedelta64"),
    (lambda: jm.fit(jm.MultivariateNormal(), [[1, 2], [3]]), "differ in length"),
    (lambda: jm.fit(NORMAL, [1, 2, np.inf]), "inf in row 2.*finite"),
    (lambda: jm.fit(NORMAL, [1, np.nan, 2]), "row 1.*missing="),
    (lambda: jm.log_likelihood(jm.Normal(0, 1), [1, np.nan]), "row 1.*missing="),
    (lambda: jm.fit(NORMAL, VALUES, sample_weight=[1, -1, 1, 1, 1]), "-1 in row 1.*not negative"),
    (lambda: jm.fit(NORMAL, VALUES, sample_weight=np.zeros(5)), "positive sample_weight"),
    (lambda: jm.fit(NORMAL, VALUES, sample_weight=[1, 1]), "2 rows, but x has 5"),
    (lambda: jm.fit(DIE, [1, 2, 3, 4, 5, 6]), "6 in row 5.*subtract 1"),
    (lambda: jm.fit(DIE, [0, 1.5]), "1.5 in row 1.*whole number"),
    (lambda: jm.fit(NORMAL, np.array([2**60, 2**60 + 1])), "Subtract an offset"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refusal(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_more_components_than_distinct_rows():
    with pytest.raises(jm.FitError, match="3 components but only 2 distinct rows"):
        jm.fit(jm.Mixture(jm.Poisson(), 3), [1, 5] * 10)


def test_without_throw_a_status_is_returned():
    fit = jm.fit(NORMAL, [2, 2, 2], throw=False)
    assert (fit.status, fit.converged, fit.bic) == (jm.Status.DEGENERATE, False, np.inf)
    assert "DEGENERATE" in repr(fit)


def test_models_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        NORMAL.loc = 1
