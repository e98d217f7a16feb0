"""Newton's method on many rows, in stages that do most of the work on a sample.

The first stage fits the sample. The second keeps the sample's Hessian and takes gradients from all
the rows, which leads to the same maximum at a fraction of the cost. If it does not arrive promptly,
the sample has misled it, and the third stage is the plain method.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.likelihood import block_log_likelihood
from jaxmle._core.rows import Rows
from jaxmle._fitting import priors, quadratics
from jaxmle._fitting.problem import Problem
from jaxmle._numerics import descent, linalg, trees
from jaxmle._numerics.curvature import Basis, Dense
from jaxmle._numerics.descent import Limits, Solution
from jaxmle._numerics.status import Status

MIN_ROWS = 2**17
_SAMPLE_SIZE = 2**15
_SAMPLE_TOL, _SAMPLE_STEPS = 0.1, 20
_ON_SAMPLE, _PLAIN, _DONE = range(3)
_SLOWEST_RATE = 0.5
"""The second stage ends when a step is longer than this part of the one before."""


class _Correction(NamedTuple):
    position: Array
    """Along the axes of the sample's Hessian."""
    decrement: Array
    rate: Array
    num_steps: Array


def descend(problem: Problem, start: Any, basis: Basis | None, limits: Limits) -> Solution:
    """One loop serves the first and the last stage, so that it is compiled once."""
    size = min(_SAMPLE_SIZE, len(problem.rows) // 16)
    sampled = problem.replace(rows=problem.rows.sample(size))
    rough = Limits(_SAMPLE_TOL, jnp.minimum(limits.max_steps, _SAMPLE_STEPS), size)  # type: ignore[arg-type]

    @jax.jit
    def run(on_sample: Array) -> Solution:
        def quadratic(chart: Any) -> Dense:
            sums = lax.cond(
                on_sample,
                lambda: quadratics.of_rows(sampled, chart, basis),
                lambda: quadratics.of_rows(problem, chart, basis),
            )
            return quadratics.of_loss(problem, chart, basis, sums)

        own, safe = trees.where(on_sample, (rough, _SAMPLE_STEPS), (limits, -1))
        return descent.minimize(
            problem.loss, problem.chart, start, descent.newton, quadratic, own, safe
        )

    def advance(state: tuple[Array, Solution]) -> tuple[Array, Solution]:
        on_sample = state[0] == _ON_SAMPLE
        new = run(on_sample)
        regular = on_sample & (new.status == Status.CONVERGED) & ~new.model.singular
        arrived, new = lax.cond(
            regular, lambda: _correct(problem, new, limits), lambda: (~on_sample, new)
        )
        return jnp.where(arrived, _DONE, _PLAIN).astype(jnp.int32), new

    first = jnp.int32(_ON_SAMPLE), trees.zeros_like(jax.eval_shape(run, True))
    return lax.while_loop(lambda state: state[0] != _DONE, advance, first)[1]


def _correct(problem: Problem, rough: Solution, limits: Limits) -> tuple[Array, Solution]:
    """Whether steps with the Hessian of `rough` reach the maximum, and where they end."""
    chart, model = problem.chart(rough.point), cast(Dense, rough.model)
    floor = model.rounding_floor(chart.resolution)
    tolerance = limits.tol * lax.rsqrt(limits.observations)

    def at(position: Array) -> Any:
        return chart.move(linalg.matmul(model.axes, position))

    def improve(last: _Correction) -> _Correction:
        slopes = _gradient(problem, at, last.position)
        decrement = jnp.linalg.norm(slopes * lax.rsqrt(jnp.abs(model.curvatures)))
        position = last.position - slopes / jnp.abs(model.curvatures)
        return _Correction(position, decrement, decrement / last.decrement, last.num_steps + 1)

    def has_arrived(last: _Correction) -> Array:
        # Each step is shorter than the one before by about the same rate.
        foreseen = (last.num_steps > 1) & (2 * last.rate * last.decrement <= tolerance)
        return foreseen | (last.decrement <= jnp.maximum(tolerance, floor))

    def unfinished(last: _Correction) -> Array:
        budget = jnp.minimum(limits.max_steps, descent.SAFE_STEPS)
        return ~has_arrived(last) & (last.rate < _SLOWEST_RATE) & (last.num_steps < budget)

    zero = jnp.zeros_like(floor)
    first = _Correction(chart.zero, zero + jnp.inf, zero, jnp.int32(0))
    last = lax.while_loop(unfinished, improve, first)
    point = at(last.position)
    model = model._replace(value=_loss(problem, point))
    arrived = has_arrived(last) & jnp.isfinite(model.value)
    return arrived, Solution(point, rough.status, last.num_steps, model)


def _loss(problem: Problem, model: Any) -> Array:
    of_block = functools.partial(block_log_likelihood, model._prepared())
    return -problem.objective(model, _total(problem, of_block))


def _gradient(problem: Problem, at: Any, position: Array) -> Array:
    """Of the loss, without its value, which can cost more."""

    def of_block(block: Rows) -> Array:
        pull_back = jax.vjp(lambda z: at(z)._prepared()._log_probs_for_gradient(block), position)[1]
        return pull_back(block.weight)[0]

    of_prior = jax.grad(lambda z: priors.log_prior(problem.prior, at(z)))(position)
    return -(_total(problem, of_block) + of_prior) / problem.census.weight


def _total(problem: Problem, term: Callable[[Rows], Array]) -> Array:
    problem.count_pass()
    return problem.rows.total(term, problem.template._row_width(problem.rows), brief=True)
