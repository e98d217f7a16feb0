"""Running one small program many times, on all the cores. Alone it would use one."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

T = TypeVar("T")
R = TypeVar("R")


def map_in_threads(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, for a function that waits for its results. The first call compiles, in this thread."""
    # These two settings decide the answer's type and place, and each thread has its own.
    x64, device = (getattr(jax.config, f"jax_{name}") for name in ("enable_x64", "default_device"))

    def call(item: T) -> R:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(item)

    yield function(items[0])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(call, items[1:])
