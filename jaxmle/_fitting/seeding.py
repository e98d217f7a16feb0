"""Partitions of a sample to start a mixture from: fresh ones, and moves of one component.

Both insert components the way k-means++ does, so they know no family.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._families.conditioning import impute_means
from jaxmle._families.moments import centre_and_spread
from jaxmle._fitting.problem import Problem
from jaxmle._fitting.recipes import Recipe
from jaxmle._models.mixture import Mixture, mask_by_labels, posterior
from jaxmle._numerics import blocks, linalg, trees
from jaxmle._numerics.fence import fence, stored
from jaxmle._numerics.reductions import best_rows, combine, largest, row_sum, row_sums, winner

_NUM_SEEDS = 6
_MIN_CUTS = 8
_MIN_PLAIN_ROWS = 32
_CUT_ELEMENTS = 2**18
_NUM_REFINEMENTS, _FIRST_CUT, _CUT_STRIDE = 4, 0.5, 0.1
"""Cuts are tried this far along the way from the rest of a component to the part."""
_MAX_WHITENED_COLUMNS = 128
_STRAY_ROWS = 0.1
"""How many rows' worth of the whole sample a new component gets, so that none starts singular."""


def views(problem: Problem) -> Array:
    """Three geometries, (3, columns, rows): standardized, whitened, and the data's own."""
    template, sample = problem.template, problem.rows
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
        correlation = linalg.weighted_sums(standard * sample.weight, standard) / sample.weight.sum()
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


class Proposal(NamedTuple):
    shares: Array
    """Responsibilities, (K, rows)."""
    gain: Array
    """A guess at the most log-likelihood that a split would gain, before a component is lost."""
    confusion: Array
    """The largest part of one component's rows that other components claim; 1 if it has few."""


def move(problem: Problem, best: Mixture, points: Array, recipe: Recipe) -> Proposal:
    """Drop a component of `best` that others can stand in for, and split another in two.

    A greedy move tries cuts in every component and takes the best; any other cuts at random.
    """
    sample = problem.rows
    prepared = best._prepared()
    log_probs = sample.map(
        lambda block: prepared._component_log_probs(block).T, best._row_width(sample)
    ).T
    index = jnp.arange(len(log_probs))
    dropped = index == _expendable(problem, best, log_probs, recipe.draws[1])
    both = jnp.stack([best.weights, jnp.where(dropped, 0, best.weights)])
    before, after = jax.vmap(posterior, (0, None))(both, log_probs)[1]
    shares = jnp.where(recipe.probes, before, after)
    weights, owner = shares * sample.weight, winner(shares)
    reach = jnp.sum((points - _centres(points, weights)[owner].T) ** 2, 0)

    # Rows are drawn without their weights, which a sample gives least of to the rare ones.
    fit = largest(log_probs)
    misfit = sample.mean(fit) - fit
    mass = (sample.weight > 0) * (1 + recipe.far * misfit.clip(0, 100) ** 2)
    homes = jnp.arange(max(_MIN_CUTS, 2 * len(index))) % problem.num_active
    # A covariance that has stretched to cover a small cluster hides its misfit, but not its reach.
    by_reach = recipe.greedy & (jnp.arange(len(homes)) < problem.num_active)[:, None]
    mass = jnp.where(
        by_reach, (sample.weight > 0) * (reach / reach.mean()).clip(1e-4, 1e4) ** 4, mass
    )
    in_home = (owner == homes[:, None]) | ~recipe.greedy
    seeds = _draw(mass * in_home, recipe.draws.ravel()[: len(homes)])
    cuts = blocks.map_in_lanes(
        lambda seed: _cut(points, weights[owner[seed]], points[:, seed], recipe.greedy),
        seeds,
        max(_CUT_ELEMENTS // len(sample), 1),
    )
    choice = jnp.where(recipe.greedy, jnp.argmax(jnp.where(dropped[homes], -jnp.inf, cuts.gain)), 0)
    seed, home = points[:, seeds[choice]], owner[seeds[choice]]

    beyond = linalg.matmul(cuts.normal[choice], points) > cuts.level[choice]
    taken = jnp.where(recipe.splits, beyond & (owner == home), _distances(points, seed) < reach)
    taken = stored(taken.astype(points.dtype))
    moved = jnp.where(dropped[:, None], taken + _stray(sample), after * (1 - taken) + 1e-9)
    kept, whole, count = row_sums(
        [weights * before, weights, (owner == index[:, None]) * jnp.sign(sample.weight)]
    )
    # Among few rows, chance makes optima that no look at the clusters would suggest.
    few = count < max(5 * (len(points) + 1), _MIN_PLAIN_ROWS)
    confusion = problem.without_idle(jnp.where(few, 1, 1 - kept / whole)).max()
    return Proposal(_admissible(problem, moved), cuts.gain.max(), confusion)


class _Cut(NamedTuple):
    """A plane, and what parting a component by it gains."""

    gain: Array
    normal: Array
    level: Array


def _cut(points: Array, weight: Array, seed: Array, refined: Array) -> _Cut:
    """Part the rows around `seed` from the rest of their component, at first through its centre.

    The gain is that of two normals over one, across the plane. Unlike the gain of k-means, it is
    negative for a component that is one cluster already, however heavy.
    """

    def refine(index: Array, state: tuple[Array, _Cut]) -> tuple[Array, _Cut]:
        (near, far), best = state
        normal, place = (
            (near - far) / jnp.sum((near - far) ** 2),
            _FIRST_CUT + index.astype(near.dtype) * _CUT_STRIDE,
        )
        origin = jnp.sum(normal * far)
        position = stored(linalg.matmul(normal, points) - origin)
        inside, terms = jnp.where(position > place, weight, 0), (1, position, position**2, weight)
        part, whole = row_sums(w * term for w in (inside, weight) for term in terms).reshape(2, -1)
        counts, sums, squares, heft = jnp.stack([part, whole - part, whole], 1)
        variances = (squares / counts - (sums / counts) ** 2).clip(0)
        # As if each part held one more row of the whole, so that no tie or single row wins.
        variances += variances[2] * heft / counts**2
        scores = counts * jnp.log(counts / counts[2] * lax.rsqrt(variances))
        new = _Cut(scores[0] + scores[1] - scores[2], normal, origin + place)
        within = linalg.weighted_sums(inside, points)
        centres = jnp.stack([within, total - within]) / counts[:2, None]
        return centres, trees.where(new.gain > best.gain, new, best)

    total = linalg.weighted_sums(weight, points)
    centre = total / weight.sum()
    first = _Cut(
        jnp.full((), -jnp.inf, points.dtype), seed - centre, jnp.sum((seed - centre) * centre)
    )
    return lax.fori_loop(0, refined * _NUM_REFINEMENTS, refine, (jnp.stack([seed, centre]), first))[
        1
    ]


def _expendable(problem: Problem, best: Mixture, log_probs: Array, draws: Array) -> Array:
    """A component drawn with a preference for those that explain little, in all or per row."""
    joint = log_probs + jnp.log(best.weights)[:, None]
    is_top = jnp.arange(len(joint))[:, None] == winner(joint)
    lead = combine(jnp.maximum, joint) - combine(jnp.maximum, jnp.where(is_top, -jnp.inf, joint))
    cost = row_sum(is_top * stored(jnp.nan_to_num(lead).clip(max=1e6) * problem.rows.weight))
    cost = jnp.where(draws[1] < 0.7, jnp.nan_to_num(cost / best.weights), cost)
    cost = jnp.where(jnp.arange(len(cost)) < problem.num_active, cost, jnp.inf)
    rank = jnp.sum(cost[:, None] > cost, 1)
    return jnp.argmin(jnp.abs(rank - jnp.floor((problem.num_active + 1) ** draws[0] ** 1.5 - 1)))


def _draw(mass: Array, draws: Array) -> Array:
    """A row for each uniform number, in proportion to `mass`: the winner of a race."""
    # Multiples of the golden ratio stay evenly spread when they are all shifted alike.
    times = (np.arange(mass.shape[-1]) * (5**0.5 - 1) / 2 % 1).astype(mass.dtype) + draws[:, None]
    return best_rows(mass / (times - jnp.floor(times) + 1e-9))


def _draw_seed(
    points: Array, weight: Array, distance: Array, draws: Array, recipe: Recipe, first: Array | bool
) -> Array:
    """A row, drawn by its distance from the centres there are."""
    mass = jnp.where(recipe.far, distance, distance > 0)
    candidates = points[:, _draw(weight * mass, draws[:_NUM_SEEDS])].T
    rough = jnp.sum(points**2, 0) - 2 * _closeness(points, candidates)
    gains = row_sum((distance - rough).clip(0) * weight)
    return candidates[jnp.where(recipe.greedy & ~jnp.asarray(first), jnp.argmax(gains), 0)]


def _distances(points: Array, centres: Array) -> Array:
    return jnp.sum(fence((points - centres[..., None]) ** 2), -2)


def _centres(points: Array, weights: Array) -> Array:
    """NaN for a component without rows."""
    return linalg.weighted_sums(weights, points) / weights.sum(-1, keepdims=True)


def _closeness(points: Array, centres: Array) -> Array:
    """Half of what each row's squared length exceeds its squared distance to each centre by."""
    return linalg.matmul(centres, points) - jnp.sum(centres**2, -1, keepdims=True) / 2


def _nearest(points: Array, centres: Array) -> Array:
    closeness = _closeness(points, centres)
    return winner(jnp.where(jnp.isnan(closeness), -jnp.inf, closeness))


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
    return shares * (1 / combine(jnp.add, shares))
