"""Newton, optax and Lagrange multipliers through `fit`, against the closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm

SOLVERS = {"newton": jm.Newton(), "lbfgs": optax.lbfgs(), "adam": optax.adam(0.05)}
SOLVERS |= {"sgd": optax.sgd(0.1, momentum=0.5), "lagrangian": jm.Lagrangian()}
NOISE = np.random.default_rng(28).normal(size=(500, 3))


def tolerance(dtype):
    return 2e-4 if dtype == np.float32 else 2e-7


@pytest.mark.parametrize("solver", SOLVERS)
def test_normal_from_a_poor_start_at_any_scale(solver, dtype):
    for loc, scale in [(5e4, 1e4), (3e-6, 1e-6), (1e3, 1), (0, 1e8)]:
        x = (loc + scale * NOISE[:, 0]).astype(dtype)
        fit = jm.fit(jm.Normal(), x, solver=SOLVERS[solver], start=jm.Normal(1.0, 1.0))

        assert fit.converged
        assert fit.num_steps > 0
        assert_allclose(fit.model.loc, x.mean(dtype=float), atol=tolerance(dtype) * scale)
        assert_allclose(fit.model.scale, x.std(dtype=float), rtol=tolerance(dtype))


@pytest.mark.parametrize(
    ("solver", "covariance_type"), [("newton", "full"), ("lbfgs", "full"), ("adam", "spherical")]
)
def test_multivariate_normal_in_mixed_units(solver, covariance_type):
    x = (NOISE @ [[1, 0.9, 0], [0, 0.4, 0.3], [0, 0, 1]] + 3) * [1e-3, 1, 1e4]
    model = jm.MultivariateNormal(covariance_type=covariance_type)
    start = jm.MultivariateNormal(np.zeros(3), np.eye(3))
    fit, exact = jm.fit(model, x, solver=SOLVERS[solver], start=start), jm.fit(model, x)

    assert_allclose(fit.log_likelihood, exact.log_likelihood, rtol=1e-6)
    assert_allclose(fit.model.variance, exact.model.variance, rtol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "adam"])
def test_an_unseen_face_ends_on_the_boundary(solver, dtype):
    start = jm.Categorical([0.01, 0.97, 0.01, 0.01])
    model = jm.Categorical(num_categories=4)
    fit = jm.fit(model, [0, 2, 2, 3, 3, 3, 3, 3], solver=SOLVERS[solver], start=start)

    assert (fit.status, fit.model.probs[1]) == (jm.Status.BOUNDARY, 0)
    assert_allclose(fit.model.probs, np.array([1, 0, 2, 5]) / 8, atol=tolerance(dtype))


def test_a_named_solver_is_the_only_one_that_runs():
    with pytest.warns(jm.ConvergenceWarning, match="max_steps"):
        fit = jm.fit(
            jm.Normal(), NOISE[:, 0], solver=optax.sgd(1e-6), start=jm.Normal(9, 2), max_steps=7
        )
    assert (fit.status, fit.num_steps) == (jm.Status.MAX_STEPS, 7)
    assert_allclose(fit.model.loc, 9, atol=1e-3)


def test_zero_tolerance_runs_all_the_steps():
    x, start = NOISE[:, 0], jm.Normal(1.0, 1.0)
    fit = jm.fit(jm.Normal(), x, solver=jm.Newton(), start=start, tol=0, max_steps=40, throw=False)

    assert fit.num_steps == 40
    assert_allclose(fit.model.scale, x.std(), rtol=1e-6)


def test_a_wide_model_needs_no_hessian():
    x = np.random.default_rng(0).normal(2, 1, (50, 400)) * np.logspace(-4, 4, 400)
    model = jm.MultivariateNormal(covariance_type="diag")
    start = jm.MultivariateNormal(1.5 * x.mean(0), np.diag(4 * x.var(0)), covariance_type="diag")
    fit = jm.fit(model, x, solver=SOLVERS["lbfgs"], start=start)

    assert_allclose(fit.model.loc, x.mean(0), rtol=1e-3)
    assert_allclose(fit.model.variance, x.var(0), rtol=2e-3)


def test_count_tables_under_vmap_give_shares_and_the_total(dtype):
    tables = np.array([[10, 20, 30, 5, 1, 7], [0, 4, 0, 9, 2, 0], [1, 1e9, 3, 1e5, 0, 7e8]], dtype)
    die, faces = jm.Categorical(num_categories=6), np.arange(6)
    fits = jax.vmap(lambda n: jm.fit(die, faces, sample_weight=n, solver=jm.Lagrangian()))(tables)
    totals, rtol = tables.sum(1, keepdims=True, dtype=float), 30 * np.finfo(dtype).eps

    assert_allclose(fits.model.probs, tables / totals, rtol=rtol)
    assert_allclose(fits.multipliers, totals, rtol=rtol)
    assert fits.status.tolist() == [jm.Status.CONVERGED, jm.Status.BOUNDARY, jm.Status.BOUNDARY]


def test_ten_thousand_categories_need_no_square_matrix():
    counts = np.random.default_rng(0).poisson(2, 10_000).astype(np.float32)
    die, faces = jm.Categorical(num_categories=10_000), np.arange(10_000)
    function = jax.jit(lambda n: jm.fit(die, faces, sample_weight=n, solver=jm.Lagrangian()))
    compiled = function.lower(counts).compile()
    fit = compiled(counts)

    assert compiled.memory_analysis().temp_size_in_bytes < 10_000**2 / 10
    assert_allclose(fit.model.probs, counts / counts.sum(), rtol=1e-5)
    assert_allclose(fit.multipliers, [counts.sum()], rtol=1e-5)


def _equal_faces(gap, model):
    difference = model.probs[0] - model.probs[1]
    return jnp.stack([difference - gap, 2 * difference - 2 * gap])


def test_constraints_redundant_or_infeasible(dtype):
    def fit(gap):
        constraints = jax.tree_util.Partial(_equal_faces, gap)
        die = jm.Categorical(num_categories=3)
        return jm.fit(die, [0, 1, 2], sample_weight=[10, 30, 60], constraints=constraints)

    equal = fit(0.0)
    assert_allclose(equal.model.probs, [0.2, 0.2, 0.6], rtol=1e-5)
    assert_allclose(equal.multipliers[0], 100, rtol=1e-5)
    assert_allclose(equal.multipliers[1:] @ np.array([1, 2]), -50, rtol=1e-5)
    assert equal.num_params == 1
    with pytest.raises(jm.FitError, match="constraints"):
        fit(2.0)


def test_a_nonlinear_constraint_at_a_large_scale():
    x = 1e6 * (3 + NOISE[:, 0])
    fit = jm.fit(jm.Normal(), x, constraints=lambda model: model.scale / model.loc - 0.5)
    # With scale = loc / 2 the score is a quadratic in loc.
    loc = -2 * x.mean() + 2 * np.sqrt(x.mean() ** 2 + np.mean(x**2))

    assert_allclose([fit.model.loc, fit.model.scale], [loc, loc / 2], rtol=1e-5)
