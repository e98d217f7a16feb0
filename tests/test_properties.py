"""What every fit obeys, on generated data. All data are padded to one shape, and so one program."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm

ROWS = 128
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
seeds = st.integers(0, 2**32 - 1)
units = arrays(float, 2, elements=st.floats(-8, 8)).map(lambda powers: 10**powers)
shifts = arrays(float, 2, elements=st.floats(-100, 100))


@dataclasses.dataclass
class Subject:
    model: object
    draw: Callable
    """A table of two columns. The response of a regression is a third."""
    read: Callable
    """A fitted model's numbers, for data in these units and with these shifts taken out again."""
    log_density: Callable
    """SciPy's, of a table and those numbers."""
    data: Callable = lambda table: {"x": table[:, 0]}
    shifts: bool = True

    def table(self, seed):
        rng = default_rng(seed)
        return self.draw(rng, rng.integers(30, 40))

    def arguments(self, table, dtype, weight=None, hidden=1.0):
        weight = np.ones(len(table)) if weight is None else weight
        gap = (0, ROWS - len(table))
        padded = np.pad(table, [gap, (0, 0)], constant_values=hidden).astype(dtype)
        return self.data(padded) | {"sample_weight": np.pad(weight, gap).astype(dtype)}

    def fit(self, *data, **options):
        return jax.device_get(jm.fit(self.model, throw=False, **self.arguments(*data, **options)))

    def numbers(self, fit, unit=(1, 1), shift=(0, 0)):
        assert fit.converged
        return np.hstack(self.read(fit.model, np.array(unit), np.array(shift))).astype(float)


def place(model, unit, shift):
    return model.loc / unit[0] - shift[0], model.scale / unit[0]


def bivariate(model, unit, shift):
    return model.loc / unit - shift, (model.covariance / np.outer(unit, unit)).flat[[0, 1, 3]]


def line(model, unit, shift):
    return model.intercept + (model.coefficients * unit) @ shift, model.coefficients * unit


def draw_counts(rng, n):
    covariates = rng.normal(size=(n, 2))
    return np.c_[covariates, rng.poisson(np.exp(1 + covariates @ [0.5, -0.3]))]


def two_normals(table, p):
    return np.log(stats.norm.pdf(table[:, :1], p[:2], p[2:4]) @ [p[4], 1 - p[4]])


SUBJECTS = {
    "closed form": Subject(
        jm.Gamma(),
        lambda rng, n: rng.gamma(3, size=(n, 2)),
        lambda model, unit, shift: (model.concentration, model.rate * unit[0]),
        lambda table, p: stats.gamma.logpdf(table[:, 0], p[0], scale=1 / p[1]),
        shifts=False,
    ),
    "columns": Subject(
        jm.MultivariateNormal(),
        lambda rng, n: rng.normal(size=(n, 2)) @ [[1, 0.6], [0, 1]],
        bivariate,
        lambda table, p: stats.multivariate_normal.logpdf(table, p[:2], [p[2:4], p[3:]]),
        lambda table: {"x": table},
    ),
    "Newton": Subject(
        jm.Gumbel(),
        lambda rng, n: rng.gumbel(size=(n, 2)),
        place,
        lambda table, p: stats.gumbel_r.logpdf(table[:, 0], *p),
    ),
    "regression": Subject(
        jm.Regression(jm.Poisson()),
        draw_counts,
        line,
        lambda table, p: stats.poisson.logpmf(table[:, 2], np.exp(p[0] + table[:, :2] @ p[1:])),
        lambda table: {"x": table[:, 2], "covariates": table[:, :2]},
    ),
    "mixture": Subject(
        jm.Mixture(jm.Normal(), 2),
        lambda rng, n: rng.normal(size=(n, 2)) + 8 * (np.arange(n) % 2)[:, None],
        lambda model, *frame: (*place(model.components, *frame), model.weights[0]),
        two_normals,
    ),
}


def each(*names):
    names = names or list(SUBJECTS)
    return pytest.mark.parametrize("subject", [SUBJECTS[name] for name in names], ids=names)


def assert_same(found, expected, dtype):
    assert_allclose(found, expected, rtol=0, atol=2e-3 if dtype is np.float32 else 1e-5)


@each()
@seeded
@given(seeds, units, shifts)
def test_fits_follow_shifts_units_and_row_order(subject, dtype, seed, unit, shift):
    table, shift = subject.table(seed), shift * subject.shifts
    moved = default_rng(seed).permutation(table)
    moved[:, :2] = (moved[:, :2] + shift) * unit
    expected = subject.numbers(subject.fit(table, dtype))
    assert_same(subject.numbers(subject.fit(moved, dtype), unit, shift), expected, dtype)


@each()
@seeded
@given(seeds)
def test_weights_equal_repetition(subject, dtype, seed):
    table = subject.table(seed)
    weight = default_rng(seed).integers(0, 4, len(table))
    weighted, repeated = (
        subject.fit(table, dtype, weight),
        subject.fit(table.repeat(weight, 0), dtype),
    )
    assert_same(subject.numbers(weighted), subject.numbers(repeated), dtype)
    assert_same(
        [weighted.log_likelihood, weighted.bic], [repeated.log_likelihood, repeated.bic], dtype
    )


@each()
@seeded
@given(seeds, st.sampled_from([np.nan, np.inf, -np.inf, -1.0]) | st.floats(width=32))
def test_a_zero_weight_hides_any_value(subject, dtype, seed, value):
    fits = (subject.fit(subject.table(seed), dtype, hidden=hidden) for hidden in (1.0, value))
    assert_array_equal(*map(subject.numbers, fits))


@each()
@seeded
@given(seeds, st.floats(1e-3, 0.05))
def test_a_converged_fit_has_no_better_neighbour(subject, dtype, seed, radius):
    table = subject.table(seed)
    fit = subject.fit(table, dtype)
    best = subject.numbers(fit)
    peak = subject.log_density(table, best).sum()
    assert_same(fit.log_likelihood, peak, dtype)
    for step in default_rng(seed).uniform(-radius, radius, (5, len(best))):
        assert all(subject.log_density(table, best + way * step).sum() < peak for way in (1, -1))


@each()
@seeded
@given(arrays(float, st.tuples(st.integers(1, 12), st.just(3)), elements=st.floats(width=32)))
def test_a_converged_fit_of_any_numbers_holds_no_nan(subject, dtype, table):
    width = subject.table(0).shape[1]
    for values in (table, np.abs(np.nan_to_num(table, posinf=1, neginf=2)).round()):
        fit = subject.fit(values[:, :width], dtype)
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fit))
        assert finite if fit.converged else fit.bic == np.inf or fit.status == jm.Status.MAX_STEPS


@pytest.mark.parametrize("accelerate", [False, True])
@seeded
@given(seeds, arrays(float, 2, elements=st.floats(-3, 11), unique=True), st.floats(0.5, 10))
def test_em_never_lowers_the_likelihood(accelerate, dtype, seed, locs, scale):
    subject = SUBJECTS["mixture"]
    data = subject.arguments(subject.table(seed), dtype)
    start = jm.Mixture(jm.Normal(locs, scale), weights=[0.3, 0.7])
    options = {"start": start, "solver": jm.EM(accelerate=accelerate), "tol": 0.0, "throw": False}
    fits = [jm.fit(subject.model, max_steps=steps, **options, **data) for steps in range(10)]
    assume(all(fit.status == jm.Status.MAX_STEPS for fit in fits))
    values = np.array([fit.log_likelihood for fit in fits])
    assert values[-1] > values[0]
    assert np.all(np.diff(values) >= 64 * np.finfo(dtype).eps * values[:-1])


@functools.cache
def transformed(name):
    def fit(data):
        return jm.fit(SUBJECTS[name].model, **data)

    return jax.jit(fit), jax.jit(jax.vmap(fit))


@pytest.mark.parametrize("name", ["closed form", "Newton", "mixture"])
@seeded
@given(st.tuples(seeds, seeds))
def test_eager_jit_and_vmap_agree_in_float32(name, pair):
    subject, (jitted, mapped) = SUBJECTS[name], transformed(name)
    tables = [subject.table(seed) for seed in pair]
    data = [subject.arguments(table, np.float32) for table in tables]
    lanes = jax.device_get(mapped(jax.tree.map(lambda *leaves: np.stack(leaves), *data)))
    for index, table in enumerate(tables):
        eager = subject.numbers(subject.fit(table, np.float32))
        for fit in (jitted(data[index]), jax.tree.map(lambda leaf, i=index: leaf[i], lanes)):
            assert_same(subject.numbers(jax.device_get(fit)), eager, np.float32)
