import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from jaxmle import ConvergenceWarning, FitError, Status, solve_lagrangian
from jaxmle._numerics.lagrangian import minimize_constrained

# These programs run once, so optimizing them costs more than it saves.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def total(probs):
    return probs.sum() - 1


def categorical_nll(counts, probs):
    return -jnp.sum(counts * jnp.log(probs))


def solve_counts(counts, start):
    return solve_lagrangian(Partial(categorical_nll, counts), total, start, lower=0)


def assert_proportions(result, counts):
    counts, ulps = counts.astype(float), 8 * np.finfo(result.params.dtype).eps
    assert_allclose(result.params, counts / counts.sum(-1, keepdims=True), rtol=ulps)
    assert_allclose(result.multipliers[..., 0], counts.sum(-1), rtol=ulps)
    on_edge = (counts == 0).any(-1)
    assert_array_equal(result.status, np.where(on_edge, Status.BOUNDARY, Status.CONVERGED))


def test_count_tables_from_any_start_under_vmap(dtype):
    rng = np.random.default_rng(0)
    tables = np.vstack([rng.choice([0, 1, 1e9], (30, 5)), 10 ** rng.uniform(-1, 9, (30, 5)) // 1])
    near = (tables + 0.5) / (tables + 0.5).sum(1, keepdims=True)
    starts = [np.full_like(tables, 0.2), near, rng.normal(size=tables.shape), 0 * tables]
    counts = np.tile(tables, (len(starts), 1)).astype(dtype)
    result = quick_jit(jax.vmap(solve_counts))(counts, np.vstack(starts).astype(dtype))
    assert result.params.dtype == dtype
    assert_proportions(result, counts)


def test_ten_thousand_categories_need_no_square_matrix():
    counts = np.random.default_rng(1).choice([0, 1, 1e9], 10_000).astype(np.float32)

    def solve(counts):
        start = jnp.full_like(counts, 1e-4)
        return solve_lagrangian(lambda p: -xlogy(counts, p).sum(), total, start, lower=0)

    program = jax.jit(solve).lower(counts).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1000 * counts.nbytes
    assert_proportions(program(counts), counts)


def die_with_mean(mean, probs):
    return [total(probs), probs @ jnp.arange(1, 7) - mean]


def negative_entropy(probs):
    return probs @ jnp.log(probs)


@pytest.mark.parametrize(("mean", "lower"), [(4.5, 0), (5.99, 0), (5.5, None)])
def test_maximum_entropy_die(x64, mean, lower):
    faces = np.arange(1, 7)
    rate = optimize.brentq(lambda t: np.exp(t * faces) @ (faces - mean), 0, 9, xtol=1e-15)
    partition = np.exp(rate * faces).sum()
    constraints = Partial(die_with_mean, mean)
    result = solve_lagrangian(negative_entropy, constraints, [1 / 6] * 6, lower=lower)
    assert result.status == Status.CONVERGED
    assert_allclose(result.params, np.exp(rate * faces) / partition, rtol=1e-10)
    assert_allclose(result.multipliers, [np.log(partition) - 1, -rate], rtol=1e-10)


def test_a_mean_that_the_bounds_forbid_fails(x64):
    with pytest.raises(FitError, match="infeasible"):
        solve_lagrangian(negative_entropy, Partial(die_with_mean, 7.0), [1 / 6] * 6, lower=0)


def pair(x):
    return x[0] ** 2 + x[1] ** 2


# Objective, constraints, start, lower bound, and the minimum that Hock and Schittkowski give.
PROBLEMS = {
    "HS7": (
        lambda x: jnp.log1p(x[0] ** 2) - x[1],
        lambda x: [(1 + x[0] ** 2) ** 2 + x[1] ** 2 - 4],
        ([2, 2], -np.inf, -(3**0.5)),
    ),
    "HS26, singular at the minimum": (
        lambda x: (x[0] - x[1]) ** 2 + (x[1] - x[2]) ** 4,
        lambda x: [(1 + x[1] ** 2) * x[0] + x[2] ** 4 - 3],
        ([-2.6, 2, 2], -np.inf, 0),
    ),
    "HS39, a linear objective": (
        lambda x: -x[0],
        lambda x: [x[1] - x[0] ** 3 - x[2] ** 2, x[0] ** 2 - x[1] - x[3] ** 2],
        ([2, 2, 2, 2], -np.inf, -1),
    ),
    "HS61, dependent gradients at the start": (
        lambda x: 4 * x[0] ** 2 + 2 * pair(x[1:]) - 33 * x[0] + 16 * x[1] - 24 * x[2],
        lambda x: [3 * x[0] - 2 * x[1] ** 2 - 7, 4 * x[0] - x[2] ** 2 - 11],
        ([0, 0, 0], -np.inf, -143.6461422),
    ),
    "HS63, bounded": (
        lambda x: 1000 - pair(x) - pair(x[1:]) - x[0] * (x[1] + x[2]),
        lambda x: [8 * x[0] + 14 * x[1] + 7 * x[2] - 56, x[:3] @ x[:3] - 25],
        ([2, 2, 2], 0, 961.7151721),
    ),
    "HS78": (
        lambda x: x.prod(),
        lambda x: [x @ x - 10, x[1] * x[2] - 5 * x[3] * x[4], x[0] ** 3 + x[1] ** 3 + 1],
        ([-2, 1.5, 2, -1, -1], -np.inf, -2.91970041),
    ),
    "from a maximum": (lambda x: x[0] + x[1], lambda x: [pair(x) - 2], ([1, 1], -np.inf, -2)),
    "from a flat maximum": (lambda x: -(x[0] ** 4), lambda x: [pair(x) - 1], ([0, 1], -np.inf, -1)),
    "from a saddle": (
        lambda x: x[0] ** 2 + 2 * x[1] ** 2 + 3 * x[2] ** 2,
        lambda x: [x[:3] @ x[:3] - 1],
        ([0, 1, 0], -np.inf, 1),
    ),
    "from a zero Jacobian": (lambda x: x[0], lambda x: [pair(x) - 4], ([0, 0], -np.inf, -2)),
    "redundant": (
        pair,
        lambda x: [x[0] + x[1] - 1, 0.3 * (x[0] + x[1]) - 0.3, (x[0] + x[1]) ** 2 - 1],
        ([3, 1], -np.inf, 0.5),
    ),
    "a bound that is not zero": (pair, lambda x: [x[0] - x[1] - 1], ([0, 0], 1, 5)),
}
UNSOLVABLE = {
    "contradictory": (pair, lambda x: [x[0] - 1, x[0] - 2], ([3, 1], -np.inf, Status.FAILED)),
    "no real root": (pair, lambda x: [pair(x) + 1], ([3, 1], -np.inf, Status.FAILED)),
    "infinite where feasible": (
        lambda x: -jnp.log(x[0]),
        lambda x: [x[0]],
        ([1], 0, Status.FAILED),
    ),
    "unbounded": (
        lambda x: -pair(x),
        lambda x: [x[0] - x[1]],
        ([0, 0], -np.inf, Status.DEGENERATE),
    ),
    "a pole on the bound": (lambda x: jnp.log(x[0]), lambda x: [], ([1], 0, Status.DEGENERATE)),
    "never attained": (lambda x: jnp.exp(-x[0]), lambda x: [], ([0], -np.inf, Status.DEGENERATE)),
}
TABLE = PROBLEMS | UNSOLVABLE


def padded(constraints, x):
    residuals = constraints(x)
    return jnp.array(residuals + [0] * (3 - len(residuals)), x.dtype)


@quick_jit
def solve_row(row, start, lower, scales, tol):
    """One compiled solver serves the whole table."""
    objectives = [problem[0] for problem in TABLE.values()]
    constraints = [functools.partial(padded, problem[1]) for problem in TABLE.values()]
    return minimize_constrained(
        jax.jit(lambda x: scales[0] * jax.lax.switch(row, objectives, x)),
        jax.jit(lambda x: scales[1] * jax.lax.switch(row, constraints, x)),
        start,
        lower,
        tol=tol,
        max_steps=1000,
    )


def solve_named(name, dtype, scales=(1, 1), tol=1e-30):
    start, lower, _ = TABLE[name][2]
    start = np.array(start + [1] * (5 - len(start)), dtype)
    row = list(TABLE).index(name)
    return solve_row(row, start, np.full(5, lower, dtype), np.array(scales, dtype), dtype(tol))


@pytest.mark.parametrize("scales", [(1, 1), (1e-8, 1e8), (1e8, 1e-8)], ids=str)
@pytest.mark.parametrize("name", PROBLEMS)
def test_known_minima_at_any_scale(dtype, name, scales):
    objective, constraints, (_, _, minimum) = PROBLEMS[name]
    result = solve_named(name, dtype, scales)
    params, eps = np.asarray(result.params, float), np.finfo(dtype).eps
    assert result.converged
    assert_allclose(objective(params), minimum, rtol=max(1e-9, 16 * eps), atol=eps)
    assert_allclose(constraints(params), 0, atol=256 * eps)


@pytest.mark.parametrize("name", UNSOLVABLE)
def test_problems_without_a_minimum(dtype, name):
    result = solve_named(name, dtype)
    assert result.status == UNSOLVABLE[name][2][2]
    assert np.isfinite(result.params).all()


def test_multipliers_of_curved_and_redundant_constraints(dtype):
    rtol = 16 * np.finfo(dtype).eps
    assert_allclose(solve_named("HS7", dtype).multipliers, [1 / 12**0.5, 0, 0], rtol=rtol)
    assert_allclose(solve_named("redundant", dtype).multipliers, [-1, 0, 0], rtol=rtol)


def test_tol_trades_steps_for_accuracy(dtype):
    name = "HS26, singular at the minimum"
    loose, tight, endless = (solve_named(name, dtype, tol=tol) for tol in (1e-2, 1e-30, 0))
    assert loose.converged and TABLE[name][0](loose.params) < 1e-4
    assert loose.num_steps < tight.num_steps < endless.num_steps == 1000
    assert endless.status == Status.MAX_STEPS


def test_a_mixture_in_tiny_units_from_identical_components():
    rng = np.random.default_rng(2)
    data = 1e-6 * np.concatenate([rng.normal(0, 1, 300), rng.normal(20, 2, 100)])

    def nll(p):
        z = (data[:, None] - p["loc"]) / p["scale"]
        return -jax.nn.logsumexp(jnp.log(p["weights"] / p["scale"]) - z**2 / 2, axis=1).sum()

    start = {"weights": [1, 1], "loc": [data.mean()] * 2, "scale": np.full(2, data.std())}
    lower = {"weights": 0, "loc": None, "scale": [0, None]}
    params = solve_lagrangian(
        nll, lambda p: {"sum": total(p["weights"])}, start, lower=lower
    ).params
    order, groups = np.argsort(params["loc"]), np.split(data, [300])
    assert_allclose(params["weights"][order], [0.75, 0.25], rtol=1e-6)
    assert_allclose(params["loc"][order], [group.mean() for group in groups], atol=1e-11)
    assert_allclose(params["scale"][order], [group.std() for group in groups], rtol=1e-5)


def test_derivatives_through_closures_spare_pinned_parameters_and_failed_lanes():
    def outputs(counts, target, face):
        result = solve_lagrangian(
            lambda p: categorical_nll(counts, p),
            lambda p: jnp.roll(p, face).sum() - target,
            [1, 1, 1],
            lower=0,
        )
        return jnp.append(result.params, result.multipliers)

    lanes = jax.jit(jax.vmap(outputs, (None, 0, None)))
    good, failed = quick_jit(jax.jacrev(lanes))(np.array([3.0, 0, 1]), np.array([1.0, -1]), 1)
    expected = np.array([[1, 0, -3], [0, 0, 0], [-1, 0, 3], [16, 0, 16]]) / 16
    assert_allclose(good, expected, atol=1e-6)
    assert_array_equal(failed, 0)


def test_second_derivatives_and_a_moving_bound(x64):
    def height(bound):
        # The lowest point of the unit circle that is not left of the bound.
        found = solve_lagrangian(
            lambda p: p[1], lambda p: pair(p) - 1, (1, -1), lower=(bound, None)
        )
        return found.params[1]

    assert_allclose(quick_jit(jax.hessian(height))(0.6), 0.8**-3, rtol=1e-12)


def test_eager_calls_compile_once_and_report_their_status():
    traces = []

    def objective(curvature, x):
        traces.append(x)
        return curvature * jnp.sum((x - 2) ** 4)

    def solve(curvature, max_steps=100, **options):
        function = Partial(objective, curvature)
        return solve_lagrangian(function, None, [0, 1], max_steps=max_steps, **options)

    result = solve(1.0)
    assert_allclose(result.params, 2, rtol=1e-5)
    assert result.multipliers.shape == (0,)
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert solve(1.0, max_steps=2).num_steps == 2
    with pytest.raises(FitError, match="unbounded"):
        solve(-1.0)
    assert solve(-1.0, throw=False).status == Status.DEGENERATE
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"objective": jnp.square}, TypeError, "scalar"),
        ({"constraints": [total]}, TypeError, "one function"),
        ({"start": {}}, ValueError, "no parameters"),
        ({"start": [1j, 1]}, TypeError, "real"),
        ({"lower": [0, 0, 0]}, ValueError, "lower"),
        ({"tol": -1}, ValueError, "tol"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        solve_lagrangian(**{"objective": pair, "constraints": total, "start": [1, 2]} | change)
