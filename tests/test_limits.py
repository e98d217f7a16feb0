"""A request that no memory would hold is refused, and one below the limits needs no square."""

import math

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import jaxmle as jm

WIDE = np.zeros((5, 100_000), np.float32)
ROWS = np.zeros(5, np.float32)


def errors_of_a_large_die(x):
    return jm.standard_errors(jm.fit(jm.Categorical(num_categories=100_000), x), x)


REFUSED = {
    "covariance": (lambda: jm.fit(jm.MultivariateNormal(), WIDE), "8,192.*transpose"),
    "t": (lambda: jm.fit(jm.MultivariateStudentT(), WIDE), "8,192.*transpose"),
    "mixture": (lambda: jm.fit(jm.GaussianMixture(2), WIDE), "8,192.*transpose"),
    "prior": (lambda: jm.NormalInverseWishart.from_data(WIDE), "8,192.*transpose"),
    "gaps": (
        lambda: jm.fit(jm.MultivariateNormal(), WIDE[:, :4000], missing="marginalize"),
        "2,048.*diag",
    ),
    "categories": (lambda: jm.Categorical(num_categories=10**10), "16,777,216.*np.unique"),
    "parameters": (lambda: jm.fit(jm.GaussianMixture(500), WIDE[:, :4000]), "268,435,456.*fewer"),
    "coefficients": (
        lambda: jm.fit(jm.Regression(jm.Categorical(num_categories=10**6)), ROWS, covariates=WIDE),
        "268,435,456.*fewer",
    ),
    "Hessian": (
        lambda: jm.fit(jm.Mixture(jm.Regression(jm.Normal()), 2), ROWS, covariates=WIDE),
        "8,192.*lbfgs",
    ),
    "information": (lambda: jax.eval_shape(errors_of_a_large_die, ROWS), "8,192.*bootstrap"),
    "components": (lambda: jm.Mixture(jm.Normal(), 10**6), "8,192.*fewer"),
    "resamples": (
        lambda: jm.bootstrap(jax.random.key(0), jm.fit(jm.Poisson(), ROWS), ROWS, 10**10),
        "16,777,216.*fewer",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal(name):
    call, message = REFUSED[name]
    with pytest.raises(ValueError, match=f"past the limit of {message}"):
        call()


def largest_array(program):
    results = (result.aval for step in program.eqns for result in step.outvars)
    sizes = [math.prod(result.shape) for result in results if hasattr(result, "shape")]
    return max([0, *sizes, *map(largest_array, subjaxprs(program))])


LINEAR = {
    "Categorical": lambda x: jm.fit(jm.Categorical(num_categories=x.shape[1]), x[0]),
    "Multinomial": lambda x: jm.fit(jm.Multinomial(5), x, solver=jm.Lagrangian()),
    "Dirichlet": lambda x: jm.fit(jm.Dirichlet(), x),
    "diagonal": lambda x: jm.fit(jm.GaussianMixture(2, "diag"), x),
    "Independent": lambda x: jm.fit(jm.Independent(jm.Gamma()), x),
    "Regression": lambda x: jm.fit(jm.Regression(jm.Normal()), x[:, 0], covariates=x),
}


@pytest.mark.parametrize("name", LINEAR)
def test_memory_is_linear_in_the_columns(name):
    assert largest_array(jax.make_jaxpr(LINEAR[name])(WIDE).jaxpr) <= 100 * WIDE.size
