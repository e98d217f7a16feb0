"""Iterating a map that climbs an objective, such as EM, with safeguarded acceleration.

The acceleration is Anderson's: the last few steps give a secant model of the map, and the next
trial is that model's fixed point. Three things keep it a climb. A leap that points against the
plain step, towards a saddle, is reversed; leaps are limited in length; and a trial that lowers the
objective is taken back. Each iteration applies the map once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmle._numerics import linalg, trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.status import Status

_MEMORY = 3
_RIDGE = 1e-4
_FIRST_LEAP = 4
_FIRST_SLOWNESS = 10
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
    noise: Array
    """The squared length of a change that rounding alone would make."""


class Climb(NamedTuple):
    point: Any
    step: Step
    """The map at `point`."""
    status: Array
    num_steps: Array


class _Secants(NamedTuple):
    """How the latest trials differed from the points that they were made from, one to a row."""

    images: Array
    changes: Array
    arguments: Array
    """In the units of the changes."""


class _Pace(NamedTuple):
    leap: Array
    """How far the trial lies beyond the plain step, in plain steps; 0 for a plain one."""
    max_leap: Array
    slowness: Array
    """The longest leap asked for lately, about 1 / (1 − the rate of convergence)."""
    halvings: Array
    stalls: Array
    """Steps since the objective or the change last improved on the next two."""
    value: Array
    squared_change: Array


class _State(NamedTuple):
    best: Climb
    trial: Array
    offset: Array
    """From the best point to the trial, in the units of the changes."""
    secants: _Secants
    pace: Array
    """A `_Pace`, stacked, as XLA compiles a kernel for every scalar that a loop carries."""
    finished: Array


def climb(
    apply: Callable[[Any], Step],
    start: Any,
    limits: Limits,
    *,
    accelerate: bool,
    monotone: bool,
    project: Callable[[Any, Any], Any],
    give_up: Callable[[Climb, Array], Array] | None = None,
) -> Climb:
    """Iterate to a fixed point. The status is `DEGENERATE` if the map leaves the finite numbers.

    Args:
        monotone: whether a plain step is sure to climb. If not, one that falls is halved.
        project: makes an extrapolated point valid, given a valid one nearby.
        give_up: ends the run early, given the run so far and a guess at the gain still to come.
    """
    apply = jax.jit(apply)
    loop = climber(
        jax.eval_shape(apply, start), start, limits, accelerate, monotone, project, give_up
    )

    def advance(state: _State) -> _State:
        trial = loop.trial(state)
        return loop.advance(state, trial, apply(trial))

    return lax.while_loop(lambda state: ~state.finished, advance, loop.first).best


class Climber(NamedTuple):
    """`climb` in parts, for a caller that applies the map itself until `state.finished`."""

    first: _State
    trial: Callable[[_State], Any]
    """The point at which to apply the map next."""
    advance: Callable[[_State, Any, Step], _State]
    """The next state, given that point and the map there. `state.best` is the `Climb` so far."""


def climber(
    shapes: Step,
    start: Any,
    limits: Limits,
    accelerate: bool,
    monotone: bool,
    project: Callable[[Any, Any], Any],
    give_up: Callable[[Climb, Array], Array] | None = None,
) -> Climber:
    flat_start, unravel = ravel_pytree(start)

    def flat(point: Any) -> Array:
        return ravel_pytree(point)[0]

    def next_trial(state: _State) -> Any:
        trial, plain = unravel(state.trial), _Pace(*state.pace).leap == 0
        if not accelerate:
            return trial
        return trees.where(plain, trial, project(trial, state.best.step.image))

    def advance(state: _State, trial: Any, step: Step) -> _State:
        pace, previous = _Pace(*state.pace), state.best.step
        plain = pace.leap == 0
        sound = jnp.isfinite(step.value + step.change.sum())
        fell = step.value < previous.value - value_noise(step.value) / 4
        accept = sound & (~fell | (plain & monotone))
        secants = _Secants(
            flat(step.image) - flat(previous.image), step.change - previous.change, state.offset
        )
        informative = sound & (state.best.num_steps >= 0) & (accept | (pace.leap > 1))
        secants = _remember(state.secants, secants, informative)
        point, step = trees.where(accept, (trial, step), (state.best.point, previous))

        leap, offset, wanted = _extrapolate(secants, step.change)
        pace = _next_pace(pace, step, accept, jnp.abs(wanted), accelerate)
        share = jnp.where(pace.leap > 0, pace.leap / wanted, 0)
        image, back = flat(step.image), 1 - 0.5**pace.halvings
        # Infinite values, and those that the map leaves alone, stay as they are.
        move = jnp.nan_to_num(share * leap - back * (image - flat(point)), posinf=0, neginf=0)

        broken = pace.halvings > (0 if monotone else _MAX_HALVINGS)
        stalled = (pace.stalls >= _STALL_STEPS + jnp.sqrt(pace.slowness)) | (broken & sound)
        converged = _converged(step, pace.slowness, stalled, limits)
        status = jnp.where(
            converged, Status.CONVERGED, jnp.where(broken, Status.DEGENERATE, Status.MAX_STEPS)
        )
        best = Climb(point, step, status.astype(jnp.int32), state.best.num_steps + 1)
        finished = converged | broken | (best.num_steps >= limits.max_steps)
        if give_up is not None:
            finished |= give_up(best, jnp.sum(step.change**2) * pace.slowness)
        offset = (1 - back) * step.change + share * offset
        return _State(best, image + move, offset, secants, jnp.stack(pace), finished)

    blank, none = trees.zeros_like(shapes), jnp.int32(0)
    secants = _Secants(jnp.zeros_like(flat_start), blank.change, blank.change)
    first = _State(
        Climb(start, blank._replace(image=start, value=blank.value - jnp.inf), none, none - 1),
        flat_start,
        blank.change,
        trees.broadcast_leading(trees.take(secants, None), _MEMORY if accelerate else 1),
        jnp.array(
            _Pace(0, _FIRST_LEAP, _FIRST_SLOWNESS, 0, 0, -jnp.inf, jnp.inf),  # type: ignore[arg-type]
            blank.value.dtype,
        ),
        jnp.array(False),
    )
    return Climber(first, next_trial, advance)


def _remember(secants: _Secants, new: _Secants, informative: Array) -> _Secants:
    """Add a secant. A trial that taught nothing shows that the old ones mislead, so drop them."""

    def push(old: Array, row: Array) -> Array:
        rows = jnp.concatenate([row[None], old[:-1]])
        return jnp.where(informative & jnp.isfinite(rows), rows, 0)

    return jax.tree.map(push, secants, new)


def _extrapolate(secants: _Secants, change: Array) -> tuple[Array, Array, Array]:
    """From the image to the secant model's fixed point: as it is, in the units of the changes,
    and as a number of plain steps, which is negative if it points against them."""
    gram = jnp.sum(secants.changes[:, None] * secants.changes, -1)
    squares = linalg.diagonal(gram)
    ridge = jnp.diag(jnp.where(squares > 0, _RIDGE * squares, 1))
    whitening = linalg.cholesky(gram + ridge)[1]
    projected = jnp.sum(whitening * jnp.sum(secants.changes * change, -1), -1)
    mix = -jnp.sum(whitening * projected[:, None], 0)[:, None]
    offset = jnp.sum(mix * (secants.arguments + secants.changes), 0)
    length = jnp.nan_to_num(jnp.sqrt(jnp.sum(offset**2) / jnp.sum(change**2)), posinf=0)
    against = jnp.sum((offset + change) * change) < 0
    return jnp.sum(mix * secants.images, 0), offset, jnp.where(against, -length, length)


def _next_pace(pace: _Pace, step: Step, accept: Array, wanted: Array, accelerate: bool) -> _Pace:
    plain, squared = pace.leap == 0, jnp.sum(step.change**2)
    grown = jnp.where(pace.leap >= pace.max_leap, 2 * pace.max_leap, pace.max_leap)
    max_leap = jnp.where(accept | plain, grown, (pace.leap / 4).clip(1))
    halvings = jnp.where(plain & ~accept, pace.halvings + 1, 0)
    higher = step.value > pace.value + value_noise(step.value)
    improved = higher | (squared < 0.9 * pace.squared_change)
    return _Pace(
        jnp.where(accelerate & (halvings == 0), jnp.minimum(wanted, max_leap), 0),
        max_leap,
        jnp.maximum(wanted.clip(1, 1e4), 0.85 * pace.slowness),
        halvings,
        jnp.where(improved, 0, pace.stalls + 1),
        jnp.where(improved, step.value, pace.value),
        jnp.where(improved, squared, pace.squared_change),
    )


def _converged(step: Step, slowness: Array, stalled: Array, limits: Limits) -> Array:
    """The way that is left, in standard errors, is the change times the root of the slowness."""
    squared, eps, size = jnp.sum(step.change**2), jnp.finfo(step.value.dtype).eps, step.change.size
    # Rounding grows with the number of parameters, and the tolerance a little with it.
    allowed = limits.tol**2 / limits.observations * min(max(size / 16, 1), 100)
    close = squared * slowness <= jnp.maximum(allowed, _FIRST_SLOWNESS * step.noise)
    rounding = squared <= size * eps**2
    negligible = squared <= size * jnp.maximum(0.01**2 / limits.observations, (256 * eps) ** 2)
    return (limits.tol > 0) & jnp.isfinite(step.value) & (close | rounding | (stalled & negligible))
