"""Which of a mixture's components the data can do without.

Each in turn is taken out, the cheapest first, and EM lets the others take up its rows. It stays out
if the likelihood falls by less than a needless component gains by chance.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._analysis import labelling
from jaxmle._core.chart import Chart
from jaxmle._core.likelihood import weighted_sum
from jaxmle._core.rows import Rows
from jaxmle._fitting import em
from jaxmle._fitting.problem import Problem
from jaxmle._models import collapse
from jaxmle._models.mixture import Mixture, posterior
from jaxmle._numerics import linalg, trees
from jaxmle._numerics.descent import Limits
from jaxmle._numerics.fixed_point import Climb

_NORMAL_QUANTILE = 3.09
"""Of 0.999."""
_TOLERANCE = 0.01
_MAX_STEPS = 300
_FEW_ROWS = 0.1
"""An empty component has less than this share of the rows of the one that takes them over."""


class Pruned(NamedTuple):
    refitted: Mixture
    """With zero weight on the components that were taken out."""
    host: Array
    """For each of the original components, the one that stands for it."""
    empty: Array


def prune(problem: Problem, mixture: Mixture, merged: Mixture) -> Pruned:
    """Take out what `problem.rows` do not need of `merged`, which is `mixture` without twins."""
    sample, prices = problem.sample(), _prices(mixture, problem.census.observations)
    refitted = _take_out(problem, merged, _removal_order(merged, sample), prices)

    # While refitting, components may trade places, so they are traced by the rows they hold.
    before, after = (model._prepared()._posterior(sample)[1] for model in (merged, refitted))
    origin = labelling.assignment(-linalg.matmul(before * sample.weight, after.T))
    alive, places = refitted.weights > 0, jnp.arange(mixture.num_components)
    kept = alive[jnp.argsort(origin)]

    held = mixture._prepared()._posterior(sample)[1] * sample.weight
    log_probs = refitted._prepared()._component_log_probs(sample).clip(-1e6)
    heir = jnp.argmax(jnp.where(alive, linalg.matmul(held, log_probs.T), -jnp.inf), 1)
    shares = held.sum(1) / held.sum()
    few = (shares * problem.census.observations < prices) & (
        shares < _FEW_ROWS * refitted.weights[heir]
    )
    return Pruned(refitted, jnp.where(kept, places, origin[heir]), few & ~kept)


def _take_out(problem: Problem, mixture: Mixture, candidates: Array, prices: Array) -> Mixture:
    count, sample = problem.census.observations, problem.sample()

    def attempt(state: tuple[Mixture, Array], index: Array) -> tuple[tuple[Mixture, Array], None]:
        model, value = state
        weights = _without(model.weights, index)
        wanted = (index < 0) | ((model.weights[index] > 0) & jnp.isfinite(weights).all())
        bar = jnp.where(index < 0, value, value - prices[index] / count)

        def is_hopeless(run: Climb, remaining: Array) -> Array:
            return (run.num_steps >= 10) & (run.step.value + 100 * remaining < bar)

        limits = Limits(jnp.full_like(count, _TOLERANCE), jnp.int32(_MAX_STEPS) * wanted, count)
        run = em.run(problem, model._replace(weights=weights), limits, True, is_hopeless)
        accept = wanted & (run.step.value >= bar) & ~_has_collapsed(run.point, sample)
        return trees.where(accept, (run.point, run.step.value), state), None

    # The first attempt takes nothing out: it sets the likelihood to measure the others from.
    first = mixture, -problem.loss(mixture)
    return lax.scan(attempt, first, jnp.concatenate([jnp.array([-1]), candidates]))[0][0]


def _has_collapsed(mixture: Mixture, sample: Rows) -> Array:
    collapsed = mixture._stack(lambda c: collapse.is_collapsed(c, sample), mixture.num_components)
    return jnp.any(collapsed & (mixture.weights > 0))


def _without(weights: Array, index: Array) -> Array:
    weights = jnp.where(jnp.arange(len(weights)) == index, 0, weights)
    return weights / weights.sum()


def _removal_order(mixture: Mixture, sample: Rows) -> Array:
    log_probs = mixture._prepared()._component_log_probs(sample)

    def loss(index: Array) -> Array:
        rest = posterior(_without(mixture.weights, index), log_probs)[0]
        return -weighted_sum(sample.weight, rest)

    return jnp.argsort(lax.map(loss, jnp.arange(mixture.num_components)))


def _prices(mixture: Mixture, count: Array) -> Array:
    """The log-likelihood that each component must bring to count as needed.

    It is the lesser of BIC's price for its p parameters and a test at the 0.1% level against χ²
    on 2p degrees of freedom, which allows for the search over where to put a needless component.
    """
    if mixture._stacked:
        fewer = trees.take(mixture, slice(max(mixture.num_components - 1, 1)))
        sizes = [max(Chart(mixture, None).size - Chart(fewer, None).size, 1)]
    else:
        sizes = [Chart(kind, None).size + 1 for kind in mixture._kinds]
    size = np.broadcast_to(sizes, mixture.num_components)
    # Wilson and Hilferty's cube-root approximation to the quantile.
    test = size * (1 - 1 / (9 * size) + _NORMAL_QUANTILE / np.sqrt(9 * size)) ** 3
    return jnp.minimum(test, size / 2 * jnp.log(count)).astype(count.dtype)
