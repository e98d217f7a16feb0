"""Closed forms: statistics from one pass, then the estimate."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._fitting import passes
from jaxmle._fitting.problem import Outcome, Problem
from jaxmle._fitting.updates import Update
from jaxmle._numerics import trees
from jaxmle._numerics.status import Status

_MAX_PASSES = 4


class _State(NamedTuple):
    model: Any
    log_likelihood: Array
    finite: Array
    precise: Array
    passes: Array


def solve(problem: Problem, anchor: Any) -> Outcome:
    """Sums are taken about `anchor`. If it proves far from the estimate, they are taken again."""

    def estimate(state: _State) -> _State:
        taken = passes.take_pass(Update(), state.model, problem)
        return _State(*judge(state.model, taken), state.passes + 1)

    last = lax.while_loop(
        lambda state: state.finite & ~state.precise & (state.passes < _MAX_PASSES),
        estimate,
        _State(
            anchor, jnp.zeros((), anchor._dtype), jnp.array(True), jnp.array(False), jnp.int32(0)
        ),
    )
    status = jnp.where(last.finite, Status.CONVERGED, Status.DEGENERATE)
    return Outcome(last.model, last.log_likelihood, status, jnp.int32(0))


def judge(anchor: Any, taken: passes.Pass) -> tuple[Any, Array, Array, Array]:
    """The estimate, its log-likelihood, whether they are finite, and whether they are precise."""
    known, statistics, new, change, _ = taken
    gain = new._log_ratio(anchor, statistics)
    finite = jnp.isfinite(known + gain) & trees.all_finite(new)
    precise = (jnp.abs(change).max() <= 0.5) & (jnp.abs(gain) <= jnp.abs(known + gain))
    model, value = trees.where(finite, (new, known + gain), (anchor, known))
    return model, value, finite, precise
