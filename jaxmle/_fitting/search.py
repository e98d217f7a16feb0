"""The search for a mixture's best optimum: varied starts and moves, in one loop over jobs.

Small data are searched whole. Large data are searched on a sample; its best optima are then
polished on all rows, where clusters too small for the sample get a last chance.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._fitting import em, recipes, seeding, soundness, subsample
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.ranking import Optimum, is_hopeless, same_optimum
from jaxmle._fitting.recipes import Recipe
from jaxmle._fitting.solvers import EM
from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits

_PATIENCE = 48
"""The search ends after this many jobs without a better optimum, ..."""
_AGREEMENT = 8
"""... where a start that finds the best one again counts as this many, ..."""
_WORK = 8e9
"""... or after about this many multiplications without one, ..."""
_MIN_STEPS = 60
"""... but not before this many steps."""
_NUM_POLISHED = 3
_POLISH_PATIENCE = 3
_SAMPLE_STEPS = 100
_SAMPLE_TOL = 0.2


class _State(NamedTuple):
    ranking: Optimum
    job: Array
    quiet_jobs: Array
    quiet_steps: Array


def solve(problem: Problem, solver: EM, settings: Settings) -> Outcome:
    """Under `vmap` a CPU searches one data set at a time, as lanes would wait for the slowest."""
    search = jax.jit(functools.partial(_best, solver))
    # A function of the user's may close over batched values, which only lanes can follow.
    lanes = callable(problem.prior)
    in_turn = search if lanes else jax.custom_batching.sequential_vmap(search)
    best = lax.platform_dependent(problem, settings, cpu=in_turn, default=search)
    return Outcome(best.model, best.log_likelihood, best.status, best.num_steps, judged=True)


def _best(solver: EM, problem: Problem, settings: Settings) -> Optimum:
    limits, size = settings.limits(problem, em.DEFAULT_STEPS), subsample.size_for(problem)
    jobs = _jobs(problem, solver.num_starts, settings.key)
    if len(problem.rows) <= 2 * size:
        ranking = _search(problem.replace(rows=problem.rows.sample(2 * size)), jobs, limits, solver)
    else:
        pilot = _seeded(problem.replace(rows=problem.rows.sample(size)), trees.take(jobs, 0))
        train, validation = subsample.halves(problem, subsample.enriched(problem, pilot, 2 * size))
        steps = jnp.minimum(limits.max_steps, _SAMPLE_STEPS)
        rough = trees.cast(Limits(_SAMPLE_TOL, steps, float(size)), problem.rows.dtype)  # type: ignore[arg-type]
        ranking = _polish(
            problem, _search(train, jobs, rough, solver, validation), jobs, limits, solver
        )
    return trees.take(ranking, 0)


def seeded_start(problem: Problem, key: Array | None) -> Any:
    """The likeliest of a few partitions, for solvers that do their own climbing."""
    sampled, count = problem.replace(rows=problem.sample()), 2 * len(recipes.STARTS)

    def start(recipe: Recipe) -> tuple[Any, Array]:
        model = _seeded(sampled, recipe)
        value = -sampled.loss(model)
        unsound = soundness.is_unsound(problem, model, sampled.rows) | jnp.isnan(value)
        return model, jnp.where(unsound, -jnp.inf, value)

    models, values = lax.map(start, trees.take(_jobs(problem, count, key), slice(count)))
    return trees.take(models, jnp.argmax(values))


def _jobs(problem: Problem, num_starts: int | None, key: Array | None) -> Recipe:
    return recipes.schedule(problem.template.num_components, num_starts, key, problem.rows.dtype)


def _seeded(sampled: Problem, recipe: Recipe) -> Any:
    points = seeding.views(sampled)[recipe.view]
    return sampled.start_from(seeding.partition(sampled, points, recipe))


def _search(
    problem: Problem, jobs: Recipe, limits: Limits, solver: EM, validation: Problem | None = None
) -> Optimum:
    sample, views, size = problem.rows, seeding.views(problem), problem.template.num_components
    opening = solver.num_starts or recipes.OPENING_STARTS
    step_budget = max(
        _WORK / (len(sample) * size * (20 + subsample.component_size(problem))), _MIN_STEPS
    )
    start_from = jax.jit(problem.start_from)
    # What one component can gain on a sample by fitting its noise.
    overfit = 0 if validation is None else (subsample.component_size(problem) + 6) / len(sample)
    counted = None if validation is None else sample.replace(weight=jnp.ones_like(sample.weight))

    def run_job(state: _State) -> _State:
        recipe, best = trees.take(jobs, state.job), trees.take(state.ranking, 0)
        # One fault that a move has mended is often followed by another.
        lucky = (state.quiet_jobs == 0) & (state.job > opening)
        recipe = trees.where(lucky, recipes.GUIDED_MOVE._replace(draws=recipe.draws), recipe)
        points, moving = views[recipe.view], recipe.is_move & best.sound
        shares = lax.cond(
            moving,
            lambda: seeding.move(problem, best.model, points, recipe)[0],
            lambda: seeding.partition(problem, points, recipe),
        )
        give_up = functools.partial(is_hopeless, best.bar - overfit, limits)
        run = em.run(problem, start_from(shares), limits, solver.accelerate, give_up)
        new = Optimum.of(run, soundness.is_unsound(problem, run.point, sample, counted))
        if validation is not None:
            # A sample flatters an optimum by as much as fresh rows slight it.
            slight = jnp.nan_to_num(validation.loss(run.point) + new.value, nan=jnp.inf)
            new = new._replace(score=new.score - slight.clip(max=1e6) / 2)

        margin = same_optimum(new.value, limits)
        improved = new.score > best.score + margin
        agrees = new.sound & ~moving & (jnp.abs(new.value - best.value) <= margin)
        return _State(
            state.ranking.with_entry(new, margin),
            state.job + 1,
            jnp.where(improved, 0, state.quiet_jobs + jnp.where(agrees, _AGREEMENT, 1)),
            jnp.where(improved, 0, state.quiet_steps + run.num_steps + 5),
        )

    def unfinished(state: _State) -> Array:
        promising = (state.quiet_jobs < _PATIENCE) & (state.quiet_steps < step_budget)
        wanted = (promising | (state.job <= opening)) & problem.census.valid
        return wanted & (state.job < jnp.where(problem.num_active > 1, len(jobs.view), 1))

    model = trees.zeros_like(
        jax.eval_shape(start_from, jnp.zeros((size, len(sample)), sample.dtype))
    )
    ranking, none = Optimum.empty(model, 1 if validation is None else _NUM_POLISHED), jnp.int32(0)
    return lax.while_loop(unfinished, run_job, _State(ranking, none, none, none)).ranking


def _polish(problem: Problem, found: Optimum, jobs: Recipe, limits: Limits, solver: EM) -> Optimum:
    """Climb on all rows from the sample's best optima, then make the moves that look promising."""
    sample, size = problem.sample(), subsample.size_for(problem)
    doubt = (2 * subsample.component_size(problem) + 12) ** 0.5 / size
    close = found.sound & (found.score >= found.score[0] - doubt)

    def propose(best: Optimum, job: Array) -> tuple[Any, Array]:
        sampled = problem.replace(rows=subsample.enriched(problem, best.model, 2 * size))
        draws = jobs.draws[(4 * job + jnp.arange(4)) % len(jobs.draws)]
        recipe = recipes.GUIDED_MOVE._replace(draws=jnp.concatenate(draws, -1))
        shares, gain = seeding.move(
            sampled, best.model, seeding.views(sampled)[recipe.view], recipe
        )
        return sampled.start_from(shares), gain > 2 * problem.census.weight / size

    def run_job(state: _State) -> _State:
        best, job = trees.take(state.ranking, 0), state.job
        start, worthwhile = lax.cond(
            job < _NUM_POLISHED,
            lambda: (
                trees.take(found.model, job),
                (job == 0) | close[job] | (found.sound[job] & ~best.sound),
            ),
            lambda: propose(best, job),
        )

        def climb() -> Optimum:
            give_up = functools.partial(is_hopeless, best.bar, limits)
            run = em.run(problem, start, limits, solver.accelerate, give_up)
            return Optimum.of(run, soundness.is_unsound(problem, run.point, sample))

        new = lax.cond(worthwhile, climb, lambda: best)
        margin = same_optimum(new.value, limits)
        # A move with nothing to show for it beforehand ends the search sooner.
        quiet = state.quiet_jobs + (job >= _NUM_POLISHED) * (2 - worthwhile)
        quiet = jnp.where(new.score > best.score + margin, 0, quiet).astype(jnp.int32)
        return _State(state.ranking.with_entry(new, margin), job + 1, quiet, state.quiet_steps)

    def unfinished(state: _State) -> Array:
        movable = state.ranking.sound[0] & (problem.num_active > 1) & (solver.num_starts != 1)
        moving = movable & (state.quiet_jobs < _POLISH_PATIENCE) & (state.job < len(jobs.view))
        return problem.census.valid & ((state.job < _NUM_POLISHED) | moving)

    none = jnp.int32(0)
    first = _State(Optimum.empty(trees.take(found.model, 0), 1), none, none, none)
    return lax.while_loop(unfinished, run_job, first).ranking
