"""Newton's method and optax optimizers, on the NLL in unconstrained coordinates."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxmle._core.distribution import Estimator
from jaxmle._core.likelihood import block_log_likelihood
from jaxmle._families.laplace import has_kinks
from jaxmle._fitting import em, passes, restarts
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.solvers import Minibatch, Newton
from jaxmle._fitting.updates import Update
from jaxmle._numerics import curvature, descent, optax_rounds
from jaxmle._numerics.status import Status

_MAX_DENSE_SIZE = 512
_MAX_DENSE_NETWORK_SIZE = 100
_NEWTON_STEPS = 300
_OPTAX_STEPS = 20_000
_NETWORK_STEPS = 2000
_LBFGS = optax.lbfgs()


def solve(problem: Problem, start: Any, solver: Any, settings: Settings) -> Outcome:
    """Minimize with `Newton()`, an optax optimizer, or with `None` the better for the model."""
    if solver is None and has_kinks(problem.template):
        # Steps near a kink gain too little for a trust region, which would take them for a stall.
        run = em.run(problem, start, settings.limits(problem, em.DEFAULT_STEPS), accelerate=True)
        status = jnp.where(jnp.isfinite(run.step.value), run.status, Status.FAILED)
        outcome = Outcome(run.point, None, status, run.num_steps)
    else:
        outcome = _descend(problem, start, solver, settings)
    return unless_drifted(problem, outcome)


def unless_drifted(problem: Problem, outcome: Outcome) -> Outcome:
    if problem.prior is None and problem.template._free_spike():
        drifted = outcome.model._has_drifted(problem.sample())
        return outcome._replace(status=jnp.where(drifted, Status.DEGENERATE, outcome.status))
    return outcome


def _descend(problem: Problem, start: Any, solver: Any, settings: Settings) -> Outcome:
    # A likelihood over a pytree may be a network, whose Hessian is seldom worth its cost.
    opaque = start._is_opaque
    dense = problem.chart(start).size <= (_MAX_DENSE_NETWORK_SIZE if opaque else _MAX_DENSE_SIZE)
    if solver is None:
        solver = Newton() if dense else _LBFGS
    method: descent.Method
    if isinstance(solver, Newton):
        method, steps = descent.newton, _NETWORK_STEPS if opaque else _NEWTON_STEPS
    elif opaque and not dense:
        method, steps = optax_rounds.unscaled(getattr(solver, "optimizer", solver)), _NETWORK_STEPS
    else:
        method, steps = (
            optax_rounds.standardized(getattr(solver, "optimizer", solver)),
            _OPTAX_STEPS,
        )
    limits, taken = settings.limits(problem, steps), jnp.int32(0)
    if isinstance(solver, Minibatch):
        taken = settings.limits(problem, _NETWORK_STEPS).max_steps
        start = _descend_on_batches(problem, start, solver, settings.key, taken)
        if not dense:
            # Testing so many parameters would take some hundred passes over all the rows.
            value = problem.log_likelihood(start)
            status = jnp.where(jnp.isfinite(value), Status.MAX_STEPS, Status.FAILED)
            return Outcome(start, value, status, taken)
        method, limits = descent.newton, limits._replace(max_steps=0 * taken)
    loss, newton = cheapest_loss(problem), isinstance(solver, Newton)

    def minimize(
        start: Any, basis: curvature.Basis | None, limits: descent.Limits
    ) -> descent.Solution:
        quadratic: Any = curvature.MatrixFree.at_zero
        if dense:
            quadratic = functools.partial(curvature.Dense.at_zero, basis=basis)
        return descent.minimize(loss, problem.chart, start, method, quadratic, limits)

    if opaque and dense:
        solution = restarts.in_new_bases(problem, start, minimize, limits, newton)
    else:
        basis = problem.basis(start) if dense else None
        descend = functools.partial(minimize, basis=basis, limits=limits)
        own_start = newton and settings.start is None
        solution = restarts.best_of(problem, start, descend) if own_start else descend(start)
    return Outcome(solution.point, None, solution.status, solution.num_steps + taken, probed=True)


def cheapest_loss(problem: Problem) -> Callable[[Any], Array]:
    """The loss from sufficient statistics, summed once, where the family has them."""
    template = problem.template
    if template._estimator_for(problem.rows) is not Estimator.CLOSED:
        return problem.loss
    anchor = problem.start()
    known, statistics = passes.summarize(Update(), anchor._prepared(), problem)
    return lambda model: -problem.objective(model, known + model._log_ratio(anchor, statistics))


def _descend_on_batches(
    problem: Problem, start: Any, solver: Minibatch, key: Array | None, num_steps: Array
) -> Any:
    chart, rows = problem.chart(start), problem.rows
    optimizer = optax.with_extra_args_support(solver.optimizer)
    key = jax.random.key(0) if key is None else key
    total, at_levels = rows.by_weight()
    weights = jnp.full(solver.batch_size, problem.census.weight / solver.batch_size)

    def step(index: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
        levels = jax.random.uniform(jax.random.fold_in(key, index), weights.shape, rows.dtype)
        batch = at_levels(levels * total).replace(weight=weights)

        def loss(point: Array) -> Array:
            model = chart.move(point)
            return -problem.objective(model, block_log_likelihood(model, batch))

        problem.count_pass()
        point, carried = state
        value, gradient = jax.value_and_grad(loss)(point)
        update, carried = optimizer.update(
            gradient, carried, point, value=value, grad=gradient, value_fn=loss
        )
        return point + update.astype(point.dtype), carried

    return chart.move(
        lax.fori_loop(0, num_steps, step, (chart.zero, optimizer.init(chart.zero)))[0]
    )
