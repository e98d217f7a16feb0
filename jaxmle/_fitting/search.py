"""The search for a mixture's best optimum: varied starts and moves, in one loop over jobs.

Small data are searched whole. Large data are searched on a sample in which small components and
poorly fitted rows are over-represented, and the best few optima are then polished on all rows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._fitting import em, seeding, soundness
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.solvers import EM
from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.fixed_point import Climb
from jaxmle._numerics.status import Status

# Columns: is_move, view, greedy, reach, refinements, splits.
_STARTS = [(0, 2, 1, 1, 3, 0), (0, 1, 1, 1, 3, 0), (0, 0, 0, 0, 0, 0)]
_STARTS += [(0, 0, 1, 1, 0, 0), (0, 1, 0, 0, 3, 0), (0, 1, 0, 1, 0, 0)]
_MOVES = [(1, 2, 1, 1, 2, 0), (1, 1, 0, 1, 0, 1), (1, 0, 1, 2, 0, 0)]
_MOVES += [(1, 1, 0, 0, 1, 0), (1, 0, 0, 0, 0, 1), (1, 1, 0, 2, 0, 0)]
_OPENING_STARTS = 4
_MAX_JOBS = 200
_PATIENCE = 48
"""The search ends after this many jobs without a better optimum."""
_AGREEMENT = 8
"""A start that finds the best optimum again counts as this many of them."""
_WORK = 3e10
"""Multiplications to spend, roughly, before only the least number of steps is left."""
_MIN_TOTAL_STEPS = 150
_POOL_SIZE = 2**18
_NUM_POLISHED = 3


class _Found(NamedTuple):
    model: Any
    score: Array
    """−inf until something is found."""
    value: Array
    log_likelihood: Array
    status: Array
    num_steps: Array


class _State(NamedTuple):
    found: _Found
    """The best optima, in descending order."""
    job: Array
    quiet: Array
    total_steps: Array


def solve(problem: Problem, solver: EM, settings: Settings) -> Outcome:
    template, limits = problem.template, settings.limits(problem, em.DEFAULT_STEPS)
    recipes = _recipes(template.num_components, solver.num_starts, settings.key, problem.rows.dtype)
    size = _sample_size(problem)
    if len(problem.rows) <= 2 * size:
        whole = problem.replace(rows=problem.rows.sample(2 * size))
        best = trees.take(_search(whole, None, recipes, limits, solver), 0)
    else:
        train, validation = _enriched_samples(problem, size, trees.take(recipes, 0))
        rough = Limits(
            jnp.full_like(limits.tol, 0.1),
            jnp.minimum(limits.max_steps, 200),
            limits.tol * 0 + size,
        )
        found = _search(problem.replace(rows=train), validation, recipes, rough, solver)
        best = _polish(problem, found, limits, solver, margin=_overfit(problem, found, size))
    return Outcome(best.model, best.log_likelihood, best.status, best.num_steps)


def seeded_start(problem: Problem, key: Array | None) -> Any:
    """The likeliest of a few partitions, for solvers that do their own climbing."""
    template, sample = problem.template, problem.sample()
    recipes = _recipes(template.num_components, 2 * len(_STARTS), key, sample.dtype)
    views, sampled = seeding.views(template, sample), problem.replace(rows=sample)

    def start(recipe: seeding.Recipe) -> tuple[Any, Array]:
        model = sampled.start_from(seeding.partition(sampled, views[recipe.view], recipe))
        value = -sampled.loss(model)
        sound = ~soundness.is_unsound(problem, model, sample) & ~jnp.isnan(value)
        return model, jnp.where(sound, value, -jnp.inf)

    models, values = lax.map(start, trees.take(recipes, slice(2 * len(_STARTS))))
    return trees.take(models, jnp.argmax(values))


def _search(
    problem: Problem, validation: Rows | None, recipes: seeding.Recipe, limits: Limits, solver: EM
) -> _Found:
    template, sample = problem.template, problem.rows
    views = seeding.views(template, sample)
    least_jobs = solver.num_starts or 0
    step_budget = int(np.clip(_WORK / _step_cost(problem), _MIN_TOTAL_STEPS, 2**30))

    def run_job(state: _State) -> _State:
        recipe, best = trees.take(recipes, state.job), trees.take(state.found, 0)
        points, moving = views[recipe.view], recipe.is_move & (best.status != Status.DEGENERATE)
        shares = lax.cond(
            moving,
            lambda: seeding.move(problem, best.model, points, recipe),
            lambda: seeding.partition(problem, points, recipe),
        )
        bar = jnp.where(best.status == Status.DEGENERATE, -jnp.inf, best.value)
        if validation is not None:
            bar -= _overfit(problem, state.found, len(sample))
        give_up = functools.partial(_is_hopeless, bar, limits.count)
        run = em.run(problem, start_from(shares), limits, solver.accelerate, give_up)
        new = _judge(problem, run, sample, sampled=validation is not None)
        if validation is not None:
            # The sample flatters an optimum by as much as fresh rows slight it.
            fresh = -problem.replace(rows=validation).loss(run.point)
            new = new._replace(score=new.score + jnp.nan_to_num((fresh - new.value) / 2))
        margin = _same_optimum(new.value, limits)
        agrees = (jnp.abs(new.value - best.value) <= margin) & (new.status != Status.DEGENERATE)
        found = _insert(state.found, new, margin)
        quiet = state.quiet + jnp.where(agrees & ~moving, _AGREEMENT, 1)
        improved = found.score[0] > best.score + margin
        return _State(
            found,
            state.job + 1,
            jnp.where(improved, 0, quiet),
            state.total_steps + run.num_steps + 5,
        )

    def unfinished(state: _State) -> Array:
        promising = (state.quiet < _PATIENCE) & (state.total_steps < step_budget)
        wanted = (promising | (state.job < least_jobs)) & problem.census.valid
        return (state.job < jnp.where(problem.num_active > 1, len(recipes.view), 1)) & wanted

    start_from = jax.jit(problem.start_from)
    blank = jnp.zeros((template.num_components, len(sample)), sample.dtype)
    model = trees.zeros_like(jax.eval_shape(start_from, blank))
    nothing = trees.take(_nothing(model), None)
    found = trees.broadcast_leading(nothing, 1 if validation is None else _NUM_POLISHED)
    none = jnp.int32(0)
    return lax.while_loop(unfinished, run_job, _State(found, none, none, none)).found


def _polish(problem: Problem, found: _Found, limits: Limits, solver: EM, margin: Array) -> _Found:
    """Climb on all rows from the sample's best optimum, and from those too close to call."""
    sample = problem.sample()

    def unfinished(state: tuple[_Found, Array]) -> Array:
        best, index = state
        close = found.score[index] >= found.score[0] - margin / 2
        usable = (found.status[index] != Status.DEGENERATE) | (index == 0)
        return (
            (index < _NUM_POLISHED)
            & usable
            & (close | (best.status[0] == Status.DEGENERATE) | (index == 0))
        )

    def polish(state: tuple[_Found, Array]) -> tuple[_Found, Array]:
        best, index = state
        bar = jnp.where(best.status[0] == Status.DEGENERATE, -jnp.inf, best.value[0])
        give_up = functools.partial(_is_hopeless, bar, limits.count)
        run = em.run(problem, trees.take(found.model, index), limits, solver.accelerate, give_up)
        new = _judge(problem, run, sample, sampled=False)
        return _insert(best, new, _same_optimum(new.value, limits)), index + 1

    nothing = trees.take(_nothing(trees.take(found.model, 0)), None)
    return trees.take(lax.while_loop(unfinished, polish, (nothing, jnp.int32(0)))[0], 0)


def _is_hopeless(bar: Array, count: Array, run: Climb, remaining: Array) -> Array:
    """Whether a run is unlikely to pass `bar`. The longer it has had, the less doubt it gets."""
    behind, remaining = (bar - run.step.value) * count, remaining * count
    tie = 0.01 + 2 * value_noise(run.step.value) * count
    settled = (run.num_steps >= 3) & (remaining < jnp.maximum(behind / 200, 0.003))
    slow = (run.num_steps >= 25) & (remaining < behind / 3)
    return (behind > -tie / 2) & (settled | slow | (run.num_steps >= 100))


def _same_optimum(value: Array, limits: Limits) -> Array:
    return (0.01 + 5 * limits.tol**2) / limits.count + 2 * value_noise(value)


def _judge(problem: Problem, run: Climb, sample: Rows, sampled: bool) -> _Found:
    """A collapsed or spurious run ranks below every sound one, and above nothing at all."""
    counted = sample.replace(weight=jnp.ones_like(sample.weight)) if sampled else None
    unsound = soundness.is_unsound(problem, run.point, sample, counted)
    unsound |= run.status == Status.DEGENERATE
    lowest = jnp.finfo(run.step.value.dtype).min / 2
    score = jnp.where(unsound, lowest, run.step.value)
    status = jnp.where(unsound, Status.DEGENERATE, run.status).astype(jnp.int32)
    return _Found(run.point, score, run.step.value, run.step.extra, status, run.num_steps)


def _nothing(model: Any) -> _Found:
    lowest = jnp.full((), -jnp.inf, model._dtype)
    return _Found(model, lowest, lowest, lowest, jnp.int32(Status.DEGENERATE), jnp.int32(0))


def _insert(found: _Found, new: _Found, margin: Array) -> _Found:
    """Keep the best optima in order, each once."""
    is_new = ~jnp.any(jnp.abs(found.score - new.score) <= margin)
    place = jnp.where(is_new, jnp.sum(found.score > new.score), len(found.score))
    rank = jnp.arange(len(found.score))
    both = jax.tree.map(lambda old, one: jnp.concatenate([old, one[None]]), found, new)
    return trees.take(both, jnp.where(rank == place, len(rank), rank - (rank > place)))


def _overfit(problem: Problem, found: _Found, size: int) -> Array:
    """What one component can gain on a sample by fitting its noise, per row."""
    parameters = problem.chart(trees.take(found.model, 0)).size / problem.template.num_components
    return jnp.asarray((parameters + 5) / size, found.score.dtype)


def _enriched_samples(problem: Problem, size: int, recipe: seeding.Recipe) -> tuple[Rows, Rows]:
    """Two weighted samples that stand for all rows, and hold enough of the rare ones."""
    template, pool = problem.template, problem.rows.sample(max(_POOL_SIZE, 4 * size))
    plain = problem.replace(rows=pool.sample(size))
    points = seeding.views(template, plain.rows)[recipe.view]
    pilot = plain.start_from(seeding.partition(plain, points, recipe))._prepared()

    def assess(block: Rows) -> tuple[Array, Array]:
        log_probs, shares = pilot._posterior(block)
        return log_probs, jnp.sum(shares / (pilot.weights[:, None] + 1 / size), 0)

    log_probs, rarity = pool.map(assess, pilot._row_width(pool))
    log_probs = jnp.where(
        jnp.isfinite(log_probs), log_probs, pool.mean(jnp.nan_to_num(log_probs, neginf=0))
    )
    surprise = (pool.mean(log_probs) - log_probs).clip(0, 30 + pool.x.size / len(pool)) ** 4
    terms = (jnp.ones_like(rarity), rarity, surprise)
    importance = sum(
        share * jnp.nan_to_num(term / pool.mean(term))
        for share, term in zip((2, 1, 1), terms, strict=True)
    )
    drawn = pool.sample(2 * size, importance)
    halves = (drawn.take(slice(start, None, 2)) for start in (0, 1))
    total = problem.census.weight
    train, validation = (
        half.replace(weight=half.weight * (total / half.weight.sum())) for half in halves
    )
    return train, validation


def _sample_size(problem: Problem) -> int:
    per_component = max(
        256, 24 * min(_num_columns(problem.rows), 10 if _is_diagonal(problem) else 10**6)
    )
    return max(2048, 1 << (problem.template.num_components * per_component - 1).bit_length())


def _num_columns(rows: Rows) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves((rows.x, rows.covariates))) // len(rows)


def _is_diagonal(problem: Problem) -> bool:
    return not any(slot.domain.ndim == 2 or slot.ndim > 2 for slot in problem.template._slots())


def _step_cost(problem: Problem) -> int:
    columns = _num_columns(problem.rows)
    per_component = 20 + (2 * columns if _is_diagonal(problem) else columns**2 // 2)
    return len(problem.rows) * problem.template.num_components * per_component


def _recipes(size: int, num_starts: int | None, key: Array | None, dtype: Any) -> seeding.Recipe:
    """The jobs, stacked: the opening starts, then two moves to each further start."""
    opening = num_starts or _OPENING_STARTS
    later = 0 if num_starts == 1 else _MAX_JOBS
    is_move = [False] * opening + [job % 3 < 2 for job in range(later)]
    is_move = [move for job, move in enumerate(is_move) if move or job < opening or not num_starts]
    table = [
        (_MOVES if move else _STARTS)[is_move[:job].count(move) % len(_STARTS)]
        for job, move in enumerate(is_move)
    ]
    shape = (size + 1, len(table), seeding.NUM_DRAWS)
    if key is None:
        draws = jnp.asarray(np.random.default_rng(0).random(shape, np.float32), dtype)
    else:
        draws = jax.random.uniform(key, shape, np.float32).astype(dtype)
    moves, view, greedy, reach, refinements, splits = jnp.asarray(np.transpose(table))
    return seeding.Recipe(
        moves > 0, view, greedy > 0, reach, refinements, splits > 0, draws.swapaxes(0, 1)
    )
