"""One move of the Lagrangian solver: which way to go, and how far.

Radii and extents are changes of a parameter relative to its size.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._numerics.feasibility import Iterate, Problem, evaluate, generic_vector, restore
from jaxmle._numerics.kkt import Model, newton_step
from jaxmle._numerics.symmetric_solve import reciprocal

_MAX_RADIUS = 10.0
_PROBE_RADIUS = 0.25
_MAX_TRIALS = 64
_MAX_BLIND_PROBES = 6


class Direction(NamedTuple):
    change: Array
    slope: Array
    curvature: Array
    extent: Array
    concave: Array
    cut_short: Array


class Trial(NamedTuple):
    iterate: Iterate
    fraction: Array
    gain: Array
    expected_gain: Array
    accepted: Array


def find_direction(
    problem: Problem, model: Model, iterate: Iterate, radius: Array, probing: Array
) -> Direction:
    """Newton's direction, or a probe.

    Conjugate gradients on a generic gradient, with almost no limit, end in negative curvature if
    there is any, and otherwise mostly along the flattest directions. A small shift of the Hessian
    keeps them from ending early in a flat direction, with a concave one still undiscovered.
    """
    size = problem.size(iterate.point.params) / model.scale
    gradient = jnp.where(probing, generic_vector(size), model.gradient)
    limits = jnp.where(probing, 1 / problem.eps, radius * size)
    negligible = 1e3 * problem.eps
    shift = jnp.where(probing, 2 * negligible, 0)
    shifted = model._replace(hessian=lambda vector: model.hessian(vector) + shift * vector)
    step, product, cut_short = newton_step(shifted, gradient, limits)

    extent = jnp.max(jnp.abs(step) / size)
    stretch = jnp.where(probing, _PROBE_RADIUS * reciprocal(extent), 1)
    step, product = stretch * step, stretch * (product - shift * step)
    slope, curvature = model.gradient @ step, step @ product
    concave = curvature < -negligible * (step @ step)
    return Direction(model.scale * step, slope, curvature, stretch * extent, concave, cut_short)


def backtrack(
    problem: Problem,
    model: Model,
    iterate: Iterate,
    direction: Direction,
    probing: Array,
    tol: Array,
) -> Trial:
    """Shorten the step until it is a gain. A probe tries each way in turn."""
    params, rounding = iterate.point.params, model.rounding

    def scale_at(moved: Array) -> Array:
        """A parameter that has closed in on its bound takes a smaller share of the correction."""
        return model.scale * jnp.sqrt(jnp.minimum(problem.room(moved) / problem.room(params), 1))

    def attempt(state: tuple[Trial, Array]) -> tuple[Trial, Array]:
        previous, count = state
        fraction = jnp.where(count == 0, 1, previous.fraction * jnp.where(probing, -0.5, 0.25))
        moved = problem.move(params, fraction * direction.change, keep=1e-3)
        reached, usable = evaluate(problem, restore(problem, moved, scale_at, limit=16))
        gain = _gain(model, iterate, reached)
        expected = -fraction * (direction.slope + fraction * direction.curvature / 2)

        polishing = fraction * direction.extent <= problem.eps**0.5
        allowance = jnp.where(polishing, rounding.of_value, rounding.of_params)
        descends = gain >= 1e-4 * expected - allowance
        as_predicted = direction.concave & (gain >= expected / 2)
        escapes = gain > jnp.where(as_predicted, rounding.of_params, tol**2 + rounding.of_terms)
        accepted = usable & jnp.where(probing, escapes, descends)
        return Trial(reached, fraction, gain, expected, accepted), count + 1

    def unfinished(state: tuple[Trial, Array]) -> Array:
        trial, count = state
        promising = direction.concave & (trial.expected_gain > rounding.of_params)
        limit = jnp.where(probing & ~promising, _MAX_BLIND_PROBES, _MAX_TRIALS)
        return ~trial.accepted & (count < limit)

    zero = jnp.zeros_like(iterate.value)
    blank = Trial(iterate, zero, zero, zero, jnp.bool_(False))
    return lax.while_loop(unfinished, attempt, (blank, jnp.int32(0)))[0]


def _gain(model: Model, old: Iterate, new: Iterate) -> Array:
    """The fall in the Lagrangian: from its values, or from its slopes where those see more."""
    fall = old.value - new.value
    by_value = fall + model.multipliers @ (old.point.residuals - new.point.residuals)
    slopes = [end.gradient + model.multipliers @ end.point.jacobian for end in (old, new)]
    by_slope = (slopes[0] + slopes[1]) @ (old.point.params - new.point.params) / 2
    unresolved = (jnp.abs(by_value - by_slope) <= model.rounding.of_terms) | (fall == 0)
    return jnp.where(unresolved, by_slope, by_value)


def next_radius(problem: Problem, radius: Array, direction: Direction, trial: Trial) -> Array:
    taken = jnp.abs(trial.fraction) * direction.extent
    as_predicted = trial.gain >= 0.75 * trial.expected_gain
    poor = trial.gain < 0.25 * trial.expected_gain
    radius = jnp.where(trial.fraction == 1, jnp.maximum(radius, taken), taken)
    radius = jnp.where(as_predicted, jnp.maximum(radius, 3 * taken), radius)
    return jnp.clip(jnp.where(poor, taken / 2, radius), problem.eps**0.5 / 2, _MAX_RADIUS)
