"""Division whose derivatives hold at any scale."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxmle._numerics.rewriting import rewritten


@jax.custom_jvp
def divide(numerator: Array, denominator: Array) -> Array:
    """`numerator / denominator`. JAX's own derivatives take powers of the denominator, which
    leave float32's range at scales such as 1e-13; these take only ratios."""
    return numerator / denominator


@divide.defjvp
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (numerator, denominator), (d_numerator, d_denominator) = primals, tangents
    quotient, reciprocal = divide(numerator, denominator), divide(1.0, denominator)
    return quotient, (d_numerator - quotient * d_denominator) * reciprocal


def with_safe_division(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `function` with `divide` for each division, except inside its loops and branches."""
    return rewritten(function, {"div": divide})
