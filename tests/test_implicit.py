import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmle._numerics.implicit import implicit_root


def cube_root(value, frozen=False):
    def residual(root, args):
        return jnp.where(args["flag"], root ** args["power"] - args["value"], 0)

    args = {"value": value, "power": jnp.int32(3), "flag": True, "nothing": None}
    return implicit_root(residual, jax.lax.stop_gradient(value ** (1 / 3)), args, frozen)


def simplex_root(counts, copies=1, unit=1.0):
    """Proportions and multipliers, from a KKT system that states its constraint `copies` times."""

    def residual(root, counts):
        probs, multipliers = root[:-copies], root[-copies:]
        gradient = unit * multipliers.sum() - counts / probs
        return jnp.concatenate([gradient, jnp.full(copies, unit * (probs.sum() - 1))])

    total = counts.sum()
    root = jnp.concatenate([counts / total, jnp.full(copies, total / copies / unit)])
    return implicit_root(residual, jax.lax.stop_gradient(root), counts, False)


def test_an_undifferentiated_call_does_not_trace_the_residual():
    def residual(root, args):
        raise AssertionError

    result = jax.jit(lambda x: implicit_root(residual, x, x, False))(np.ones(2))
    assert_array_equal(result, [1, 1])


def test_derivatives_of_higher_order(x64):
    scalar = jax.jit(lambda value: cube_root(value[None])[0])
    third = jax.jit(jax.grad(jax.jacfwd(jax.grad(scalar))))
    assert_allclose(third(2.0), 10 / 27 * 2 ** (-8 / 3), rtol=1e-12)


def test_frozen_entries_have_zero_derivative():
    jacobian = jax.jit(jax.jacfwd(cube_root))(np.array([8.0, 1.0]), np.array([False, True]))
    assert_allclose(jacobian, [[1 / 12, 0], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("size", [2, 400], ids=["dense", "matrix-free"])
def test_a_failed_lane_leaks_no_nan(size):
    def residual(root, args):
        return root - args[0] ** 2 * args[1]

    def total(shared, lanes):
        def solve(lane):
            root = jax.lax.stop_gradient(shared**2 * lane)
            return implicit_root(residual, root, (shared, lane), jnp.isnan(lane).any())

        return jax.vmap(solve)(lanes).sum()

    lanes = np.stack([np.ones(size), np.full(size, np.nan)])
    derivatives = jax.jit(jax.jacfwd(jax.value_and_grad(total)))(3.0, lanes)
    assert_allclose(derivatives, [6 * size, 2 * size], rtol=1e-5)
    assert_allclose(jax.jit(jax.grad(total, 1))(3.0, lanes), 9 * (lanes == 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("size", "copies", "unit"), [(4, 1, 1e-8), (3, 4, 1e8), (5000, 2, 1e8)], ids=str
)
def test_badly_scaled_and_redundant_kkt_systems(dtype, size, copies, unit):
    rng = np.random.default_rng(0)
    counts = np.geomspace(1, 1e9, size).round()
    weights = rng.normal(size=size)

    def weighted_logs(counts):
        return weights.astype(dtype) @ jnp.log(simplex_root(counts, copies, unit)[:size])

    gradient = jax.jit(jax.grad(weighted_logs))(counts.astype(dtype))
    expected = weights / counts - weights.sum() / counts.sum()
    assert gradient.dtype == dtype
    assert_allclose(gradient * counts, expected * counts, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [40, 320], ids=["dense", "matrix-free"])
def test_a_full_indefinite_system_in_mixed_units(x64, size):
    rng = np.random.default_rng(1)
    noise, units = rng.normal(size=(size, size)), 10 ** rng.uniform(-6, 6, size)
    matrix, direction = noise + noise.T, rng.normal(size=size)

    def solve(rhs):
        def residual(root, rhs):
            return units * (matrix @ (units * root) - rhs)

        return units * implicit_root(residual, jnp.zeros(size), rhs, False)

    _, tangent = jax.jit(lambda v: jax.jvp(solve, (jnp.zeros(size),), (v,)))(direction)
    assert_allclose(tangent, np.linalg.solve(matrix, direction), atol=1e-10)
