"""What `test_sharding.py` runs on four devices: the answers, and what the programs exchange."""

import math
import re

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy import stats

import jaxmle as jm

SIZE = 80_000
SAMPLE = 8_192
"""The most rows that the starts of these models may bring together."""

slow = pytest.mark.slow
both_kinds = pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto], ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def put(x, *spec, kind=AxisType.Explicit, shape=(4,)):
    names = ("a", "b")[: len(shape)]
    mesh = jax.make_mesh(shape, names, axis_types=(kind,) * len(shape))
    return jax.device_put(x, NamedSharding(mesh, PartitionSpec(*spec)))


def run(function, *arguments):
    """The result, and each collective of the compiled program with its largest array's size."""
    compiled = jax.jit(function).lower(*arguments).compile()
    pattern = r"= (.*?) (all-\w+(?:-all)?|collective-\w+|reduce-scatter)(?:-start)?\("
    found = [
        (name, math.prod(int(size) for size in shape.split(",") if size))
        for shapes, name in re.findall(pattern, compiled.as_text())
        for shape in re.findall(r"\[([\d,]*)\]", shapes)
    ]
    return compiled(*arguments), found


def in_place(function, *arguments, columns=1):
    """The result of a program in which only sums and a sample cross devices."""
    result, collectives = run(function, *arguments)
    assert {name for name, _ in collectives} == {"all-reduce"}
    assert max(size for _, size in collectives) <= SAMPLE * columns
    return result


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    for a, b in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(a, b, rtol, atol)


def normal(x, weight=None):
    return jm.fit(jm.Normal(), x, sample_weight=weight)


def test_eager_fit_and_errors(rng):
    x = rng.normal(5, 2, SIZE).astype(np.float32)
    assert_same(normal(put(x, "a")).model, [x.mean(dtype=float), x.std(dtype=float)], 1e-6)
    x[[50_001, 70_000]] = np.nan
    with pytest.raises(ValueError, match=r"in row 50001.* 1 later"):
        normal(put(x, "a"))
    with pytest.raises(jm.FitError, match="constant"):
        normal(put(np.ones_like(x), "a"))


@both_kinds
def test_padded_rows_on_a_mesh_of_two_axes(kind, rng):
    x, weight = rng.normal(5, 2, SIZE).astype(np.float32), rng.integers(3, size=SIZE)
    weight[SIZE // 2 - 7 :], x[SIZE // 2 - 7 :] = 0, np.nan
    fit = in_place(normal, *put((x, weight), "b", kind=kind, shape=(2, 2)))
    kept = np.repeat(x, weight).astype(float)
    assert_same(fit.model, [kept.mean(), kept.std()], 1e-6)
    assert fit.num_observations == len(kept)


@pytest.mark.parametrize("kind", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=slow)])
def test_gradient_in_the_rows(kind, rng):
    x = rng.normal(5, 2, SIZE).astype(np.float32)
    gradient = in_place(jax.grad(lambda x: normal(x).model.scale), put(x, "a", kind=kind))
    assert_same(gradient * SIZE, stats.zscore(x.astype(float)))
    assert gradient.sharding.spec == PartitionSpec("a")


def test_newton_and_standard_errors(rng):
    covariates = rng.normal(size=(SIZE, 2)).astype(np.float32)
    y = (covariates @ [1, -2] + rng.normal(size=SIZE)).astype(np.float32)

    def analyse(y, covariates):
        model = jm.Regression(jm.Normal(scale=1.0), intercept=0.0)
        fit = jm.fit(model, y, covariates=covariates)
        return fit.model.coefficients, jm.standard_errors(fit, y, covariates=covariates)

    estimate, errors = in_place(analyse, *put((y, covariates), "a"), columns=2)
    design = covariates.astype(float)
    assert_same(estimate, np.linalg.lstsq(design, y)[0])
    assert_same(errors.coefficients, np.diag(np.linalg.inv(design.T @ design)) ** 0.5, atol=0)


def test_mixture_with_its_search(rng):
    labels = np.sort(rng.random(400_000) < 0.2)
    x = rng.normal(20 * labels, 1 + labels).astype(np.float32)
    fit = in_place(lambda x: jm.fit(jm.Mixture(jm.Normal(), 2), x), put(x, "a"))
    groups = x[~labels].astype(float), x[labels].astype(float)
    assert_same(fit.model.weights, np.bincount(labels) / len(x))
    assert_same(fit.model.components.loc, np.array([group.mean() for group in groups]))
    assert_same(fit.model.components.scale, np.array([group.std() for group in groups]))
    predicted = fit.model.predict(put(x, "a"))
    np.testing.assert_array_equal(predicted, labels)
    assert predicted.sharding.spec == PartitionSpec("a")


def censored(x):
    return jm.Censored(x, jax.numpy.where(x > 4, np.inf, x))


SOLVERS = {
    "optax": lambda x, w: jm.fit(jm.Gumbel(), x, sample_weight=w, solver=optax.lbfgs()),
    "Lagrangian": lambda x, w: jm.fit(jm.Categorical(num_categories=3), w, solver=jm.Lagrangian()),
    "median": lambda x, w: jm.fit(jm.Laplace(), x.round(1), sample_weight=w),
    "censored": lambda x, w: jm.fit(jm.Weibull(), censored(x)),
    "labels": lambda x, w: jm.fit(jm.Mixture(jm.Normal(), 2), x + 3 * (w == 2), labels=w - 1),
}


@slow
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers(name, rng):
    data = rng.gamma(3, size=SIZE).astype(np.float32), rng.integers(3, size=SIZE)
    fit = in_place(SOLVERS[name], *put(data, "a", kind=AxisType.Auto))
    whole = jax.jit(SOLVERS[name])(*data)
    assert_same((fit.model, fit.log_likelihood), (whole.model, whole.log_likelihood), 3e-4)
    assert fit.status == whole.status


@slow
def test_minibatches_come_from_every_device(rng):
    x = np.sort(rng.normal(5, 2, SIZE)).astype(np.float32)
    solver = jm.Minibatch(optax.adam(0.01))
    fit = in_place(lambda x: jm.fit(jm.Normal(), x, solver=solver), put(x, "a"))
    # One batch's standard error.
    assert_same(fit.model, [x.mean(), x.std()], atol=2 / solver.batch_size**0.5)


@both_kinds
def test_experiments_exchange_nothing(kind, rng):
    x = rng.normal(5, 2, (1000, 50)).astype(np.float32)
    fits, collectives = run(jax.vmap(normal), put(x, "a", kind=kind))
    assert not collectives
    assert fits.model.loc.sharding.spec == PartitionSpec("a")
    assert_same(fits.model, [x.mean(1), x.std(1)])


@slow
def test_experiments_with_mixtures(rng):
    x = (rng.normal(size=(8, 200)) + 20 * (np.arange(200) % 2)).astype(np.float32)
    fits, collectives = run(jax.vmap(lambda x: jm.fit(jm.Mixture(jm.Normal(), 2), x)), put(x, "a"))
    assert not collectives
    assert_same(fits.model.components.loc, x.reshape(8, -1, 2).mean(1))


@slow
def test_experiments_on_one_axis_and_rows_on_the_other(rng):
    x = rng.normal(5, 2, (2, SIZE)).astype(np.float32)
    fits = in_place(jax.vmap(normal), put(x, "a", "b", shape=(2, 2)))
    assert_same(fits.model, [x.mean(1), x.std(1)])


@slow
@both_kinds
def test_gradient_of_experiments(kind, rng):
    x = rng.normal(5, 2, (8, 50)).astype(np.float32)
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(normal)(x).model.scale.sum()))
    assert_same(gradient(put(x, "a", kind=kind)) * 50, stats.zscore(x, 1))


def test_inside_shard_map(rng):
    x = put(rng.normal(5, 2, (8, 50)).astype(np.float32), "a")
    layout = {"mesh": x.sharding.mesh, "in_specs": x.sharding.spec, "out_specs": x.sharding.spec}
    with pytest.raises(ValueError, match="check_vma=False"):
        jax.jit(jax.shard_map(jax.vmap(normal), **layout))(x)
    fits = jax.jit(jax.shard_map(jax.vmap(normal), **layout, check_vma=False))(x)
    assert_same(fits.model.loc, np.mean(np.asarray(x), 1))


def test_resamples_are_shared_out(rng, capfd):
    x = rng.normal(5, 2, 200).astype(np.float32)
    key, fit = jax.random.key(0), normal(x)
    fits, collectives = run(lambda x: jm.bootstrap(key, fit, x, 99, progress=True), put(x))
    jax.block_until_ready(fits), jax.effects_barrier()
    assert "99/99" in capfd.readouterr().err
    # Only the 100 results come together, and no device has made them all.
    assert ("all-gather", 100) in collectives
    assert max(size for _, size in collectives) == 100
    assert_same(fits.model, jm.bootstrap(key, fit, x, 99).model)
