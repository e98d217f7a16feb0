"""From a solver's outcome to the answer: edges, degeneracy, and the order of components."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.node import Slot
from jaxmle._core.rows import Rows
from jaxmle._core.validation import Census, take_census
from jaxmle._fitting import priors, soundness
from jaxmle._fitting.problem import Outcome, Problem
from jaxmle._models import order
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import trees
from jaxmle._numerics.descent import value_noise
from jaxmle._numerics.status import Status, is_converged

_EDGE_REACH = 0.01
"""In rows: a probability that expects fewer than this is tried at zero."""


def snap_to_edges(problem: Problem, outcome: Outcome) -> Outcome:
    """Iteration only nears a maximum on the edge. Go there, if it is no worse."""
    both, known = with_snapped(problem, outcome.model), outcome.log_likelihood
    if both is None:
        return (
            outcome._replace(log_likelihood=problem.log_likelihood(outcome.model))
            if known is None
            else outcome
        )
    if known is None:
        return better_of(problem, outcome, both, lax.map(problem.log_likelihood, both))
    return better_of(
        problem, outcome, both, jnp.stack([known, problem.log_likelihood(trees.take(both, 1))])
    )


def with_snapped(problem: Problem, model: Any) -> Any:
    """The model stacked on its neighbour on the edge, or `None` if it has no edge to go to."""
    chart = problem.chart(model)
    if not any(_may_snap(problem, slot) for slot in chart.free.values()):
        return None
    reach = _EDGE_REACH / problem.census.observations
    snapped = chart.map(
        lambda s: s.domain.snap(s.value, reach) if _may_snap(problem, s) else s.value
    )
    return jax.tree.map(lambda *values: jnp.stack(values), model, snapped)


def better_of(problem: Problem, outcome: Outcome, both: Any, log_likelihoods: Array) -> Outcome:
    before, after = jax.vmap(problem.objective)(both, log_likelihoods)
    choice = (is_converged(outcome.status) & (after >= before - value_noise(before))).astype(int)
    return outcome._replace(model=trees.take(both, choice), log_likelihood=log_likelihoods[choice])


def confirmed_census(problem: Problem, outcome: Outcome) -> Census:
    """The presumed one after a good outcome, as a bad row would have spoilt the likelihood."""
    good = is_converged(outcome.status) & jnp.isfinite(outcome.log_likelihood)
    good &= take_census(problem.template, problem.sample()).varied > 0
    return lax.cond(
        good, lambda: problem.census, lambda: take_census(problem.template, problem.rows)
    )


def final_status(problem: Problem, outcome: Outcome, unidentified: Array | None = None) -> Array:
    """`unidentified` is the verdict on all the rows, if the problem holds only a sample."""
    model, sample = outcome.model, problem.sample()
    free = problem.chart(problem.without_idle(model)).free.values()
    edges = [slot.domain.on_edge(slot.value).any() for slot in free]
    status = jnp.where(jnp.stack(edges).any(), Status.BOUNDARY, Status.CONVERGED)
    status = jnp.where(is_converged(outcome.status), status, outcome.status)
    status = jnp.where(
        jnp.isfinite(outcome.log_likelihood), status, jnp.maximum(status, Status.DEGENERATE)
    )
    unsound = soundness.lacks_distinct_rows(problem, sample)
    if not outcome.judged:
        moved = (outcome.num_steps > 0) | (status != Status.FAILED)
        unsound |= moved & soundness.is_unsound(problem, model, sample)
    if unidentified is None and not outcome.probed:
        unsound |= is_converged(status) & soundness.separates(problem, model)
    if problem.prior is None and problem.constraints is None:
        unsound |= _is_unidentified(problem, sample) if unidentified is None else unidentified
    status = jnp.where(unsound, Status.DEGENERATE, status)
    return jnp.where(problem.census.valid, status, Status.INVALID_DATA).astype(jnp.int32)


def _is_unidentified(problem: Problem, sample: Rows) -> Array | bool:
    """What a sample identifies, all the rows do, unless they are censored."""
    ask, rows = problem.template._is_unidentified, problem.rows
    if rows.bounds is not None or len(rows) <= 16 * len(sample):
        return ask(rows)
    doubtful = jnp.asarray(ask(sample))
    return lax.cond(doubtful, lambda: jnp.asarray(ask(rows)), lambda: doubtful)


def in_canonical_order(problem: Problem, model: Any) -> Any:
    """Sort stacked components, unless held values or a prior tell them apart."""
    if not isinstance(model, Mixture) or not model._stacked or problem.rows.labels is not None:
        return model
    ordered = order.permuted(model, order.canonical_order(model, problem.num_active))
    return relabelled(problem, model, ordered)


def relabelled(problem: Problem, model: Any, ordered: Any) -> Any:
    """`ordered`, the same mixture in another order, if the held values and the prior allow it."""
    slots = zip(problem.template._slots(), model._slots(), ordered._slots(), strict=True)
    same = [jnp.all(a.value == b.value) for given, a, b in slots if given.value is not None]
    before, after = (priors.log_prior(problem.prior, one) for one in (model, ordered))
    same.append(jnp.abs(after - before) <= value_noise(before))
    return trees.where(jnp.stack(same).all(), ordered, model)


def _may_snap(problem: Problem, slot: Slot) -> bool:
    # A component that can collapse is spurious long before its weight is zero.
    return slot.domain.closed and not (slot.path == ("weights",) and problem.template._free_spike())
