"""Small operations on pytrees."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")


def where(condition: Any, yes: T, no: T) -> T:
    return jax.tree.map(functools.partial(jnp.where, condition), yes, no)


def zeros_like(shapes: T) -> T:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def all_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)


def cast(tree: T, dtype: Any) -> T:
    """The floating-point leaves in `dtype`, and none of them weakly typed."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if is_float(leaf) else leaf, tree)


def broadcast_leading(tree: T, size: int) -> T:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)[1:])), tree)


def take(tree: T, index: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def perturbed(
    function: Callable[[Any], Any], primals: Any, tangents: Any
) -> tuple[Callable[[dict[int, Array]], Any], dict[int, Array], dict[int, Array]]:
    """`function` of only the leaves that vary, with their values and tangents by index.

    The slope in another leaf may be infinite, and a zero tangent would turn that into NaN.
    """
    leaves, structure = jax.tree.flatten(primals)
    changes = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_perturbed(values: dict[int, Array]) -> Any:
        return function(
            jax.tree.unflatten(structure, [values.get(i, x) for i, x in enumerate(leaves)])
        )

    return of_perturbed, {index: leaves[index] for index in changes}, changes
