"""How far apart components are, judged by their densities and so in no particular units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.distribution import Distribution
from jaxmle._core.rows import Rows
from jaxmle._models.mixture import Mixture, posterior
from jaxmle._numerics import trees

_NUM_PROBES = 512
_FAR = 1e12
_SAME_DIGITS = 1e-5
_GRID = np.exp(np.linspace(-40, 40, 1024))
_ZOOMS = 4


class _NoProbes(Exception):
    """Nothing can be drawn from a component, so only its parameters can be compared."""


def total_variation(a: Mixture, b: Mixture, design: Rows | None) -> Array:
    """The most by which the two mixtures' probabilities of one event differ.

    Args:
        design: for regressions, rows whose covariates to average over.
    """

    def excess(first: Mixture, second: Mixture) -> Array:
        probes = _probes(first, design)
        own, other = (posterior(m.weights, _log_probs(m, probes))[0] for m in (first, second))
        return jnp.sum(first.weights * _excess(own - other))

    try:
        return jnp.maximum(excess(a, b), excess(b, a))
    except _NoProbes:
        return jnp.maximum(_unmatched_weight(a, b), _unmatched_weight(b, a))


def variations(mixture: Mixture, design: Rows | None) -> Array:
    """The total variation between each pair of a mixture's components, (K, K)."""
    try:
        excess = _excess(_log_ratios(mixture, mixture, design))
    except _NoProbes:
        excess = _parameter_distances(mixture, mixture).clip(max=1)
    return jnp.maximum(excess, excess.T)


def divergences(a: Mixture, b: Mixture, design: Rows | None) -> Array:
    """From each component of `a` to each of `b`. Unlike `variations`, they have no ceiling."""
    try:
        forth, back = (jnp.abs(_log_ratios(*pair, design)).mean(-1) for pair in ((a, b), (b, a)))
    except _NoProbes:
        return _parameter_distances(a, b)
    # The harmonic mean is not swamped by a tight component's view of a wide one.
    return 1 / (1 / forth + 1 / back.T)


def kinds(mixture: Mixture) -> list[Any]:
    """For each component, what it has in common with those that could take its place."""
    lead = int(mixture._stacked)
    found = [
        (jax.tree.structure(kind), tuple(jnp.shape(leaf)[lead:] for leaf in jax.tree.leaves(kind)))
        for kind in mixture._kinds
    ]
    return found * mixture.num_components if mixture._stacked else found


def component(mixture: Mixture, index: int) -> Distribution:
    return trees.take(mixture.components, index) if mixture._stacked else mixture.components[index]


def _excess(log_ratios: Array) -> Array:
    """The total variation, E_p max(0, 1 − q / p), from log(p / q) at draws from p."""
    return -jnp.expm1(-jnp.nan_to_num(log_ratios).clip(0)).mean(-1)


def _log_ratios(a: Mixture, b: Mixture, design: Rows | None) -> Array:
    """log(aᵢ / bⱼ) at the probes of aᵢ, (K, K, probes)."""
    probes = _probes(a, design)
    own = jnp.diagonal(_log_probs(a, probes)).T
    return jnp.nan_to_num(own - _log_probs(b, probes)).clip(-_FAR, _FAR).swapaxes(0, 1)


def _log_probs(mixture: Mixture, probes: Rows) -> Array:
    """Of each component at each set of probes, (K, sets, probes)."""
    return lax.map(mixture._prepared()._component_log_probs, probes).swapaxes(0, 1)


def _probes(mixture: Mixture, design: Rows | None) -> Rows:
    """Typical rows of each component, (K, probes). They are the same in every call."""
    rows = Rows(None, jnp.ones(_NUM_PROBES, mixture._dtype))
    if "covariates" in mixture._keywords:
        if design is None:
            raise _NoProbes
        sample = design.sample(_NUM_PROBES)
        sample = sample.take(np.arange(_NUM_PROBES) % len(sample))
        rows = rows.replace(covariates=sample.covariates, offset=sample.offset)

    def draw(component: Any) -> Rows:
        key = jax.random.key(0)
        try:
            if rows.covariates is None:
                x = component.sample(key, _NUM_PROBES)
            else:
                x = component.sample(key, covariates=rows.covariates, offset=rows.offset)
        except NotImplementedError:
            if component.event_ndim or rows.covariates is not None:
                raise _NoProbes from None
            x = _quantiles(component)
        return rows.replace(x=x.astype(mixture._dtype))

    return mixture._stack(draw, mixture.num_components)


def _quantiles(family: Distribution) -> Array:
    """From `log_prob` alone, on a grid that is geometric about the density's peak."""
    offsets = jnp.asarray(np.r_[-_GRID[::-1], 0, _GRID], family._dtype)

    def zoom(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        grid = state[0][jnp.argmax(state[1])] + offsets
        grid = grid.round() if family.support.discrete else grid
        log_probs = jnp.nan_to_num(family.log_prob(grid), nan=-jnp.inf, posinf=-jnp.inf)
        return grid, log_probs

    grid, log_probs = lax.fori_loop(
        0, _ZOOMS, zoom, (offsets, (offsets == 0).astype(offsets.dtype))
    )
    mass = jnp.cumsum(jnp.exp(log_probs - log_probs.max()) * jnp.asarray(jnp.gradient(grid)))
    levels = (jnp.arange(_NUM_PROBES) + 0.5) / _NUM_PROBES
    return grid[jnp.searchsorted(mass, levels.astype(mass.dtype) * mass[-1])]


def _parameter_distances(a: Mixture, b: Mixture) -> Array:
    """0 for equal parameters; else 1 plus the squared differences, each relative to its range."""
    both = kinds(a) + kinds(b)
    vectors = [
        jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(component(mixture, index))])
        for mixture in (a, b)
        for index in range(mixture.num_components)
    ]
    distances = jnp.full((len(both), len(both)), _FAR, a._dtype)
    for kind in dict.fromkeys(both):
        members = np.flatnonzero([other == kind for other in both])
        table = jnp.stack([vectors[index] for index in members])
        same = jnp.isclose(table[:, None], table, _SAME_DIGITS, 0)
        apart = jnp.where(same, 0, (table[:, None] - table) / jnp.ptp(table, 0))
        squares = jnp.sum(jnp.nan_to_num(apart, nan=1) ** 2, -1)
        distances = distances.at[np.ix_(members, members)].set(~same.all(-1) + squares)
    return distances[: a.num_components, a.num_components :]


def _unmatched_weight(a: Mixture, b: Mixture) -> Array:
    """The weight that `a` has, and `b` lacks, on components with equal parameters."""
    own, other = (jnp.sum((_parameter_distances(a, m) == 0) * m.weights, 1) for m in (a, b))
    return jnp.sum(a.weights * jnp.nan_to_num(1 - other / own).clip(0))
