"""Whether a stream leaves a model without a unique maximum."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._fitting.problem import Problem
from jaxmle._fitting.streaming.stream import Stream, on_chunk
from jaxmle._numerics.programs import program


class _AllRows:
    """The problem's sample, but with `total` taken over the whole stream."""

    def __init__(self, stream: Stream, problem: Problem):
        self._stream, self._problem = stream, problem

    def __getattr__(self, name: str) -> Any:
        return getattr(self._problem.rows, name)

    def total(self, term: Callable[[Rows], Any], width: int = 1) -> Any:
        of_chunk = jax.jit(lambda rows: on_chunk(self._problem, rows).rows.total(term, width))
        return jax.device_put(self._stream.total(of_chunk))


def is_unidentified(stream: Stream, problem: Problem) -> np.bool_:
    """What a sample identifies, all the rows do, unless they are censored. Else ask them all."""
    verdict = problem.prior is None and _sample_is_unidentified(problem)
    if not stream.reservoir.is_whole and (verdict or problem.rows.bounds is not None):
        with jax.default_matmul_precision("highest"):
            verdict = problem.template._is_unidentified(_AllRows(stream, problem))
    return np.bool_(verdict)


@program()
def _sample_is_unidentified(problem: Problem) -> Array:
    return jnp.asarray(problem.template._is_unidentified(problem.rows))
