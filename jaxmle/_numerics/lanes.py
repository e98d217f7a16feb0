"""Running many solves under `vmap` in groups that suit the platform.

A batched loop runs until its slowest lane ends, and a large batch leaves the cache. So a CPU takes
a few lanes at a time, and an accelerator as many as fill it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

from jaxmle._numerics import blocks

_ELEMENTS_IN_CACHE = 2**14
_ELEMENTS_ON_ACCELERATOR = 2**26


def in_groups(function: Callable[..., Any], arguments: Any, elements: int, uneven: bool) -> Any:
    """`function(*arguments)`, which is not differentiated and holds about so many `elements`.

    Args:
        uneven: whether lanes differ so much in their work that a CPU should take one at a time.
    """
    function = jax.jit(function)
    if closes_over_tracers(function, arguments):
        return function(*arguments)

    def rule(size: int, is_batched: Sequence[Any], *arguments: Any) -> Any:
        flags = jax.tree.leaves(is_batched)
        leaves, structure = jax.tree.flatten(arguments)

        def one(own: list[Any]) -> Any:
            merged = (
                leaf if lane is None else lane for leaf, lane in zip(leaves, own, strict=True)
            )
            return function(*jax.tree.unflatten(structure, merged))

        results = lax.platform_dependent(
            [leaf if flag else None for leaf, flag in zip(leaves, flags, strict=True)],
            cpu=functools.partial(_map, one, 1 if uneven else _ELEMENTS_IN_CACHE // elements),
            default=functools.partial(_map, one, _ELEMENTS_ON_ACCELERATOR // elements),
        )
        return results, jax.tree.map(lambda _: True, results)

    batched = jax.custom_batching.custom_vmap(function)
    batched.def_vmap(rule)
    return batched(*arguments)


def closes_over_tracers(function: Callable[..., Any], arguments: Any) -> bool:
    """A function of the user's may. Only JAX's own `vmap` and `grad` can follow those values."""
    return any(isinstance(c, jax.core.Tracer) for c in jax.make_jaxpr(function)(*arguments).consts)


def _map(function: Callable[[Any], Any], most: int, table: Any) -> Any:
    if most <= 1:
        return lax.map(function, table)
    return blocks.map_in_lanes(function, table, most)
