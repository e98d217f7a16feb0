"""Whether a solver's answer is a maximum worth having."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._fitting import priors
from jaxmle._fitting.problem import Problem
from jaxmle._models import collapse
from jaxmle._models.mixture import Mixture
from jaxmle._models.regression import Regression

_LEAST_PULL = 1e-3
"""A row is certain if all rows like it would together lose less log-likelihood than this."""


def is_unsound(problem: Problem, model: Any, sample: Rows, counted: Rows | None = None) -> Array:
    """Whether the model has collapsed or is a spurious mixture.

    Args:
        counted: the rows behind the model, if they are not the problem's.
    """
    template, active = problem.template, problem.without_idle(model)
    unsound = collapse.is_collapsed(active, sample) if template._can_tighten() else jnp.array(False)
    if isinstance(model, Mixture) and model.support.discrete and problem.prior is None:
        unsound |= active._stack(lambda c: c._has_drifted(sample), model.num_components).any()
    elif problem.prior is None and problem.constraints is None:
        unsound |= _lacks_uncertain_rows(problem, model, sample)
    if _is_regularized(problem) or not template._free_spike():
        return unsound
    unsound |= (problem.census.varied == 0) & (problem.rows.bounds is None)
    if not isinstance(model, Mixture):
        return unsound
    if counted is not None or template.weights is not None or problem.prior is not None:
        rows = sample if counted is None else counted
        prepared = model._prepared()
        counts = rows.total(
            lambda block: block.sum(prepared._posterior(block)[1].T), model._row_width(rows)
        )
        counts *= problem.census.observations / problem.census.weight if counted is None else 1
    else:
        counts = model.weights * problem.census.observations
    spurious = collapse.is_spurious(active, problem.without_idle(counts), sample)
    spurious &= problem.num_active > 1
    if sample.labels is not None:
        # With every label known, each component is an ordinary fit to its own rows.
        spurious &= jnp.any(sample.labels < 0)
    return unsound | spurious


def separates(problem: Problem, model: Any) -> Array:
    """Whether a regression has a coefficient that only rows with certain outcomes could fix.

    It is the test for a runaway where the solver has no Hessian to probe with.
    """
    template, rows = problem.template, problem.rows
    can_be_certain = template.support.discrete or rows.bounds is not None
    if rows.covariates is None or problem.prior is not None or not can_be_certain:
        return jnp.array(False)
    mixture = isinstance(model, Mixture)

    def pull(block: Rows) -> Array:
        """(N, K): how much each row has to lose, by each component."""
        log_probs = model._component_log_probs(block) if mixture else model._log_probs(block)[None]
        if block.bounds is not None:
            log_probs = jnp.where(block.bounds[0] == block.bounds[1], -1, log_probs)
        return -(log_probs * (model._posterior(block)[1] if mixture else 1)).T

    def is_loose(kind: Any, pulls: Array) -> Array:
        weight = jnp.where(pulls * problem.census.observations > _LEAST_PULL, given, 0)
        both = jnp.stack([given, weight])
        before, after = lax.map(lambda w: kind._is_unidentified(rows.replace(weight=w)), both)
        return after & ~before

    given = jnp.ones(len(rows), rows.dtype) if rows.weight is None else rows.weight
    pulls = rows.map(pull, model._row_width(rows)).T
    if not mixture:
        return is_loose(template, pulls[0])
    return jnp.any(template._stack(is_loose, len(pulls), pulls) & (model.weights > 0))


def lacks_distinct_rows(problem: Problem, sample: Rows) -> Array:
    """Whether a mixture has more components to estimate than the data have distinct rows."""
    template = problem.template
    if not isinstance(template, Mixture) or problem.prior is not None or sample.labels is not None:
        return jnp.array(False)
    if len(sample) < len(problem.rows) or not all(_has_free(kind) for kind in template._kinds):
        return jnp.array(False)
    columns = jax.tree.leaves((sample.x, sample.bounds, sample.covariates, sample.trials))
    table = jnp.concatenate([column.reshape(len(sample), -1) for column in columns], 1)

    def strike_out_one_value(_: int, left: Array) -> Array:
        return left & jnp.any(table != table[jnp.argmax(left)], 1)

    return ~lax.fori_loop(1, problem.num_active, strike_out_one_value, sample.weight > 0).any()


def _lacks_uncertain_rows(problem: Problem, model: Any, sample: Rows) -> Array:
    """A quick case of `separates`, and the one with so many flat directions that probes miss it."""
    template = problem.template
    free = isinstance(template, Regression) and template.coefficients is None
    if not (free and template.support.discrete and len(sample) == len(problem.rows)):
        return jnp.array(False)
    pulls = -model._log_probs(sample) * problem.census.observations
    uncertain = (sample.weight > 0) & (pulls > _LEAST_PULL)
    return uncertain.sum() < sample.covariates.shape[1] + (template.intercept is None)


def _has_free(template: Any) -> bool:
    return any(slot.is_free for slot in template._slots())


def _is_regularized(problem: Problem) -> bool:
    """Whether a prior or a constraint may bound the likelihood on tied rows."""
    prior = problem.prior
    if isinstance(prior, Mapping) and problem.constraints is None:
        return any(name.endswith(problem.template._free_spike()[-1:]) for name in prior)
    return problem.constraints is not None or not isinstance(prior, priors.L2 | None)
