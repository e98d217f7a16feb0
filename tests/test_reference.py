"""Default fits to real data, against answers from R and SciPy."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import jaxmle as jm

FITS = [name for name, case in reference.CASES.items() if case["kind"] != "selection"]
SELECTIONS = [name for name in reference.CASES if name not in FITS]


@pytest.mark.parametrize("name", FITS)
def test_fit(name, dtype):
    case, (x, keywords) = reference.CASES[name], reference.read(name)
    fit = jm.fit(reference.template(name), x, **keywords)

    assert fit.converged
    assert fit.log_likelihood.dtype == dtype
    assert fit.num_params == case["num_params"]
    assert_allclose(fit.log_likelihood, case["log_likelihood"], atol=0.005, rtol=2e-6)
    errors = case.get("errors", {})
    for parameter, expected in case["parameters"].items():
        actual = reference.value_of(fit.model, parameter)
        assert actual.shape == np.shape(expected)
        if parameter in errors.get("observed", {}):
            assert np.all(
                np.abs(actual - expected) <= 0.05 * np.array(errors["observed"][parameter])
            )
    for kind, expected_errors in errors.items():
        actual_errors = jm.standard_errors(fit, x, kind=kind, **keywords)
        for parameter, expected in expected_errors.items():
            assert_allclose(reference.value_of(actual_errors, parameter), expected, rtol=0.02)


def _marked(name):
    slow = len(reference.CASES[name]["covariance"]) > 2
    return pytest.param(name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("name", list(map(_marked, SELECTIONS)))
def test_selection(name, dtype):
    case = reference.CASES[name]
    candidates = [
        reference.template(name, count, covariance)
        for covariance in case["covariance"]
        for count in case["components"]
    ]
    best = jm.select(candidates, reference.read(name)[0]).best

    assert best.num_params == case["num_params"]
    assert_allclose(best.log_likelihood, case["log_likelihood"], atol=0.005)
    assert_allclose(best.model.weights, case["parameters"]["weights"], atol=0.005)


def test_other_keys_find_the_best_optimum_too():
    name = "mixture-EEE4-crabs"
    x, model = reference.read(name)[0], reference.template(name)
    found = [jm.fit(model, x, key=jax.random.key(seed)).log_likelihood for seed in (0, *range(20))]

    assert found[0] == found[1]
    assert_allclose(found, reference.CASES[name]["log_likelihood"], atol=0.1)
