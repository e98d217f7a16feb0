"""Newton's method on many rows, in stages that do most of the work on a sample.

The first stage fits the sample. The second takes gradients from all the rows and Hessians from the
sample, which leads to the same maximum at a fraction of the cost. If it does not arrive promptly,
the sample has misled it, and the third stage is the plain method.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.likelihood import block_log_likelihood
from jaxmle._core.rows import Rows
from jaxmle._fitting import priors
from jaxmle._fitting.problem import Problem
from jaxmle._numerics import curvature, descent, trees
from jaxmle._numerics.descent import Limits, Solution
from jaxmle._numerics.status import Status

MIN_ROWS = 2**17
_SAMPLE_SIZE = 2**15
_SAMPLE_TOL, _SAMPLE_STEPS = 0.1, 20
_ON_SAMPLE, _MIXED, _PLAIN, _DONE = range(4)


class _State(NamedTuple):
    stage: Array
    last: Solution


def descend(
    problem: Problem, start: Any, basis: curvature.Basis | None, limits: Limits
) -> Solution:
    """One loop serves all the stages, so that it is compiled once."""
    size = min(_SAMPLE_SIZE, len(problem.rows) // 16)
    sampled = problem.replace(rows=problem.rows.sample(size))
    rough = Limits(_SAMPLE_TOL, jnp.minimum(limits.max_steps, _SAMPLE_STEPS), size)  # type: ignore[arg-type]
    prompt = limits._replace(max_steps=jnp.minimum(limits.max_steps, descent.SAFE_STEPS))

    @jax.jit
    def run(stage: Array, point: Any) -> Solution:
        own = trees.where(stage == _ON_SAMPLE, rough, trees.where(stage == _MIXED, prompt, limits))

        def quadratic(chart: Any) -> curvature.Dense:
            return _quadratic(problem, sampled, stage, chart, basis)

        safe = jnp.where(stage == _PLAIN, -1, _SAMPLE_STEPS)
        return descent.minimize(
            problem.loss, problem.chart, point, descent.newton, quadratic, own, safe
        )

    def advance(state: _State) -> _State:
        stage, last = state
        new = run(stage, last.point)
        regular = (new.status == Status.CONVERGED) & ~new.model.singular
        value = lax.cond(
            regular & (stage == _MIXED), problem.loss, lambda _: new.model.value, new.point
        )
        regular &= jnp.isfinite(value)
        new = new._replace(
            point=trees.where(regular | (stage == _PLAIN), new.point, start),
            model=new.model._replace(value=value),
        )
        onward = jnp.where(stage == _ON_SAMPLE, _MIXED, _DONE)
        return _State(jnp.where(regular | (stage == _PLAIN), onward, _PLAIN).astype(jnp.int32), new)

    stage = jnp.int32(_ON_SAMPLE)
    blank = trees.zeros_like(jax.eval_shape(run, stage, start))
    first = _State(stage, blank._replace(point=start))
    return lax.while_loop(lambda state: state.stage != _DONE, advance, first).last


def _quadratic(
    problem: Problem, sampled: Problem, stage: Array, chart: Any, basis: curvature.Basis | None
) -> curvature.Dense:
    def second_order(loss: curvature.Loss) -> tuple[Array, Array, Array]:
        return curvature.derivatives(loss, chart.zero, basis)

    def first_order(loss: curvature.Loss) -> Array:
        return jax.grad(curvature.along(loss, basis))(chart.zero)

    value, slopes, hessian = lax.cond(
        stage == _PLAIN,
        lambda: _of_loss(second_order, problem, chart),
        lambda: _of_loss(second_order, sampled, chart),
    )
    # Values can cost more than gradients, and steps this short need no check.
    value, slopes = lax.cond(
        stage == _MIXED,
        lambda: (0 * value, _of_loss(first_order, problem, chart)),
        lambda: (value, slopes),
    )
    return curvature.Dense.damped(value, slopes, hessian, chart.max_step, basis)


def _of_loss(derive: Callable[[curvature.Loss], Any], problem: Problem, chart: Any) -> Any:
    """Derivatives of the loss, taken block by block, so that nothing else is summed."""

    def of_block(block: Rows) -> Any:
        return derive(lambda step: block_log_likelihood(chart.move(step)._prepared(), block))

    problem.count_pass()
    of_rows = problem.rows.total(of_block, chart.model._row_width(problem.rows))
    of_prior = derive(lambda step: priors.log_prior(problem.prior, chart.move(step)))
    return jax.tree.map(lambda a, b: -(a + b) / problem.census.weight, of_rows, of_prior)
