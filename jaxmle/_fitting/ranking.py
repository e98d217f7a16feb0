"""Keeping the best optima of a search, and giving up on runs that will not join them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.fixed_point import Climb
from jaxmle._numerics.status import Status


class Optimum(NamedTuple):
    """The end of one run, or several stacked in descending order."""

    model: Any
    score: Array
    """What ranks it. A degenerate run is below every sound one, and above an empty place."""
    value: Array
    """The objective on the rows that it was fitted to."""
    log_likelihood: Array
    status: Array
    num_steps: Array

    @classmethod
    def of(cls, run: Climb, unsound: Array) -> "Optimum":
        unsound |= run.status == Status.DEGENERATE
        value = run.step.value
        score = jnp.where(unsound, jnp.finfo(value.dtype).min / 2, value)
        status = jnp.where(unsound, Status.DEGENERATE, run.status).astype(jnp.int32)
        return cls(run.point, score, value, run.step.extra, status, run.num_steps)

    @classmethod
    def empty(cls, model: Any, places: int) -> "Optimum":
        lowest = jnp.full((), -jnp.inf, model._dtype)
        one = cls(model, lowest, lowest, lowest, jnp.int32(Status.DEGENERATE), jnp.int32(0))
        return trees.broadcast_leading(trees.take(one, None), places)

    @property
    def sound(self) -> Array:
        return self.status != Status.DEGENERATE

    @property
    def bar(self) -> Array:
        """The objective that a run must pass to beat this one."""
        return jnp.where(self.sound, self.value, -jnp.inf)

    def with_entry(self, new: "Optimum", margin: Array) -> "Optimum":
        """The ranking with `new` in its place, unless it is within `margin` of one there."""
        is_new = ~jnp.any(jnp.abs(self.score - new.score) <= margin)
        rank = jnp.arange(len(self.score))
        place = jnp.where(is_new, jnp.sum(self.score > new.score), len(rank))
        order = jnp.where(rank == place, len(rank), rank - (rank > place))
        return trees.take(self._followed_by(new), order)

    def with_reserve(self, reserve: "Optimum") -> "Optimum":
        """The ranking with one more place, and `reserve` scored last, after the sound entries."""
        both = self._followed_by(reserve._replace(score=reserve.score - jnp.inf))
        rank = jnp.arange(len(both.score))
        return trees.take(both, jnp.where((rank == self.sound.sum()) & reserve.sound, -1, rank))

    def _followed_by(self, new: "Optimum") -> "Optimum":
        return jax.tree.map(lambda old, one: jnp.concatenate([old, one[None]]), self, new)


def same_optimum(value: Array, limits: Limits) -> Array:
    """The difference in the objective within which two runs have found the same thing."""
    return (0.01 + limits.tol**2) / limits.observations + value_noise(
        jnp.nan_to_num(value, neginf=0)
    ) / 2


def is_hopeless(bar: Array, limits: Limits, run: Climb, remaining: Array) -> Array:
    """Whether a run is unlikely to pass `bar`. The longer it has had, the less doubt it gets."""
    behind = bar - run.step.value
    tie = same_optimum(run.step.value, limits)
    settled = (run.num_steps >= 3) & (remaining < jnp.maximum(behind / 200, tie / 3))
    slow = (run.num_steps >= 25) & (remaining < behind / 3)
    return (behind > -tie / 2) & (settled | slow | (run.num_steps >= 100))
