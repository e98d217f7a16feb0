"""Choosing a model's update, and applying it in one pass over the rows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator, Statistics
from jaxmle._core.likelihood import block_log_likelihood
from jaxmle._core.node import Slot
from jaxmle._core.rows import Rows
from jaxmle._fitting import gaussian_pass, narrow_pass, priors
from jaxmle._fitting.problem import Problem
from jaxmle._fitting.updates import (
    Held,
    MixtureStatistics,
    NewtonOnRows,
    OfColumns,
    OfComponents,
    Update,
)
from jaxmle._models.independent import Independent
from jaxmle._models.mixture import Mixture

_MAX_BRIEF_WIDTH = 4


def choose(template: Distribution, rows: Rows) -> Update:
    """The best update for a template, were there no prior."""
    if not any(slot.is_free for slot in template._slots()):
        return Held()
    if isinstance(template, Independent):
        column = Rows(rows.x)
        return OfColumns(tuple(choose(kind, column) for kind in template._kinds), rows.x.shape[1])
    if isinstance(template, Mixture):
        parts = tuple(choose(kind, rows) for kind in template._kinds)
        update = OfComponents(parts, template.num_components)
        tied = [slot for slot in template._slots() if slot.is_free and template._ties(slot)]
        return (
            update if not tied or (update.monotone and all(map(_pools, tied))) else NewtonOnRows()
        )
    return NewtonOnRows() if template._estimator_for(rows) is Estimator.NONE else Update()


def with_prior(update: Update, model: Any, prior: priors.Prior | None) -> Update:
    """The same update if the prior is conjugate, and else Newton's step on the posterior."""
    named = priors.by_name(prior)
    if prior is None:
        return update
    if named is not None and jax.eval_shape(update.pseudo_statistics, model, named) is not None:
        return update
    return NewtonOnRows(prior)


class Pass(NamedTuple):
    log_likelihood: Array
    statistics: Statistics
    image: Any
    """The next model."""
    change: Array
    noise: Array
    """The squared length of a change that rounding alone would make."""


def take_pass(update: Update, model: Any, problem: Problem) -> Pass:
    """Sum over the rows once, and estimate."""
    anchor = anchor_for(update, model)
    return conclude(update, model, anchor, problem, *summarize(update, anchor, problem))


def anchor_for(update: Update, model: Any) -> Any:
    # Newton's step moves the parameters, so what was prepared from them would go stale.
    return model._prepared() if update.monotone else model


def conclude(
    update: Update,
    model: Any,
    anchor: Any,
    problem: Problem,
    log_likelihood: Array,
    statistics: Statistics,
) -> Pass:
    """Estimate from what `summarize` gave. A conjugate prior adds pseudo-observations."""
    template, prior, sums = problem.template, problem.prior, statistics
    if prior is not None and not isinstance(update, NewtonOnRows):
        pseudo = update.pseudo_statistics(model, priors.by_name(prior) or {})
        sums = jax.tree.map(_add_pseudo, pseudo, sums, is_leaf=lambda leaf: leaf is None)
    image = update.estimate(model, template, sums)
    change = update.change(anchor, template, sums, image)
    return Pass(log_likelihood, statistics, image, change, gaussian_pass.noise(anchor, problem))


def summarize(update: Update, anchor: Any, problem: Problem) -> tuple[Array, Statistics]:
    """The log-likelihood and the statistics."""
    rows = problem.rows
    problem.count_pass()
    plain = type(update) is Update
    brief = plain and anchor._row_width(rows) <= _MAX_BRIEF_WIDTH

    def block_sums(block: Rows) -> tuple[Array, Statistics]:
        statistics = update.statistics(anchor, problem.template, block)
        known = anchor._own_log_likelihood(statistics) if plain else None
        return block_log_likelihood(anchor, block) if known is None else known, statistics

    def by_components() -> tuple[Array, Statistics]:
        return rows.total(block_sums, anchor._row_width(rows), brief=brief)

    def by_gaussian(summarize: Any = gaussian_pass.summarize) -> tuple[Array, Statistics]:
        log_likelihood, moments = summarize(anchor, rows)
        return log_likelihood, MixtureStatistics(moments.weight, moments)

    own = isinstance(update, OfComponents) and type(update.parts[0]) is Update
    narrow = own and narrow_pass.applies(anchor, rows)
    centred = functools.partial(by_gaussian, narrow_pass.summarize) if narrow else by_components
    if not own or not gaussian_pass.applies(anchor, rows):
        return centred()
    return lax.cond(gaussian_pass.is_accurate(anchor, problem), by_gaussian, centred)


def _add_pseudo(pseudo: Array | None, statistics: Any) -> Any:
    return statistics if pseudo is None else statistics + jnp.broadcast_to(pseudo, statistics.shape)


def _pools(slot: Slot) -> bool:
    """Whether the shared estimate is a pooling of the separate ones, as for normal variances."""
    base = getattr(slot.domain, "base", None)
    return slot.name == "covariance" or isinstance(base, domains.StandardDeviation)
