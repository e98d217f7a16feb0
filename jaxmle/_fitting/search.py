"""The search for a mixture's best optimum: varied starts and moves, in one loop over jobs.

Small data are searched whole. Large data are searched on a sample and, unless that settles it, on
another with more of the rows that the first served badly. The best optima are polished on all rows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._fitting import binning, em, recipes, seeding, soundness, subsample
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.ranking import Optimum, is_hopeless, same_optimum
from jaxmle._fitting.recipes import Recipe
from jaxmle._fitting.solvers import EM
from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits
from jaxmle._numerics.fixed_point import Climb
from jaxmle._numerics.status import Status

_PATIENCE = 54
"""The search ends after this many jobs without a better optimum, ..."""
_AGREEMENT = 9
"""... where a start that finds the best one again counts as this many, ..."""
_WORK = 8e9
"""... or after about this many multiplications without one, ..."""
_MIN_STEPS = 60
"""... but not before this many steps."""
_DISTINCT, _DISTINCT_IF_FOUND_TWICE = 0.01, 0.04
"""It ends at once if no component is confused with the others by more than this, ..."""
_SPLIT_GAIN = 6
"""... and none would gain more log-likelihood than this from a split."""
_PILOT_PATIENCE = 2
_NUM_POLISHED = 3
_SAMPLE_STEPS = 100
_SAMPLE_TOL = 0.2


class _State(NamedTuple):
    ranking: Optimum
    job: Array
    quiet_jobs: Array
    quiet_steps: Array
    found_twice: Array
    settled: Array


def solve(problem: Problem, solver: EM, settings: Settings) -> Outcome:
    limits, size = settings.limits(problem, em.DEFAULT_STEPS), subsample.size_for(problem)
    jobs = _jobs(problem, solver.num_starts, settings.key)
    if len(problem.rows) > 2 * size:
        found = _search_samples(problem, jobs, limits, solver, size)
        best = _polish(problem, found, limits, solver, size)
    else:
        whole = problem.replace(rows=subsample.in_order(problem.rows.sample(2 * size)))
        best = trees.take(_search(whole, jobs, limits, solver).ranking, 0)
    return Outcome(best.model, best.log_likelihood, best.status, best.num_steps, judged=True)


def seeded_start(problem: Problem, key: Array | None) -> Any:
    """The likeliest of a few partitions, for solvers that do their own climbing."""
    sampled, count = problem.replace(rows=problem.sample()), 2 * len(recipes.STARTS)

    def start(recipe: Recipe) -> tuple[Any, Array]:
        points = seeding.views(sampled)[recipe.view]
        model = sampled.start_from(seeding.partition(sampled, points, recipe))
        value = -sampled.loss(model)
        unsound = soundness.is_unsound(problem, model, sampled.rows) | jnp.isnan(value)
        return model, jnp.where(unsound, -jnp.inf, value)

    models, values = lax.map(start, trees.take(_jobs(problem, count, key), slice(count)))
    return trees.take(models, jnp.argmax(values))


def _jobs(problem: Problem, num_starts: int | None, key: Array | None) -> Recipe:
    return recipes.schedule(problem.template.num_components, num_starts, key, problem.rows.dtype)


def _search_samples(
    problem: Problem, jobs: Recipe, limits: Limits, solver: EM, size: int
) -> _State:
    """A short search of an even sample, then a full one of a sample that its best fit enriches."""
    steps = jnp.minimum(limits.max_steps, _SAMPLE_STEPS)
    rough = trees.cast(Limits(_SAMPLE_TOL, steps, float(size)), problem.rows.dtype)  # type: ignore[arg-type]
    even = problem.rows.sample(2 * size)

    def search_again(last: tuple[Array, _State, Optimum]) -> tuple[Array, _State, Optimum]:
        pilot = trees.take(last[1].ranking, 0)
        sample = lax.cond(
            last[0] > 0, lambda: subsample.enriched(problem, pilot.model, 2 * size), lambda: even
        )
        train, validation = subsample.halves(problem, sample)
        patience = jnp.where(last[0] > 0, _PATIENCE, _PILOT_PATIENCE)
        return last[0] + 1, _search(train, jobs, rough, solver, patience, validation, pilot), pilot

    blank = _begin(problem.replace(rows=even), _NUM_POLISHED)
    first = jnp.int32(0), blank, trees.take(blank.ranking, 0)
    _, state, pilot = lax.while_loop(lambda s: (s[0] < 2) & ~s[1].settled, search_again, first)
    # A long search can fit the sample's noise, and collapse on all rows. The pilot is the reserve.
    return state._replace(ranking=state.ranking.with_reserve(pilot))


def _begin(sampled: Problem, places: int) -> _State:
    shares = jnp.zeros((sampled.template.num_components, len(sampled.rows)), sampled.rows.dtype)
    model, none = trees.zeros_like(jax.eval_shape(sampled.start_from, shares)), jnp.int32(0)
    return _State(Optimum.empty(model, places), none, none, none, none > 0, none > 0)


def _search(
    problem: Problem,
    jobs: Recipe,
    limits: Limits,
    solver: EM,
    patience: Array | int = _PATIENCE,
    validation: Problem | None = None,
    pilot: Optimum | None = None,
) -> _State:
    """A sound `pilot` is the first start. `validation` holds other rows like the problem's."""
    sample, views, size = problem.rows, seeding.views(problem), problem.template.num_components
    opening = solver.num_starts or len(recipes.OPENING)
    step_budget = max(
        _WORK / (len(sample) * size * (20 + subsample.component_size(problem))), _MIN_STEPS
    )
    # What one component can gain on a sample by fitting its noise.
    overfit = 0 if validation is None else (subsample.component_size(problem) + 6) / len(sample)
    counted = None if validation is None else sample.replace(weight=jnp.ones_like(sample.weight))

    def run_job(state: _State) -> _State:
        recipe, best = trees.take(jobs, state.job), trees.take(state.ranking, 0)
        # One fault that a move has mended is often followed by another.
        lucky = (state.quiet_jobs == 0) & (state.job >= (solver.num_starts or 1))
        recipe = trees.where(lucky, recipes.GUIDED_MOVE._replace(draws=recipe.draws), recipe)
        points, moving = views[recipe.view], recipe.is_move & best.sound
        unknown = jnp.ones((), sample.dtype)
        proposal = lax.cond(
            moving,
            lambda: seeding.move(problem, best.model, points, recipe),
            lambda: seeding.Proposal(seeding.partition(problem, points, recipe), unknown, unknown),
        )
        settled = recipe.probes & (best.status == Status.CONVERGED)
        settled &= proposal.gain * limits.observations < _SPLIT_GAIN * problem.census.weight
        settled &= proposal.confusion < jnp.where(
            state.found_twice, _DISTINCT_IF_FOUND_TWICE, _DISTINCT
        )
        state = state._replace(job=state.job + 1, settled=settled)
        return lax.cond(settled, lambda: state, lambda: climb(state, proposal.shares, moving))

    def climb(state: _State, shares: Array, moved: Array) -> _State:
        best, start = trees.take(state.ranking, 0), problem.start_from(shares)
        if pilot is not None:
            start = trees.where(pilot.sound & (state.job == 1), pilot.model, start)
        give_up = functools.partial(is_hopeless, best.bar - overfit, limits)
        run = em.run(problem, start, limits, solver.accelerate, give_up)
        new = Optimum.of(run, soundness.is_unsound(problem, run.point, sample, counted))
        if validation is not None:
            # A sample flatters an optimum by as much as fresh rows slight it.
            slight = jnp.nan_to_num(validation.loss(run.point) + new.value, nan=jnp.inf)
            new = new._replace(score=new.score - slight.clip(max=1e6) / 2)

        margin = same_optimum(new.value, limits)
        improved = new.score > best.score + margin
        agrees = new.sound & ~moved & (jnp.abs(new.value - best.value) <= margin)
        return state._replace(
            ranking=state.ranking.with_entry(new, margin),
            quiet_jobs=jnp.where(improved, 0, state.quiet_jobs + jnp.where(agrees, _AGREEMENT, 1)),
            quiet_steps=jnp.where(improved, 0, state.quiet_steps + run.num_steps + 5),
            found_twice=~improved & (state.found_twice | agrees),
        )

    def unfinished(state: _State) -> Array:
        promising = (state.quiet_jobs < patience) & (state.quiet_steps < step_budget)
        opening_jobs = (state.job <= opening) & (patience == _PATIENCE)
        wanted = (promising | opening_jobs) & ~state.settled & problem.census.valid
        return wanted & (state.job < jnp.where(problem.num_active > 1, len(jobs.view), 1))

    first = _begin(problem, 1 if validation is None else _NUM_POLISHED)
    return lax.while_loop(unfinished, run_job, first)


def _polish(problem: Problem, search: _State, limits: Limits, solver: EM, size: int) -> Optimum:
    """Climb on all rows from the sample's best optimum, and from those that it cannot rule out."""
    found, sample = search.ranking, problem.sample()
    doubt = (2 * subsample.component_size(problem) + 12) ** 0.5 / size
    close = ~search.settled & (found.score >= found.score[0] - doubt)
    run_em: Callable[..., Climb] = em.run
    if binning.applies(problem):
        grid = binning.around(problem, trees.take(found.model, 0), found.sound[0] & ~search.settled)
        run_em = grid.run

    def climb(state: tuple[Array, Optimum]) -> tuple[Array, Optimum]:
        rank, best = state
        give_up = functools.partial(is_hopeless, best.bar, limits)
        run = run_em(problem, trees.take(found.model, rank), limits, solver.accelerate, give_up)
        new = Optimum.of(run, soundness.is_unsound(problem, run.point, sample))
        better = new.score > best.score + same_optimum(new.value, limits) / 2
        return rank + 1, trees.where(better, new, best)

    def unfinished(state: tuple[Array, Optimum]) -> Array:
        rank, best = state
        worthwhile = (rank < len(close)) & found.sound[rank] & (close[rank] | ~best.sound)
        return problem.census.valid & ((rank == 0) | worthwhile)

    empty = trees.take(Optimum.empty(trees.take(found.model, 0), 1), 0)
    return lax.while_loop(unfinished, climb, (jnp.int32(0), empty))[1]
