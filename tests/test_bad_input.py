"""Every refusal names the cause and the remedy, and data as people hold them are accepted."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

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
    (lambda: jm.fit(jm.MultivariateNormal(), np.zeros((5, 100_000))), "transpose"),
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


def test_data_as_people_hold_them(tmp_path):
    mapped = np.memmap(tmp_path / "values", np.float32, "w+", shape=5)
    mapped[:] = VALUES
    held = [VALUES, tuple(VALUES), mapped, np.repeat(VALUES, 2)[::2], np.c_[VALUES]]
    held += [np.array(VALUES, kind) for kind in (np.uint8, np.int64, np.float16, ">f8", ">i4")]
    held += [jnp.array(VALUES, jnp.bfloat16), pd.Series(VALUES, dtype="Int64"), pl.Series(VALUES)]
    held += [pd.DataFrame({"x": VALUES}, dtype="Float32"), pl.DataFrame({"x": VALUES})]
    for x in held:
        assert_allclose(jm.fit(NORMAL, x).model.scale, np.std(VALUES), rtol=1e-6)
    wide = np.array(VALUES) * 10**9
    assert_allclose(jm.fit(NORMAL, wide).model.scale, wide.std(), rtol=1e-6)


def test_masked_and_null_cells_are_missing():
    gapped = [*VALUES, None]
    masked = np.ma.array([*VALUES, 99], mask=[False] * 5 + [True])
    for x in (gapped, masked, pd.Series(gapped, dtype="Int64"), pl.Series(gapped)):
        with pytest.raises(ValueError, match=r"missing.* row 5"):
            jm.fit(NORMAL, x)
        fit = jm.fit(NORMAL, x, missing="marginalize")
        assert_allclose([fit.model.scale, fit.num_observations], [np.std(VALUES), 5], rtol=1e-6)
