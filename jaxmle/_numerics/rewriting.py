"""Running a function with some of its primitive operations replaced."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

Rules = Mapping[str, Callable[..., Any]]
"""By a primitive's name, what takes its arguments and parameters and gives its one result."""


def rewritten(function: Callable[..., Any], rules: Rules) -> Callable[..., Any]:
    """`function`, with `rules` applied to floats everywhere but inside its loops and branches."""

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: function(*args, **keywords), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(traced, [], rules))

    return wrapper


def _evaluate(traced: Any, args: Sequence[Any], rules: Rules) -> list[Any]:
    program = traced.jaxpr
    values = dict(zip([*program.constvars, *program.invars], [*traced.consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for step in program.eqns:
        primitive, inputs = step.primitive, read(step.invars)
        if primitive.name == "jit":
            outputs = _evaluate(step.params["jaxpr"], inputs, rules)
        elif primitive.name in rules and step.outvars[0].aval.dtype.kind == "f":
            outputs = [rules[primitive.name](*inputs, **step.params)]
        else:
            with step.ctx.manager:
                outputs = primitive.bind(*inputs, **primitive.get_bind_params(step.params))
            outputs = outputs if primitive.multiple_results else [outputs]
        values.update(zip(step.outvars, outputs, strict=True))
    return read(program.outvars)
