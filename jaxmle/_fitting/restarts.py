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

_LEAST_GAIN, _FEW_ROWS = 2, 64
"""The log-likelihood that a climb from any start may gain, by chance, on so few rows."""
_ROUND_STEPS = 30
_MAX_DOUBTS = 3


class _Rounds(NamedTuple):
    taken: Array
    doubts: Array
    last: Any


def best_of(
    problem: Problem, start: Any, minimize: Callable[[Any, Limits], Solution], limits: Limits
) -> Solution:
    """The best sound maximum from `start` and from the family's promising other starts."""
    sampled = problem.replace(rows=(sample := problem.sample()))
    if not (others := problem.template._other_starts(sample)):
        return minimize(start, limits)
    models, gains = zip((start, 0), *others, strict=True)
    starts = jax.tree.map(lambda *a: jnp.stack(a), *trees.cast(models, sample.dtype))
    chance = jnp.where(problem.census.rows <= _FEW_ROWS, _LEAST_GAIN / problem.census.rows, 0)
    reaches = jnp.array(gains, sample.dtype) + chance
    thresholds = jax.vmap(sampled.loss)(starts) - reaches
    minimize = jax.jit(minimize)

    def attempt(state: tuple[Array, Solution, Array]) -> tuple[Array, Solution, Array]:
        untried, best, bar = state
        index = jnp.argmax(untried)
        # Under `vmap`, a lane with nothing left to try must not hold up the others.
        new = minimize(
            trees.take(starts, index), limits._replace(max_steps=limits.max_steps * untried.any())
        )
        sound = (new.status <= Status.MAX_STEPS) & ~collapse.is_collapsed(new.point, sample)
        better = sound & (new.model.value + value_noise(new.model.value) < bar)
        own = new.model.value if len(sample) == len(problem.rows) else sampled.loss(new.point)
        untried &= (jnp.arange(len(models)) > index) & (~better | (thresholds < own))
        return (
            untried,
            trees.where(better | (index == 0), new, best),
            jnp.where(better, new.model.value, bar),
        )

    blank = trees.zeros_like(jax.eval_shape(minimize, trees.take(starts, 0), limits))
    first = jnp.ones(len(models), bool), blank, blank.model.value + jnp.inf
    return lax.while_loop(lambda state: state[0].any(), attempt, first)[1]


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
