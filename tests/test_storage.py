"""`save`, `load`, pickle and copies give back every bit, and bad files get a clear error."""

import copy
import json
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import FAMILIES
from jax.tree_util import Partial
from stored import by_hand, version_1

import jaxmle as jm

FIXTURE = Path(__file__).parent / "data" / "version-1.npz"


class Rayleigh(jm.Distribution):
    scale: jax.Array | None = jm.parameter(jm.domains.positive)
    transform: object = jm.static(default=jnp.abs)
    power: int = 2


class Line(NamedTuple):
    slope: float
    level: float


def log_prob(*arguments):
    return 0.0


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


def assert_identical(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert jax.typeof(left) == jax.typeof(right)
        assert np.asarray(left).tobytes() == np.asarray(right).tobytes()


def round_trip(path, value, template=None):
    jm.save(path, value)
    assert_identical(jm.load(path, template), value)


def rewrite(path, edit):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item())
    edit(header, arrays)
    np.savez(path, **arrays | {"header": np.array(json.dumps(header).encode())})


def test_every_family(path, dtype):
    for family in FAMILIES:
        fit = by_hand(family.model(), family.template(), dtype)
        round_trip(path, fit)
        round_trip(path, fit.template)
        assert_identical(pickle.loads(pickle.dumps(fit)), fit)
        assert_identical(copy.deepcopy(fit), fit)


def test_version_1_stays_readable():
    with jax.enable_x64(False):
        fit = jm.load(FIXTURE)
    assert_identical(fit, version_1())
    assert fit.has_prior and fit.converged
    assert {type(model) for model in fit.model.components} >= {f.kind for f in FAMILIES}


def test_models_of_models(path):
    fit = version_1()
    round_trip(path, fit)
    assert_identical(pickle.loads(pickle.dumps(fit)), fit)
    assert_identical(copy.deepcopy(fit), fit)


def test_a_batch_with_a_failed_fit(path):
    data = np.random.default_rng(0).normal(size=(3, 20))
    data[1, 0] = np.nan
    fits = jax.vmap(lambda x: jm.fit(jm.Normal(loc=0.0), x))(data)
    assert np.isnan(fits.model.scale[1])
    round_trip(path, fits)


def test_bits_that_arithmetic_would_change(path):
    odd = np.array([0x80000000, 1, 0x7FC00123], np.uint32).view(np.float32)
    round_trip(path, jm.Normal()._replace(loc=jnp.asarray(odd), scale=jnp.ones(2, jnp.bfloat16)))


def test_float64_is_not_rounded_without_x64(path):
    with jax.enable_x64(True):
        jm.save(path, jm.Normal(0.1, np.float64(0.3)))
    with jax.enable_x64(False):
        model = jm.load(path)
        assert (float(model.loc), float(model.scale)) == (0.1, 0.3)
        assert model.log_prob(0.1) == pytest.approx(-np.log(0.3 * np.sqrt(2 * np.pi)), rel=1e-5)


def test_own_family(path):
    template = jm.Mixture([Rayleigh(), jm.Normal()])
    model = jm.Mixture([Rayleigh(2.0, power=3), jm.Normal(0.0, 1.0)], weights=[0.5, 0.5])
    round_trip(path, by_hand(model, template), template)
    with pytest.raises(ValueError, match=r"your own Rayleigh.*template="):
        jm.load(path)
    with pytest.raises(ValueError, match="a Rayleigh where the template has a Gamma"):
        jm.load(path, jm.Mixture([jm.Gamma(), jm.Normal()]))
    with pytest.raises(TypeError, match=r"Rayleigh\(\)"):
        jm.load(path, Rayleigh)


def test_likelihood(path):
    params = {"a/b": [1.0, (np.ones(2), None)], "c": {3: 2.0}}
    template = jm.Likelihood(log_prob)
    fit = by_hand(jm.Likelihood(log_prob, params), template)
    round_trip(path, fit, template)
    assert_identical(pickle.loads(pickle.dumps(fit)), fit)
    with pytest.raises(ValueError, match="your own function"):
        jm.load(path)

    model = jm.Likelihood(Partial(log_prob, jnp.arange(3)), Line(1.0, 2.0))
    round_trip(path, model, jm.Likelihood(Partial(log_prob, 0), Line(0.0, 0.0)))
    with pytest.raises(ValueError, match=r"your own Line.*params="):
        jm.load(path, jm.Likelihood(Partial(log_prob, 0)))

    jm.save(path, jm.Likelihood(Partial(log_prob, jax.random.key(5))))
    assert jm.load(path, template).function.args[0] == jax.random.key(5)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    jm.save(path, jm.Poisson(1.0))
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jm.save(path, jm.Poisson(2.0))
    assert jm.load(path).rate == 1 and list(path.parent.iterdir()) == [path]


def test_damage_is_never_silent(path):
    model = jm.Poisson(np.float32(1.5))
    jm.save(path, model)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            jm.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            loaded = jm.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            assert_identical(loaded, model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header, _: header.update(version=2), "version 2, from a newer jaxmle"),
        (lambda header, _: header["content"].update({"class": "Zipf"}), "Zipf, from a newer"),
        (lambda header, _: header["content"]["fields"].clear(), "damaged"),
        (lambda _, arrays: arrays.pop("model.rate"), "damaged"),
        (lambda _, arrays: arrays.update({"model.rate": np.ones(2, "f4")}), "shape"),
        (lambda _, arrays: arrays.update({"model.rate": np.array({})}), "allow_pickle=False"),
    ],
)
def test_edited_files(path, edit, message):
    jm.save(path, jm.Poisson(1.0))
    rewrite(path, edit)
    with pytest.raises(ValueError, match=message):
        jm.load(path)


def test_bad_calls(path):
    with pytest.raises(TypeError, match="takes a Fit or a model"):
        jm.save(jm.Poisson(1.0), path)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda model: jm.save(path, model))(jm.Poisson(1.0))
    with pytest.raises(FileNotFoundError, match="no directory"):
        jm.save(path / "fit.npz", jm.Poisson(1.0))
    with pytest.raises(FileNotFoundError):
        jm.load(path)
