"""Partitions of a sample to start a mixture from: fresh ones, and moves of one component.

Both insert components the way k-means++ does, so they know no family.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._families.conditioning import impute_means
from jaxmle._families.moments import centre_and_spread
from jaxmle._fitting.problem import Problem
from jaxmle._models.mixture import Mixture, mask_by_labels, posterior
from jaxmle._numerics import linalg

NUM_DRAWS = 6
"""Uniform numbers per inserted component."""

_MAX_WHITENED_COLUMNS = 128
_STRAY_ROWS = 0.1
"""How many rows' worth of the whole sample a new component gets, so that none starts singular."""


class Recipe(NamedTuple):
    """How to make one partition."""

    is_move: Array
    view: Array
    """An index into `views`."""
    greedy: Array
    """Whether to take the best of several candidate rows, and not the first."""
    reach: Array
    """The power of its squared distance by which a row is drawn; 0 draws any row."""
    refinements: Array
    """Rounds of k-means."""
    splits: Array
    """For a move: whether to halve the drawn row's component, and not to take its neighbours."""
    draws: Array


def views(template: Mixture, sample: Rows) -> Array:
    """Three geometries, (3, columns, rows): standardized, whitened, and the data's own."""
    x = sample.x.reshape(len(sample), -1)
    x = impute_means(sample.replace(x=x)) if sample.marginalize else x
    logs = x
    if template.support.bounds == (0, jnp.inf):
        logs = jnp.log(x + jnp.min(jnp.where(x > 0, x, jnp.inf), 0).clip(max=1e30))
    if sample.covariates is not None:
        x, logs = (jnp.concatenate([y, sample.covariates], 1) for y in (x, logs))

    def standardize(y: Array) -> tuple[Array, Array]:
        centre, spread = centre_and_spread(sample, y, None)
        return ((y - centre) / spread).T, spread

    standard, spread = standardize(x)
    whitened = standard
    if 1 < len(standard) <= _MAX_WHITENED_COLUMNS:
        correlation = linalg.matmul(standard * sample.weight, standard.T) / sample.weight.sum()
        ridge = 1e-5 * jnp.eye(len(standard), dtype=x.dtype)
        whitened = linalg.matmul(linalg.cholesky(correlation + ridge)[1], standard)
    own = standard * (spread / spread.max())[:, None] if template._compares_columns else standard
    return jnp.stack([standard if logs is x else standardize(logs)[0], whitened, own])


def partition(problem: Problem, points: Array, recipe: Recipe) -> Array:
    """A fresh partition, as responsibilities of shape (K, rows)."""
    sample, size = problem.rows, problem.template.num_components

    def insert(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        owner, distance = state
        seed = _draw_seed(points, sample.weight, distance, recipe.draws[index], recipe, index == 0)
        new = _distances(points, seed)
        taken = (new < distance) | (index == 0)
        return jnp.where(taken, index, owner), jnp.where(taken, new, distance)

    def refine(_: Array, owner: Array) -> Array:
        members = jax.nn.one_hot(owner, size, axis=0, dtype=points.dtype)
        return _nearest(points, _centres(points, members * sample.weight))

    blank = jnp.zeros(len(sample), int), jnp.ones(len(sample), points.dtype)
    owner = lax.fori_loop(0, problem.num_active, insert, blank)[0]
    if sample.labels is not None:
        # Known rows say which component belongs where.
        known = (sample.labels == jnp.arange(size)[:, None]) * sample.weight
        seeded = jax.nn.one_hot(owner, size, axis=0, dtype=points.dtype) * sample.weight
        members = jnp.where(known.any(-1, keepdims=True) & recipe.greedy, known, seeded)
        owner = _nearest(points, _centres(points, members))
    owner = lax.fori_loop(0, recipe.refinements, refine, owner)
    shares = jax.nn.one_hot(owner, size, axis=0, dtype=points.dtype) + _stray(sample)
    return _admissible(problem, shares)


def move(problem: Problem, best: Mixture, points: Array, recipe: Recipe) -> Array:
    """Drop a component of `best` that others can stand in for, and insert it somewhere else."""
    sample = problem.rows
    log_probs = best._prepared()._component_log_probs(sample)
    dropped = jnp.arange(len(log_probs)) == _expendable(
        problem, best, log_probs, recipe.draws[1, 0]
    )
    shares = posterior(jnp.where(dropped, 0, best.weights), log_probs)[1]
    owner = jnp.argmax(shares, 0)
    own_centres = _centres(points, shares * sample.weight)[owner].T
    distance = jnp.sum((points - own_centres) ** 2, 0)
    seed = _draw_seed(points, sample.weight, distance, recipe.draws[0], recipe, False)

    def refine(_: Array, seed: Array) -> Array:
        taken = _distances(points, seed) < distance
        return _centres(points, (taken * sample.weight)[None])[0]

    home = jnp.argmin(_distances(points, seed))
    seed = lax.fori_loop(0, recipe.refinements, refine, seed)
    side = linalg.matmul(seed - own_centres[:, home], points - own_centres) > 0
    taken = jnp.where(
        recipe.splits, side & (owner == owner[home]), _distances(points, seed) < distance
    )
    shares = jnp.where(dropped[:, None], taken + _stray(sample), shares * ~taken + 1e-9)
    return _admissible(problem, shares)


def _expendable(problem: Problem, best: Mixture, log_probs: Array, draw: Array) -> Array:
    """A component drawn with a preference for those whose loss costs least likelihood."""
    joint = log_probs + jnp.log(best.weights)[:, None]
    is_top = jnp.arange(len(joint))[:, None] == jnp.argmax(joint, 0)
    lead = joint.max(0) - jnp.where(is_top, -jnp.inf, joint).max(0)
    cost = jnp.sum(is_top * (jnp.nan_to_num(lead).clip(max=1e6) * problem.rows.weight), 1)
    cost = jnp.where(jnp.arange(len(cost)) < problem.num_active, cost, jnp.inf)
    rank = jnp.sum(cost[:, None] > cost, 1)
    return jnp.argmin(jnp.abs(rank - jnp.floor(problem.num_active * draw**2)))


def _draw_seed(
    points: Array, weight: Array, distance: Array, draws: Array, recipe: Recipe, first: Array | bool
) -> Array:
    """A row, drawn by its distance from the centres there are."""
    relative = distance / distance.max()
    mass = jnp.where(
        recipe.reach == 0, distance > 0, jnp.where(recipe.reach == 1, relative, relative**2)
    )
    cumulative = jnp.cumsum(weight * mass)
    candidates = points[:, jnp.sum(cumulative <= draws[:, None] * cumulative[-1], 1)].T
    gains = jnp.sum(weight * (distance - _distances(points, candidates)).clip(0), -1)
    return candidates[jnp.where(recipe.greedy & ~jnp.asarray(first), jnp.argmax(gains), 0)]


def _distances(points: Array, centres: Array) -> Array:
    return jnp.sum((points - centres[..., None]) ** 2, -2)


def _centres(points: Array, weights: Array) -> Array:
    """NaN for a component without rows."""
    return linalg.matmul(weights, points.T) / weights.sum(-1, keepdims=True)


def _nearest(points: Array, centres: Array) -> Array:
    closeness = linalg.matmul(centres, points) - jnp.sum(centres**2, -1, keepdims=True) / 2
    return jnp.argmax(jnp.where(jnp.isnan(closeness), -jnp.inf, closeness), 0)


def _stray(sample: Rows) -> Array:
    return _STRAY_ROWS / jnp.sum(sample.weight > 0, dtype=sample.dtype)


def _admissible(problem: Problem, shares: Array) -> Array:
    """Shares that sum to one, and respect labels and the components' supports."""
    template, sample = problem.template, problem.rows
    if sample.labels is not None:
        known = jnp.exp(mask_by_labels(jnp.zeros_like(shares), sample.labels))
        shares = shares * known + _stray(sample) * ~jnp.any(known * sample.weight > 0, 1)[:, None]
    if not template._stacked:
        unlabelled = sample.replace(labels=None)
        shares *= template._stack(lambda component: component._accepts(unlabelled), len(shares))
    return shares / shares.sum(0)
