"""Profile-likelihood limits.

A stiff spring pulls one entry away from its estimate while the others are refitted. Wherever the
entry comes to rest is exactly on its profile, and the spring's force is the profile's slope there,
so Newton's method can place the spring. Any model and any constraints can be fitted like that.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._analysis.entries import Link
from jaxmle._analysis.information import Information
from jaxmle._analysis.recall import Refusal
from jaxmle._fitting import constrained, gradient, priors
from jaxmle._fitting.problem import Settings
from jaxmle._numerics import trees
from jaxmle._numerics.status import Status

_STIFFNESS = 30
"""Of the spring, relative to a quadratic profile that ends at the spring's anchor."""
_MAX_ROUNDS = 40
_MAX_GROWTH = 3.0
_MAX_LOG_DISTANCE = 14.0
_MAX_WALD_WIDTHS = 1e4
"""A profile that has not fallen enough by this or the last distance is taken never to."""


class _Search(NamedTuple):
    """Distances are from the estimate, outwards, on the scale of the entry's link."""

    model: Any
    anchor: Array
    inside: Array
    outside: Array
    """Anchors that fell short of the limit, and that went past it."""
    limit: Array
    """NaN until it is found."""
    rounds: Array


def limits(found: Information, quantile: Array) -> Array:
    """The lower and the upper limit of each entry, (2, entries)."""
    entries, chart = found.entries, found.entries.chart
    estimates, on_edge, link = entries.of(chart.model), entries.on_edge, entries.link
    # A link has no value on an edge, so there distances are measured from just inside.
    start = trees.where(on_edge.any(), chart.move(0.1 * found.steps.sum(1)), chart.model)
    origins = jnp.where(on_edge, entries.of(start), estimates)
    widths = quantile * jnp.where(on_edge, 1, found.errors / link.unit(estimates))
    peak = found.problem.loss(chart.model)

    def limit(job: Array) -> Array:
        index, sign = job // 2, (2 * (job % 2) - 1).astype(estimates.dtype)
        own, origin = trees.take(link, index), origins[index]
        closed = on_edge[index] & (sign * (estimates[index] - origin) >= 0)
        wanted = ~closed & (widths[index] > 0) & (found.refusal == Refusal.NONE)
        profile = _Profile(found, peak, index, own, origin, sign, quantile)
        distance = _search(profile, start, widths[index], wanted)
        return jnp.where(wanted, own.move(origin, sign * distance), estimates[index])

    sides = lax.map(limit, jnp.arange(2 * len(estimates))).reshape(-1, 2).T
    return jnp.where(found.refusal == Refusal.NONE, sides, jnp.nan)


class _Profile(NamedTuple):
    """One side of one entry's profile."""

    found: Information
    peak: Array
    entry: Array
    link: Link
    origin: Array
    sign: Array
    quantile: Array

    def distance(self, model: Any) -> Array:
        return self.sign * self.link.distance(self.origin, self.found.entries.of(model)[self.entry])

    def pull(self, start: Any, anchor: Array) -> tuple[Any, Array, Array]:
        """The model at rest, its deviance (NaN on failure), and half the deviance's slope."""
        problem, stiffness = self.found.problem, _STIFFNESS * self.quantile**2

        def with_spring(model: Any) -> Array:
            stretch = 1 - self.distance(model) / anchor
            return priors.log_prior(problem.prior, model) - stiffness / 2 * stretch**2

        pulled, settings = problem.replace(prior=with_spring), Settings(None, None, None, None)
        if problem.constraints is None:
            outcome = gradient.solve(pulled, start, None, settings)
        else:
            outcome = constrained.solve(pulled, start, settings)
        distance, weight = self.distance(outcome.model), problem.census.weight
        slope = stiffness * (1 - distance / anchor) / anchor
        measured = 2 * weight * (problem.loss(outcome.model) - self.peak)
        # Among very many rows rounding blurs the deviance, but the profile is then a parabola.
        blur = 4 * weight * jnp.finfo(weight.dtype).eps * (jnp.abs(self.peak) + 1)
        deviance = jnp.clip(slope * distance, measured - blur, measured + blur)
        failed = (outcome.status == Status.FAILED) | (outcome.status == Status.MAX_STEPS)
        return outcome.model, jnp.where(failed, jnp.nan, deviance.clip(0)), slope


def _search(profile: _Profile, start: Any, width: Array, wanted: Array) -> Array:
    """The distance at which the deviance is the square of the quantile."""
    quantile, tolerance = profile.quantile, jnp.finfo(width.dtype).eps ** 0.3
    furthest = jnp.where(profile.link.positive, _MAX_LOG_DISTANCE, _MAX_WALD_WIDTHS * width)

    def advance(state: _Search) -> _Search:
        model, deviance, slope = profile.pull(state.model, state.anchor)
        distance, root = profile.distance(model), jnp.sqrt(deviance)
        short = root < quantile
        inside, outside = trees.where(
            short, (state.anchor, state.outside), (state.inside, state.anchor)
        )
        newton = distance + (quantile - root) * root / slope
        anchor = state.anchor * newton / distance
        bisected = jnp.where(jnp.isinf(outside), jnp.inf, (inside + outside) / 2)
        anchor = jnp.where((anchor > inside) & (anchor < outside), anchor, bisected)
        anchor = jnp.minimum(anchor, jnp.minimum(_MAX_GROWTH * state.anchor, furthest))
        # Only constraints, or the last digits of the dtype, can hold so far out against the spring.
        walled = short & (distance < state.anchor / 2)
        limit = jnp.select(
            [jnp.abs(root - quantile) <= tolerance, walled, short & (state.anchor >= furthest)],
            [newton, distance, jnp.inf],
            jnp.nan,
        )
        model = trees.where(jnp.isnan(deviance), state.model, model)
        return _Search(model, anchor, inside, outside, limit, state.rounds + 1)

    def unfinished(state: _Search) -> Array:
        return wanted & jnp.isnan(state.limit) & (state.rounds < _MAX_ROUNDS)

    zero = jnp.zeros_like(width)
    anchor = jnp.minimum(width * (1 + 1 / _STIFFNESS), furthest / _MAX_GROWTH**2)
    first = _Search(start, anchor, zero, zero + jnp.inf, zero + jnp.nan, jnp.int32(0))
    return lax.while_loop(unfinished, advance, first).limit
