"""Text and HTML forms are short, work on batches and in traced code, and escape users' text."""

import dataclasses

import jax
import numpy as np
import pytest
from stored import by_hand, version_1

import jaxmle as jm
from jaxmle._analysis.identifiability import Diagnosis

FIT = by_hand(jm.Normal(1.0, 2.5), jm.Normal(loc=1.0))
DIAGNOSIS = Diagnosis(~np.eye(2, dtype=bool), np.zeros(2, bool), np.int32(1), np.True_)


def batch(tree, *shape):
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, shape + leaf.shape), tree)


def forms(value):
    return repr(value), value._repr_html_()


def test_one_fit():
    text, html = forms(FIT)
    assert text == "Fit(Normal(loc=1, scale=2.5), log_likelihood=-12.5, status=CONVERGED)"
    assert "<td>loc</td><td>1</td><td>held</td>" in html
    assert "<td>scale</td><td>2.5</td><td>estimated</td>" in html
    assert "on 100 observations: CONVERGED" in html and "AIC 29.000" in html
    assert "<td>scale</td><td>to be estimated</td>" in FIT.template._repr_html_()
    assert repr(jm.Mixture(jm.Normal(), 2)) == "Mixture(components=Normal(), num_components=2)"


def test_batches_stay_short():
    for value in (*version_1().model.components, FIT, DIAGNOSIS):
        assert all(len(form) < 800 for form in forms(batch(value, 50, 20)))
    assert "1,000 × CONVERGED" in repr(batch(FIT, 1000))
    assert "a split component</td><td>1,000" in batch(DIAGNOSIS, 1000)._repr_html_()
    assert "36 more rows" in jm.Likelihood(print, [np.float32(1)] * 100)._repr_html_()


def test_traced():
    def check(value):
        assert all("traced" in form for form in forms(value))
        assert "AIC 29.000" in FIT._repr_html_()
        return value

    for value in (*version_1().model.components, FIT, DIAGNOSIS):
        jax.eval_shape(check, value)
    shapes = jax.eval_shape(lambda: jm.MultivariateNormal([0.0], [[1.0]], covariance_type="diag"))
    assert all("[1]" in form for form in forms(shapes))
    assert "status=0" in repr(jax.tree.map(lambda _: 0, FIT))


def test_users_text_is_escaped():
    family = type("<b>", (jm.Normal,), {})
    fit = by_hand(family(0.0, 1.0), family())
    keyed = by_hand(jm.Likelihood(print, {"<b>": 1.0}), jm.Likelihood(print))
    selection = jm.Selection([fit], "bic", np.ones(1))
    for value in (fit, fit.model, keyed, keyed.model, selection, jm.summary(batch(keyed, 2))):
        text, html = forms(value)
        assert "<b>" in text and "&lt;b&gt;" in html and "<b>" not in html


def test_summary_of_a_batch():
    scales = np.float32([[1, 2, 3], [4, 5, np.nan]])
    fits = batch(FIT, 2, 3)
    status = np.where(np.isnan(scales), jm.Status.INVALID_DATA, 0).astype(np.int32)
    fits = dataclasses.replace(fits, model=fits.model._replace(scale=scales), status=status)
    summary = jm.summary(fits, level=0.5)
    (row,) = summary.rows
    assert row.name == "scale" and row[1:] == pytest.approx((3, 2.5**0.5, 2, 4))
    assert "5 × CONVERGED, 1 × INVALID_DATA" in str(summary)
    with pytest.raises(TypeError, match=r"summary\(fit, x\)"):
        jm.summary(FIT)
