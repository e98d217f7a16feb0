"""Fits as pure functions: jit, vmap, export, and compiling once."""

import gc
import re

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxmle as jm
from jaxmle._numerics import programs

RNG = np.random.default_rng(0)
POINTS = (RNG.normal(size=(3, 120, 2)) + 5 * (np.arange(120) % 2)[:, None]).astype(np.float32)
ROLLS = RNG.integers(3, size=(3, 120)).astype(np.float32)
LBFGS = optax.lbfgs()
FITS = {
    "closed": (lambda x: jm.fit(jm.MultivariateNormal(), x), POINTS),
    "newton": (lambda x: jm.fit(jm.MultivariateNormal(), x, solver=jm.Newton()), POINTS),
    "optax": (lambda x: jm.fit(jm.Categorical(num_categories=3), x, solver=LBFGS), ROLLS),
    "lagrangian": (
        lambda x: jm.fit(jm.Categorical(num_categories=3), x, solver=jm.Lagrangian()),
        ROLLS,
    ),
    "mixture": (lambda x: jm.fit(jm.GaussianMixture(2), x), POINTS),
}


@pytest.mark.parametrize("name", FITS)
def test_eager_and_jitted_vmap_agree_and_a_bad_lane_gets_a_status(name):
    function, data = FITS[name]
    data = data.copy()
    data[1, 7] = np.nan
    batch = jax.jit(jax.vmap(function))(data)

    assert batch.status.tolist() == [0, jm.Status.INVALID_DATA, 0]
    assert all(np.isnan(leaf[1]).all() for leaf in jax.tree.leaves(batch.model))
    assert batch.bic[1] == batch.aic[1] == np.inf
    eager = function(data[2])
    jax.tree.map(lambda a, b: assert_allclose(a[2], b, atol=2e-4), batch.model, eager.model)
    assert_allclose(batch.log_likelihood[2], eager.log_likelihood, rtol=1e-6)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_lowers_for_every_platform_without_callbacks(name):
    function, data = FITS[name]
    exported = jax.export.export(jax.jit(function), platforms=["cpu", "cuda", "tpu"])(data[0])

    assert not re.search(r"custom_call @\w*callback", exported.mlir_module())
    products = [line for line in exported.mlir_module().splitlines() if "dot_general %" in line]
    assert all("HIGHEST" in line for line in products)


def test_other_values_and_nearby_lengths_do_not_recompile(caplog):
    jm.fit(jm.Normal(loc=0.0), POINTS[0, :, 0])
    with jax.log_compiles():
        for length in range(70, 120, 7):
            jm.fit(jm.Normal(loc=length / 100), POINTS[1, :length, 0])
    assert "Compiling" not in caplog.text


def test_a_program_that_is_no_longer_used_is_released():
    @programs.program("index")
    def shifted(x, index):
        return x + index

    for index in range(programs.MAX_PROGRAMS + 20):
        assert shifted(1, index) == 1 + index
    gc.collect()
    executables = jax.devices()[0].client.live_executables()
    names = [executable.hlo_modules()[0].name for executable in executables]
    assert names.count("jit_shifted") == programs.MAX_PROGRAMS


def test_a_profile_is_a_vmap_over_a_held_value():
    x, grid = POINTS[0, :, 0].astype(float), np.linspace(1, 4, 5)
    profile = jax.vmap(lambda loc: jm.fit(jm.Normal(loc=loc), x).log_likelihood)(grid)
    variances = np.mean((x - grid[:, None]) ** 2, 1)

    assert_allclose(profile, -60 * (np.log(2 * np.pi * variances) + 1), rtol=1e-6)
