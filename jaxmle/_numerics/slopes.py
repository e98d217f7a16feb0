"""Derivatives of an elementwise function that are worked out once for all directions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxmle._numerics import trees

Elementwise = Callable[[Array, Any], Array]


def by_slopes(function: Elementwise) -> Elementwise:
    """`function(z, rest)`, whose derivatives in z, of any order, are products with a slope.

    Otherwise each of a Hessian's columns would go through every operation of the function.
    """
    wrapped = jax.custom_jvp(function)

    def slope(z: Array, rest: Any) -> Array:
        return jax.jvp(lambda z: function(z, rest), (z,), (jnp.ones_like(z),))[1]

    @functools.partial(wrapped.defjvp, symbolic_zeros=True)
    def _(primals: tuple[Array, Any], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
        (z, rest), value = primals, wrapped(*primals)
        of_rest, values, changes = trees.perturbed(
            functools.partial(function, z), rest, tangents[1]
        )
        terms = [jax.jvp(of_rest, (values,), (changes,))[1]] if changes else []
        if not isinstance(tangents[0], SymbolicZero):
            terms.append(by_slopes(slope)(z, rest) * tangents[0])
        return value, functools.reduce(jnp.add, terms)

    return wrapped
