"""How statistics become better parameters: the step of EM and of the closed forms.

An `Update` turns a block into additive statistics and their sum into a model. A mixture's update
is its components', with responsibilities as weights; that of independent columns is each column's.
A model that brings no estimator of its own takes one Newton step.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.chart import Chart
from jaxmle._core.distribution import Statistics
from jaxmle._core.likelihood import block_log_likelihood, weighted_sum
from jaxmle._core.rows import Rows
from jaxmle._families.categorical import Categorical
from jaxmle._families.proportions import log_ratio, root_change
from jaxmle._fitting import priors
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import curvature, linalg, trees


class Update:
    """A family's own estimator."""

    monotone = True
    """Whether a step is sure not to lower the objective."""

    def statistics(self, model: Any, template: Any, block: Rows) -> Statistics:
        return model._statistics(block)

    def estimate(self, model: Any, template: Any, statistics: Statistics) -> Any:
        return model._estimate(statistics, template)

    def change(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Array:
        """From `model` to `new`, in standard deviations of one observation's estimate."""
        return jnp.ravel(model._standardized_change(new))

    def pseudo_statistics(self, model: Any, prior: Mapping[str, Any]) -> Statistics | None:
        return model._pseudo_statistics(prior) if len(prior) == 1 else None


class Held(Update):
    """For a component with nothing to estimate."""

    def statistics(self, model: Any, template: Any, block: Rows) -> Statistics:
        return ()

    def estimate(self, model: Any, template: Any, statistics: Statistics) -> Any:
        return model

    def change(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Array:
        return jnp.zeros(0, model._dtype)

    def pseudo_statistics(self, model: Any, prior: Mapping[str, Any]) -> Statistics | None:
        return None


@dataclasses.dataclass
class NewtonOnRows(Held):
    """One Newton step on the weighted log-likelihood; for a mixture, on EM's surrogate for it."""

    prior: priors.Prior | None = None
    monotone = False

    def statistics(self, model: Any, template: Any, block: Rows) -> Statistics:
        chart = Chart(model, template)
        surrogate = _surrogate(model, block)
        return block.weight.sum(), curvature.derivatives(
            lambda z: surrogate(chart.move(z)), chart.zero
        )

    def estimate(self, model: Any, template: Any, statistics: Statistics) -> Any:
        chart = Chart(model, template)
        return chart.move(self._step(chart, statistics)[0])

    def change(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Array:
        return self._step(Chart(model, template), statistics)[1]

    def _step(self, chart: Chart, statistics: Statistics) -> tuple[Array, Array]:
        weight, sums = statistics
        of_prior = curvature.derivatives(
            lambda z: priors.log_prior(self.prior, chart.move(z)), chart.zero
        )
        value, gradient, hessian = (-(a + b) / weight for a, b in zip(sums, of_prior, strict=True))
        max_step = jnp.where(jnp.isinf(chart.max_step), jnp.inf, 1).astype(value.dtype)
        hessian = curvature.tamed(gradient, hessian, max_step)
        local = curvature.Dense.from_derivatives(value, gradient, hessian)
        step = local.step(jnp.ones_like(value), max_step)[0]
        step = jnp.where(jnp.abs(step) <= chart.resolution / 2, 0, step)
        change = step * jnp.sqrt(jnp.abs(linalg.diagonal(hessian)))
        return step, change * jnp.nan_to_num(local.length(step) / jnp.linalg.norm(change), posinf=0)


@dataclasses.dataclass
class OfParts(Update):
    """What the updates of mixtures and of independent columns share."""

    parts: tuple[Update, ...]
    size: int

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        return all(part.monotone for part in self.parts)

    def each(self, function: Any, model: Any, *arguments: Any) -> Any:
        """`function(component, its update, ...)` for each component."""
        parts = iter(self.parts)
        return model._each(lambda c, *a: function(c, next(parts), *a), self.size, *arguments)

    def estimate(self, model: Any, template: Any, statistics: Statistics) -> Any:
        def estimate(component: Any, part: Update, *arguments: Any) -> Any:
            return part.estimate(component, *arguments)

        return template._replace(
            components=self.each(estimate, model, template.components, statistics)
        )

    def changes(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Any:
        def change(component: Any, part: Update, *arguments: Any) -> Array:
            return part.change(component, *arguments)

        return self.each(change, model, template.components, statistics, new.components)

    def pseudo_statistics(self, model: Any, prior: Mapping[str, Any]) -> Statistics | None:
        return self.parts[0].pseudo_statistics(model.components, prior) if model._stacked else None


class OfColumns(OfParts):
    def statistics(self, model: Any, template: Any, block: Rows) -> Statistics:
        def statistics(component: Any, part: Update, given: Any, x: Array) -> Statistics:
            column = model._column(block, x)
            return _if_any(column, part.statistics(component, given, column))

        return self.each(statistics, model, template.components, block.x.T)

    def change(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Array:
        changes = jax.tree.leaves(self.changes(model, template, statistics, new))
        return jnp.concatenate([change.ravel() for change in changes])


class MixtureStatistics(NamedTuple):
    counts: Any
    components: Statistics


class OfComponents(OfParts):
    def statistics(self, model: Any, template: Any, block: Rows) -> Statistics:
        def statistics(component: Any, part: Update, given: Any, weight: Array) -> Statistics:
            share = model._share(component, block, weight)
            sums = part.statistics(component, given, share)
            return sums if model._accepts_alike(block) else _if_any(share, sums)

        weights = model._posterior(block)[1] * block.weight
        return MixtureStatistics(
            weights.sum(-1), self.each(statistics, model, template.components, weights)
        )

    def estimate(self, model: Any, template: Any, statistics: Statistics) -> Any:
        counts = jnp.maximum(statistics.counts, 0)
        new = super().estimate(model, template, statistics.components)
        new = new._replace(components=model._each(_unless_empty, self.size, new.components, counts))
        divisors = getattr(statistics.components, "divisor", counts)
        return new._fill(weights=counts / counts.sum())._tied(template, divisors, model)

    def change(self, model: Any, template: Any, statistics: Statistics, new: Any) -> Array:
        changes, roots = (
            self.changes(model, template, statistics.components, new),
            jnp.sqrt(model.weights),
        )
        if model._stacked:
            weighted = [jnp.where(roots[:, None] > 0, changes * roots[:, None], 0).ravel()]
        else:
            weighted = [
                jnp.where(r > 0, change * r, 0) for change, r in zip(changes, roots, strict=True)
            ]
        return jnp.concatenate([root_change(model.weights, new.weights), *weighted])

    def pseudo_statistics(self, model: Any, prior: Mapping[str, Any]) -> Statistics | None:
        rest, counts, components = dict(prior), None, None
        if "weights" in rest:
            choice = Categorical(num_categories=self.size)
            if (counts := choice._pseudo_statistics({"probs": rest.pop("weights")})) is None:
                return None
        if rest and (components := super().pseudo_statistics(model, rest)) is None:
            return None
        return MixtureStatistics(counts, components)


def _surrogate(anchor: Any, block: Rows) -> Any:
    """A function of a model that touches its log-likelihood at `anchor`, and lies below it."""
    if not isinstance(anchor, Mixture):
        return lambda model: block_log_likelihood(model, block)
    weights = anchor._posterior(block)[1] * block.weight

    def expected(model: Mixture) -> Array:
        of_weights = jnp.sum(log_ratio(weights.sum(-1), model.weights, anchor.weights))
        return of_weights + weighted_sum(weights, model._component_log_probs(block))

    return expected


def _unless_empty(old: Any, new: Any, count: Array) -> Any:
    """A component without rows stays where it is."""
    return trees.where(count > 0, new, old)


def _if_any(rows: Rows, statistics: Statistics) -> Statistics:
    """Zero for a block in which no row is valid, and so none could stand in for the others."""
    empty = ~jnp.any(rows.weight > 0)
    return jax.tree.map(lambda total: jnp.where(empty, 0, total), statistics)
