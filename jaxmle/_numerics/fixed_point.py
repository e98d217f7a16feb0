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
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmle._numerics import linalg, trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.status import Status

_MEMORY = 3
_RIDGE = 1e-4
_FIRST_LEAP = 4
_FIRST_SLOWNESS = 10
_STALL_STEPS = 4
_SADDLE_PATIENCE = 6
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


GiveUp = Callable[[Climb, Array], Array]
"""Ends a run early, given the run so far and a guess at the gain still to come."""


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
    """In few arrays, as XLA compiles and runs a kernel for each one that a loop carries."""

    best: Array
    """The best point and the map there, flattened."""
    trial: Array
    """The next point, and the way to it from the best one in the units of the changes."""
    secants: Array
    """How each of the latest steps differed from its best point's: in the image, in the image in
    the units of the changes, and in the change."""
    pace: Array
    """A `_Pace`."""
    status: Array
    num_steps: Array
    finished: Array


class Climber:
    """The iteration in parts. From `first`, apply the map at `trial` and `advance`, until the
    state is `finished`. The status is `DEGENERATE` if the map leaves the finite numbers.

    Args:
        shapes: those of the map's results.
        monotone: whether a plain step is sure to climb. If not, one that falls is halved.
        project: makes an extrapolated point valid, given the climb so far.
    """

    def __init__(
        self,
        shapes: Step,
        start: Any,
        limits: Limits,
        accelerate: bool,
        monotone: bool,
        project: Callable[[Any, Climb], Any],
        give_up: GiveUp | None = None,
    ):
        self._limits, self._accelerate, self._monotone = limits, accelerate, monotone
        self._project, self._give_up = project, give_up
        blank, none = trees.zeros_like(shapes), jnp.int32(0)
        blank = blank._replace(image=start, value=blank.value - jnp.inf)
        best, self._as_best = ravel_pytree((start, blank))
        trial, self._as_trial = ravel_pytree((start, blank.change))
        secants = jnp.zeros(
            (_MEMORY if accelerate else 1, trial.size + blank.change.size), best.dtype
        )
        pace = _Pace(0, _FIRST_LEAP, _FIRST_SLOWNESS, 0, 0, -jnp.inf, jnp.inf)  # type: ignore[arg-type]
        self.first = _State(
            best, trial, secants, jnp.array(pace, best.dtype), none, none - 1, none > 0
        )

    def best(self, state: _State) -> Climb:
        point, step = self._as_best(state.best)
        return Climb(point, step, state.status, state.num_steps)

    def trial(self, state: _State) -> Any:
        trial = self._as_trial(state.trial)[0]
        if not self._accelerate:
            return trial
        projected = self._project(trial, self.best(state))
        return trees.where(_Pace(*state.pace).leap == 0, trial, projected)

    def advance(self, state: _State, trial: Any, step: Step) -> _State:
        """The next state, given the trial and the map there."""
        pace, previous = _Pace(*state.pace), self.best(state).step
        sound = jnp.isfinite(step.value + step.change.sum())
        fell = step.value < previous.value - value_noise(step.value) / 16
        accept = sound & (~fell | ((pace.leap == 0) & self._monotone))
        informative = sound & (state.num_steps >= 0) & (accept | (pace.leap > 1))
        offset, bend = self._as_trial(state.trial)[1], step.change - previous.change
        moved = jax.tree.map(jnp.subtract, step.image, previous.image)
        secants = _remember(state.secants, _flat((moved, offset + bend, bend)), informative)
        best = jnp.where(accept, _flat((trial, step)), state.best)
        point, step = self._as_best(best)

        leap, wanted = _extrapolate(secants, step.change)
        pace = _next_pace(pace, step, accept, jnp.abs(wanted), self._accelerate)
        target = _flat((step.image, step.change))
        move = jnp.where(pace.leap > 0, pace.leap / wanted, 0) * leap
        if not self._monotone:
            move -= (1 - 0.5**pace.halvings) * (target - _flat((point, 0 * step.change)))
        # Infinite values, and those that the map leaves alone, stay as they are.
        target += jnp.where(jnp.isfinite(move), move, 0)

        broken = pace.halvings > (0 if self._monotone else _MAX_HALVINGS)
        stalled = _has_stalled(pace, step) | (broken & sound)
        converged = _converged(step, pace.slowness, stalled, self._limits)
        status = jnp.where(broken, Status.DEGENERATE, Status.MAX_STEPS)
        status = jnp.where(converged, Status.CONVERGED, status).astype(jnp.int32)
        run = Climb(point, step, status, state.num_steps + 1)
        finished = (status != Status.MAX_STEPS) | (run.num_steps >= self._limits.max_steps)
        if self._give_up is not None:
            finished |= self._give_up(run, jnp.sum(step.change**2) * pace.slowness)
        return _State(best, target, secants, jnp.stack(pace), status, run.num_steps, finished)


def _flat(tree: Any) -> Array:
    return ravel_pytree(tree)[0]


def _remember(secants: Array, new: Array, informative: Array) -> Array:
    """Add a secant. A trial that taught nothing shows that the old ones mislead, so drop them."""
    rows = jnp.concatenate([new[None], secants[:-1]])
    return jnp.where(informative & jnp.isfinite(rows), rows, 0)


def _extrapolate(secants: Array, change: Array) -> tuple[Array, Array]:
    """From the image to the secant model's fixed point: laid out like `_State.trial`, and as a
    number of plain steps, which is negative if it points against them."""
    moves, bends = jnp.split(secants, [secants.shape[1] - change.size], 1)
    gram = jnp.sum(bends[:, None] * bends, -1)
    ridged = jnp.where(gram > 0, (1 + _RIDGE) * gram, 1)
    whitening = linalg.cholesky(jnp.where(np.eye(len(gram), dtype=bool), ridged, gram))[1]
    projected = jnp.sum(whitening * jnp.sum(bends * change, -1), -1)
    leap = linalg.matmul(-jnp.sum(whitening * projected[:, None], 0), moves)
    offset, squared = leap[leap.size - change.size :], jnp.sum(change**2)
    length = jnp.nan_to_num(jnp.sqrt(jnp.sum(offset**2) / squared), posinf=0)
    return leap, jnp.where(jnp.sum((offset + change) * change) < 0, -length, length)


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


def _has_stalled(pace: _Pace, step: Step) -> Array:
    """A change that has grown again may be leaving a saddle, and gets longer to show a gain."""
    grown = jnp.sum(step.change**2) > 2 * pace.squared_change
    patience = _STALL_STEPS + jnp.sqrt(pace.slowness)
    return pace.stalls >= jnp.where(grown, _SADDLE_PATIENCE, 1) * patience


def _converged(step: Step, slowness: Array, stalled: Array, limits: Limits) -> Array:
    """The way that is left, in standard errors, is the change times the root of the slowness."""
    squared, eps, size = jnp.sum(step.change**2), jnp.finfo(step.value.dtype).eps, step.change.size
    # Rounding grows with the number of parameters, and the tolerance a little with it.
    allowed = limits.tol**2 / limits.observations * min(max(size / 16, 1), 100)
    close = squared * slowness <= jnp.maximum(allowed, _FIRST_SLOWNESS * step.noise)
    rounding = squared <= size * eps**2
    stalled &= is_negligible(step, limits)
    return (limits.tol > 0) & jnp.isfinite(step.value) & (close | rounding | stalled)


def is_negligible(step: Step, limits: Limits) -> Array:
    """Whether a climb that has stalled at this step has arrived."""
    least = jnp.maximum(0.01**2 / limits.observations, (256 * jnp.finfo(step.value.dtype).eps) ** 2)
    return jnp.sum(step.change**2) <= step.change.size * least
