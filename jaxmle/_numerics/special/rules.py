"""What the special functions share: derivative rules, polynomials, quadrature and precision."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

Function = Callable[..., Array]
T = TypeVar("T")


def elementwise(function: Function) -> Function:
    """Cast the arguments to one float dtype, and trace once per shape."""

    @functools.wraps(function)
    def promoted(*args: Any) -> Array:
        dtype = jnp.result_type(*args, float)
        return function(*(jnp.asarray(arg, dtype) for arg in args))

    return jax.jit(promoted)


def with_partials(*partials: Function) -> Callable[[Function], Function]:
    """Give an elementwise function its partial derivatives, one function of all arguments each.

    The form that keeps a value accurate seldom does so for its derivatives, and is costly to
    differentiate. Only the partials that are asked for are traced.
    """

    def decorate(function: Function) -> Function:
        differentiable = jax.custom_jvp(function)

        def rule(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            value = differentiable(*args)
            terms = [
                partial(*args) * tangent
                for partial, tangent in zip(partials, tangents, strict=True)
                if not isinstance(tangent, SymbolicZero)
            ]
            total = sum(terms[1:], terms[0]) if terms else jnp.zeros_like(value)
            return value, jnp.broadcast_to(total, value.shape)

        differentiable.defjvp(rule, symbolic_zeros=True)
        return elementwise(differentiable)

    return decorate


def by_precision(x: Array, single: T, double: T) -> T:
    """Choose a number of terms, or a threshold, for the dtype of `x`."""
    return double if x.dtype == jnp.float64 else single


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Σ coefficients[k] xᵏ, for two coefficients or more."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def nonzero(x: Array) -> Array:
    """`x` with ones for its zeros, to divide by or take the logarithm of."""
    return jnp.where(x == 0, 1, x)


def gauss_mean(function: Function, end: Array, count: int) -> Array:
    """The mean of a smooth function between 0 and `end`, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    shape = (count,) + (1,) * end.ndim
    nodes, weights = (v.reshape(shape).astype(end.dtype) for v in ((nodes + 1) / 2, weights / 2))
    return jnp.sum(weights * function(end * nodes), axis=0)
