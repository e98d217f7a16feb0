"""Descents that are made again: from other starts, or in other coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._fitting.problem import Problem
from jaxmle._models import collapse
from jaxmle._numerics import trees
from jaxmle._numerics.curvature import Basis
from jaxmle._numerics.descent import Limits, Solution, value_noise
from jaxmle._numerics.status import Status

_LEAST_GAIN = 2
"""The log-likelihood that a climb from any start may gain, however few the rows."""
_ROUND_STEPS = 30
_MAX_DOUBTS = 3


class _Rounds(NamedTuple):
    taken: Array
    doubts: Array
    last: Any


def best_of(problem: Problem, start: Any, minimize: Callable[[Any], Solution]) -> Solution:
    """The best sound maximum from `start` and from the family's promising other starts."""
    sample = problem.sample()
    if not (others := problem.template._other_starts(sample)):
        return minimize(start)
    models, gains = zip((start, 0), *others, strict=True)
    starts = jax.tree.map(lambda *a: jnp.stack(a), *trees.cast(models, sample.dtype))
    reaches = jnp.array(gains, sample.dtype) + _LEAST_GAIN / problem.census.rows
    minimize = jax.jit(minimize)

    def attempt(index: Array, best: Solution, bar: Array) -> tuple[Solution, Array]:
        new = minimize(trees.take(starts, index))
        sound = (new.status <= Status.MAX_STEPS) & ~collapse.is_collapsed(new.point, sample)
        better = sound & (new.model.value + value_noise(new.model.value) < bar)
        best = trees.where(better | (index == 0), new, best)
        return best, jnp.where(better, new.model.value, bar)

    def consider(index: Array, state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        def is_promising() -> Array:
            return problem.loss(trees.take(starts, index)) - state[1] < reaches[index]

        promising = lax.cond(index == 0, lambda: jnp.array(True), is_promising)
        return lax.cond(promising, attempt, lambda _, *state: state, index, *state)

    blank = trees.zeros_like(jax.eval_shape(minimize, trees.take(starts, 0)))
    return lax.fori_loop(0, len(models), consider, (blank, blank.model.value + jnp.inf))[0]


def in_new_bases(
    problem: Problem, start: Any, minimize: Callable[..., Solution], limits: Limits, newton: bool
) -> Solution:
    """Descend in rounds, by turns in a basis from the latest point and in plain coordinates.

    A basis from a user's distant start can mix a stiff direction into all the others, which hides
    their slopes. So an end with a singular Hessian stands only if other bases confirm it.

    Args:
        minimize: takes a start, a basis and limits.
        newton: whether the method has no state to lose, so that rounds may be short.
    """
    minimize = jax.jit(minimize)

    def go_on(state: _Rounds) -> _Rounds:
        index, doubts, last = state
        basis, left = problem.basis(last.point), limits.max_steps - last.num_steps
        if basis is not None:
            plain = Basis.identity(len(basis.unseen), problem.rows.dtype)
            basis = trees.where(index % 2 == 1, plain, basis)
        steps = jnp.minimum(left, _ROUND_STEPS * (1 + index // 2)) if newton else left
        new = minimize(last.point, basis, limits._replace(max_steps=steps))
        unconfirmed = (new.status == Status.CONVERGED) & new.model.singular
        status = jnp.where(unconfirmed & (last.status == Status.FAILED), last.status, new.status)
        new = new._replace(status=status, num_steps=last.num_steps + new.num_steps)
        return _Rounds(index + 1, doubts + (new.status != Status.MAX_STEPS), new)

    def unfinished(state: _Rounds) -> Array:
        index, doubts, last = state
        cut = (last.status == Status.MAX_STEPS) & (last.num_steps < limits.max_steps)
        doubtful = (last.status == Status.CONVERGED) & last.model.singular
        doubtful |= last.status == Status.FAILED
        return (index == 0) | cut | (doubtful & (doubts < _MAX_DOUBTS))

    shapes = jax.eval_shape(minimize, start, jax.eval_shape(problem.basis, start), limits)
    first = _Rounds(jnp.int32(0), jnp.int32(0), trees.zeros_like(shapes)._replace(point=start))
    return lax.while_loop(unfinished, go_on, first).last
