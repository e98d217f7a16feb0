"""`jax.jit` for large programs, keeping only the most recently used.

On a CPU a compiled fit holds hundreds of memory mappings, and Linux ends a process that asks for
more than 65,530. JAX's own cache would let a long-lived process get there.
"""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import jax

from jaxmle._numerics.meshes import across_devices

F = TypeVar("F", bound=Callable[..., Any])

MAX_PROGRAMS = 40


def program(*static: str) -> Callable[[F], F]:
    """Compile a function that is called with positional arguments; `static` names some.

    Its matrix products are in full precision, also those in functions of the user's.
    """

    def decorate(function: F) -> F:
        parameters = inspect.signature(function).parameters
        positions = tuple(map(list(parameters).index, static))
        defaults = tuple(parameter.default for parameter in parameters.values())

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            arguments += defaults[len(arguments) :]
            traced = [value for index, value in enumerate(arguments) if index not in positions]
            leaves, structure = jax.tree.flatten(traced)
            types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in leaves)
            key = structure, types, tuple(arguments[index] for index in positions)
            return _jitted(function, positions, key)(*arguments)

        return cast(F, call)

    return decorate


@functools.lru_cache(MAX_PROGRAMS)
def _jitted(function: Callable[..., Any], static: tuple[int, ...], key: Hashable) -> Any:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        fixed, count = {index: arguments[index] for index in static}, len(arguments)

        def of_traced(*traced: Any) -> Any:
            rest = iter(traced)
            with jax.default_matmul_precision("highest"):
                return function(*(fixed[i] if i in fixed else next(rest) for i in range(count)))

        return across_devices(of_traced)(*(a for i, a in enumerate(arguments) if i not in fixed))

    # JAX keeps what it compiles for as long as the function lives, so each entry gets its own.
    return jax.jit(call, static_argnums=static)
