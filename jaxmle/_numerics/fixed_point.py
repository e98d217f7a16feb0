"""Iterating a map that climbs an objective, such as EM, with safeguarded acceleration.

The acceleration is SQUAREM (Varadhan and Roland, 2008): two plain steps, a leap along the curve
that they trace, and one plain step to land. A landing that is lower than the take-off is taken
back. The cycle is written as phases, so that the program holds a single copy of the map.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.status import Status

_FIRST, _SECOND, _LEAP, _LANDING = range(4)
_STALL_STEPS = 4
_MAX_HALVINGS = 12


class Step(NamedTuple):
    """One application of the map."""

    image: Any
    value: Array
    """The objective at the argument: a mean log-likelihood."""
    change: Array
    """From the argument to its image, in standard deviations of one observation's estimate."""
    extra: Any
    """Whatever else was learned about the argument."""


class Climb(NamedTuple):
    point: Any
    step: Step
    """The map at `point`."""
    status: Array
    num_steps: Array


class _Cycle(NamedTuple):
    phase: Array
    length: Array
    """Of the latest leap, in plain steps."""
    max_length: Array
    slowness: Array
    """The longest leap asked for lately, about 1 / (1 − the rate of convergence)."""


class _Progress(NamedTuple):
    """The objective and the squared change when either last improved, and the steps since."""

    value: Array
    squared_change: Array
    stalls: Array


class _State(NamedTuple):
    best: Climb
    trial: Any
    cycle: _Cycle
    progress: _Progress
    halvings: Array
    finished: Array


def climb(
    apply: Callable[[Any], Step],
    start: Any,
    limits: Limits,
    *,
    accelerate: bool = True,
    monotone: bool = True,
    give_up: Callable[[Climb, Array], Array] | None = None,
) -> Climb:
    """Iterate to a fixed point. The status is `DEGENERATE` if the map leaves the finite numbers.

    Args:
        monotone: whether a plain step is sure to climb. If not, one that falls is halved.
        give_up: ends the run early, given the run so far and a guess at the gain still to come.
    """
    apply = jax.jit(apply)

    def advance(state: _State) -> _State:
        step, (point, previous, _, num_steps) = apply(state.trial), state.best
        plain, leaping = state.cycle.phase <= _SECOND, state.cycle.phase == _LEAP
        sound = jnp.isfinite(step.value + step.change.sum())
        fell = step.value < previous.value - value_noise(step.value)
        accept = sound & ~leaping & (~fell | (plain & monotone))
        halvings = jnp.where(plain & ~accept, state.halvings + 1, 0)
        broken = halvings > (0 if monotone else _MAX_HALVINGS)
        cycle = _next_cycle(state.cycle, previous, step, accept, sound, accelerate)

        def next_trial(first: Array, known: Array, second: Array, third: Array) -> Array:
            rise, bend = second - first, third - 2 * second + first
            leap = first + cycle.length * (2 * rise + cycle.length * bend)
            onward = jnp.where((cycle.phase == _LEAP) & jnp.isfinite(leap), leap, third)
            if not monotone:
                halved = first + (known - first) / 2**halvings
                known = jnp.where((halvings > 0) & jnp.isfinite(halved), halved, known)
            return jnp.where(accept | (cycle.phase == _LANDING), onward, known)

        trial = jax.tree.map(next_trial, point, previous.image, state.trial, step.image)
        point, step = trees.where(accept, (state.trial, step), (point, previous))
        squared = jnp.sum(step.change**2)
        progress = _next_progress(state.progress, step.value, squared)
        stalled = (progress.stalls >= _STALL_STEPS + cycle.slowness / 2) | (broken & sound)
        converged = _converged(step, cycle.slowness, stalled, limits)
        status = jnp.where(
            converged, Status.CONVERGED, jnp.where(broken, Status.DEGENERATE, Status.MAX_STEPS)
        )
        best = Climb(point, step, status.astype(jnp.int32), num_steps + 1)
        finished = converged | broken | (best.num_steps >= limits.max_steps)
        if give_up is not None:
            finished |= give_up(best, squared * cycle.slowness)
        return _State(best, trial, cycle, progress, halvings, finished)

    blank = trees.zeros_like(jax.eval_shape(apply, start))
    zero, none = blank.value, jnp.int32(0)
    first = _State(
        Climb(start, blank._replace(image=start, value=zero - jnp.inf), none, none - 1),
        start,
        _Cycle(none + _FIRST, zero + 1, zero + 4, zero + 10),
        _Progress(zero - jnp.inf, zero + jnp.inf, none),
        none,
        jnp.array(False),
    )
    return lax.while_loop(lambda state: ~state.finished, advance, first).best


def _next_cycle(
    cycle: _Cycle, previous: Step, step: Step, accept: Array, sound: Array, accelerate: bool
) -> _Cycle:
    ready = accept & (cycle.phase == _SECOND)
    ratio = jnp.sum(previous.change**2) / jnp.sum((step.change - previous.change) ** 2)
    wanted = jnp.where(ratio > 1, jnp.sqrt(ratio).clip(max=1e4), 1)
    leap = ready & (wanted > 1.3) & accelerate
    landing = (cycle.phase == _LEAP) & sound
    failed = (cycle.phase >= _LEAP) & ~landing & ~accept
    outgrown = (cycle.phase == _LANDING) & accept & (cycle.length == cycle.max_length)
    max_length = jnp.where(outgrown, 4 * cycle.max_length, cycle.max_length)
    phase = jnp.where(leap, _LEAP, jnp.where(landing, _LANDING, jnp.where(accept, _SECOND, _FIRST)))
    return _Cycle(
        phase.astype(jnp.int32),
        jnp.where(leap, jnp.minimum(wanted, cycle.max_length), cycle.length),
        jnp.where(failed, (cycle.length / 4).clip(2), max_length),
        jnp.where(ready, jnp.maximum(wanted, 0.8 * cycle.slowness), cycle.slowness),
    )


def _next_progress(progress: _Progress, value: Array, squared_change: Array) -> _Progress:
    higher = value > progress.value + value_noise(value)
    improved = higher | (squared_change < 0.9 * progress.squared_change)
    return trees.where(
        improved,
        _Progress(value, squared_change, jnp.int32(0)),
        progress._replace(stalls=progress.stalls + 1),
    )


def _converged(step: Step, slowness: Array, stalled: Array, limits: Limits) -> Array:
    """The way that is left, in standard errors, is the change times the root of the slowness."""
    squared, eps, size = jnp.sum(step.change**2), jnp.finfo(step.value.dtype).eps, step.change.size
    # Rounding grows with the number of parameters, and the tolerance a little with it.
    close = squared * slowness <= limits.tol**2 / limits.count * min(max(size / 16, 1), 100)
    rounding = squared <= size * eps**2
    negligible = squared <= size * jnp.maximum(0.01**2 / limits.count, (256 * eps) ** 2)
    return (limits.tol > 0) & jnp.isfinite(step.value) & (close | rounding | (stalled & negligible))
