"""Derivatives of a solution with respect to its problem, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmle._numerics import trees
from jaxmle._numerics.symmetric_solve import solve_symmetric

Residual = Callable[[jax.Array, Any], jax.Array]


def implicit_root(residual: Residual, root: jax.Array, args: Any, frozen: jax.Array) -> jax.Array:
    """Return `root`, with derivatives of every order with respect to `args`.

    Args:
        residual: A gradient or a KKT system, so that its Jacobian in `root` is symmetric. It is
            traced only under differentiation, which may come after an enclosing `jit` has
            finished tracing, so every traced value it needs must reach it through `args`.
        root: A flat vector that solves `residual(root, args) = 0`.
        args: Any pytree of arrays.
        frozen: Entries that have zero derivative and are left out of the system. Unless all are
            frozen, `residual` and its derivatives must be finite in these entries too.
    """
    return _attach(residual, root, args, jnp.broadcast_to(frozen, root.shape))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(residual: Residual, root: jax.Array, args: Any, frozen: jax.Array) -> jax.Array:
    return root


@functools.partial(_attach.defjvp, symbolic_zeros=True)
def _attach_jvp(residual: Residual, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    root, args, frozen = primals
    root = _attach(residual, root, args, frozen)  # so that this rule can be differentiated in turn

    def drop_frozen(vector: jax.Array) -> jax.Array:
        return jnp.where(frozen, 0, vector).astype(root.dtype)

    def system(point: jax.Array, args: Any) -> jax.Array:
        args = jax.tree.map(lambda leaf: _hold(frozen.all(), leaf), args)
        with jax.default_matmul_precision("highest"):
            return drop_frozen(residual(_hold(frozen, point), args))

    of_args, values, changes = trees.perturbed(functools.partial(system, root), args, tangents[1])
    _, shift = jax.jvp(of_args, (values,), (changes,))
    _, jacobian = jax.linearize(lambda point: system(point, args), root)
    return root, drop_frozen(solve_symmetric(jacobian, -shift))


def _hold(held: jax.Array, value: jax.Array) -> jax.Array:
    """Stop the derivative where `held`. A select, unlike a product with zero, stops NaN too."""
    if not trees.is_float(value):
        return value
    return jnp.where(held, lax.stop_gradient(value), value)
