"""Data as people hold them give the clean array's result, in every argument that takes data."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import jaxmle as jm

TABLE = np.c_[default_rng(0).integers(0, 100, (40, 2)), np.arange(40) % 3 == 0]
COLUMN, FLAGS = TABLE[:, 0], TABLE[:, 2]
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]


def pandas_frame(table, kinds=("Int64", "Float32", "boolean")):
    cells = np.where(np.isnan(table.astype(float)), None, table)
    return pd.DataFrame(cells).astype("Int64").astype(dict(enumerate(kinds)))


def polars_frame(table):
    frame = pl.DataFrame(table.astype(float), schema=["a", "b", "c"], orient="row").fill_nan(None)
    return frame.cast({"a": pl.UInt8, "b": pl.Float32, "c": pl.Boolean})


def arrays_like(values, folder):
    mapped = np.memmap(folder / "values", np.float32, "w+", shape=values.shape)
    mapped[:] = values
    yield from (
        values.astype(kind) for kind in [*INTEGERS, "f2", "f4", ">f4", ">f8", ">i2", object]
    )
    yield from (values.tolist(), tuple(values), mapped, np.asfortranarray(values))
    yield from (values.repeat(2, 0)[::2], values[::-1].copy()[::-1], np.ma.array(values))
    yield from (jnp.array(values, kind) for kind in (jnp.bfloat16, jnp.float16, jnp.int8))
    yield values.astype(jnp.bfloat16)


def columns_like(values, folder):
    yield from arrays_like(values, folder)
    yield from (values[:, None], [decimal.Decimal(int(value)) for value in values])
    for kind in ("Int8", "UInt64", "Float32", "Float64", "category"):
        series = pd.Series(values, index=np.arange(len(values))[::-1]).astype(kind)
        yield from (series, series.to_frame())
    for kind in (pl.Int8, pl.UInt64, pl.Float32, pl.Decimal(9, 2)):
        yield from (pl.Series(values).cast(kind), pl.Series(values).cast(kind).to_frame())
    if values.max() == 1:
        flags = values == 1
        yield from (flags, flags.tolist(), pd.Series(flags, dtype="boolean"), pl.Series(flags))


def tables_like(values, folder):
    yield from arrays_like(values, folder)
    yield from (pd.DataFrame(values), pandas_frame(values), polars_frame(values))
    yield pandas_frame(values, ("uint8", "float32", "bool"))
    yield polars_frame(values).cast({"b": pl.Decimal(9, 2)})


def assert_all_alike(fit, clean, variants):
    expected = jax.tree.leaves(fit(clean.astype(float)))
    for variant in variants:
        for found, wanted in zip(jax.tree.leaves(fit(variant)), expected, strict=True):
            assert_allclose(found, wanted, rtol=1e-6, err_msg=repr(variant))


@pytest.mark.parametrize(
    ("fit", "clean"),
    [
        (lambda x: jm.fit(jm.Normal(), x), COLUMN),
        (lambda x: jm.fit(jm.Categorical(num_categories=2), x), FLAGS),
        (lambda weight: jm.fit(jm.Normal(), COLUMN, sample_weight=weight), COLUMN),
        (lambda weight: jm.fit(jm.Normal(), COLUMN, sample_weight=weight), FLAGS),
        (
            lambda labels: jm.nll(
                jm.Mixture(jm.Normal([9, 70], 20), weights=[0.3, 0.7]), COLUMN, labels=labels
            ),
            FLAGS,
        ),
        (lambda lower: jm.nll(jm.Normal(50, 20), jm.Censored(lower, np.inf)), COLUMN),
        (lambda x: jnp.ravel(jm.Normal(50, 20).log_prob(x)), COLUMN),
    ],
    ids=["x", "categories", "weights", "flags as weights", "labels", "bounds", "log_prob"],
)
def test_columns(fit, clean, tmp_path):
    assert_all_alike(fit, clean, columns_like(clean, tmp_path))


def test_tables(tmp_path):
    line = jm.Regression(jm.Normal(scale=30), intercept=1, coefficients=[0.5, 0.1, -3])

    def results(table):
        return jm.fit(jm.MultivariateNormal(), table), jm.nll(line, COLUMN, covariates=table)

    assert_all_alike(results, TABLE, tables_like(TABLE, tmp_path))


@pytest.mark.parametrize("kind", ["i8", "u8", "u4", ">i8"])
def test_integers_past_two_to_the_31(kind):
    x = COLUMN * 40_000_000
    for held in (x.astype(kind), x.tolist(), pd.Series(x, dtype="Int64"), pl.Series(x)):
        model = jm.fit(jm.Normal(), held).model
        assert_allclose([model.loc, model.scale], [x.mean(), x.std()], rtol=1e-6)
    weighted = jm.fit(jm.Normal(), COLUMN, sample_weight=x.astype(kind))
    assert_allclose(weighted.num_observations, x.sum(), rtol=1e-6)


def test_proportions_rounded_to_five_decimals():
    x = default_rng(0).dirichlet([5, 9, 20, 7], 50)
    fits = [jm.fit(jm.Dirichlet(), held).model.concentration for held in (x, x.round(5))]
    assert_allclose(*fits, rtol=1e-4)
    assert_allclose(jm.Categorical([0.33333] * 3).log_prob(1), -np.log(3), atol=2e-5)


def test_masked_and_null_cells_are_missing():
    gaps = np.zeros(TABLE.shape, bool)
    gaps[[5, 9, 20], [0, 1, 2]] = True
    clean, masked = np.where(gaps, np.nan, TABLE), np.ma.array(TABLE, mask=gaps)
    variants = [masked, list(masked), masked.tolist(), pandas_frame(clean), polars_frame(clean)]
    model = jm.MultivariateNormal(covariance_type="diag")
    assert_all_alike(lambda x: jm.fit(model, x, missing="marginalize"), clean, variants)
    assert_allclose(jm.fit(model, masked, missing="marginalize").model.loc, masked.mean(0), 1e-5)
    for variant in variants:
        with pytest.raises(ValueError, match=r"missing.* row 5.*marginalize"):
            jm.fit(jm.MultivariateNormal(), variant)

    column = masked[:, 0]
    for x in (column, pandas_frame(clean)[0], polars_frame(clean)["a"]):
        fit = jm.fit(jm.Normal(), x, missing="marginalize")
        assert_allclose([fit.model.scale, fit.num_observations], [column.std(), 39], rtol=1e-6)
        with pytest.raises(ValueError, match="sample_weight is nan in row 5"):
            jm.fit(jm.Normal(), COLUMN, sample_weight=x)


DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 5)]
STRINGS, DATES = "strings.*Parse them", "dates or durations.*Convert them"
NOT_NUMBERS = [
    (np.array([b"1", b"2"]), STRINGS),
    (pd.Series(["1", "2"]), STRINGS),
    (pd.Series(["a", "b"], dtype="category"), STRINGS),
    (pd.DataFrame({"a": [1, 2], "b": ["1", None]}), STRINGS),
    (pl.Series(["1", "2"]), STRINGS),
    (pl.DataFrame({"a": [1, 2], "b": pl.Series(["a", "b"], dtype=pl.Categorical)}), STRINGS),
    (DAYS, DATES),
    (np.diff(np.array(DAYS, "M8[D]")), DATES),
    (pd.DataFrame({"a": [1, 2, 3], "b": pd.to_datetime(DAYS)}), DATES),
    (pd.Series(pd.to_datetime(DAYS, utc=True)), DATES),
    (pl.Series(DAYS), DATES),
    (pl.DataFrame({"a": [1.0, 2.0, 3.0], "b": DAYS}), DATES),
    ([[1, 2], [3]], "differ in length. Pad them"),
    (pd.Series([[1, 2], [3]]), "list objects.*rows of one length"),
    (np.zeros(3, [("a", float), ("b", float)]), "void objects.*array of numbers"),
    (np.ones(3, complex), "complex.*two columns"),
]


@pytest.mark.parametrize("name", ["x", "sample_weight", "covariates", "labels"])
def test_what_is_not_numbers_is_named(name):
    model = jm.Mixture(jm.Regression(jm.Normal()), 2)
    for value, message in NOT_NUMBERS:
        with pytest.raises((TypeError, ValueError), match=f"{name}.*{message}"):
            jm.fit(model, **{"x": COLUMN, "covariates": TABLE, name: value})


@pytest.mark.parametrize("name", ["sample_weight", "covariates", "offset", "labels"])
def test_lengths_that_differ(name):
    model = jm.Mixture(jm.Regression(jm.Normal()), 2)
    with pytest.raises(ValueError, match=f"{name} has 39 rows, but x has 40. Give each"):
        jm.fit(model, COLUMN, **{"covariates": TABLE, name: FLAGS[1:]})


@pytest.mark.parametrize("x", [TABLE[:0], pandas_frame(TABLE)[:0], polars_frame(TABLE)[:0]])
def test_no_rows(x):
    with pytest.raises(ValueError, match=r"no rows.*at least one"):
        jm.fit(jm.MultivariateNormal(), x)
