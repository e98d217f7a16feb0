"""Division whose derivatives hold at any scale."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Literal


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

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: function(*args, **keywords), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(traced, []))

    return wrapper


def _evaluate(traced: Any, args: Sequence[Any]) -> list[Any]:
    program = traced.jaxpr
    values = dict(zip([*program.constvars, *program.invars], [*traced.consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for step in program.eqns:
        primitive, inputs = step.primitive, read(step.invars)
        if primitive.name == "jit":
            outputs = _evaluate(step.params["jaxpr"], inputs)
        elif primitive.name == "div" and step.outvars[0].aval.dtype.kind == "f":
            outputs = [divide(*inputs)]
        else:
            with step.ctx.manager:
                outputs = primitive.bind(*inputs, **primitive.get_bind_params(step.params))
            outputs = outputs if primitive.multiple_results else [outputs]
        values.update(zip(step.outvars, outputs, strict=True))
    return read(program.outvars)
