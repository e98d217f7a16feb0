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
from jaxmle._fitting import em, passes, restarts, stages
from jaxmle._fitting.problem import Outcome, Problem, Settings
from jaxmle._fitting.solvers import Minibatch, Newton
from jaxmle._fitting.updates import Update
from jaxmle._numerics import descent, optax_rounds
from jaxmle._numerics.curvature import Basis, Dense, MatrixFree
from jaxmle._numerics.status import Status

_MAX_DENSE_SIZE = 512
_MAX_DENSE_NETWORK_SIZE = 100
_NEWTON_STEPS = 300
_OPTAX_STEPS = 20_000
_NETWORK_STEPS = 2000
_LBFGS = optax.lbfgs()


def solve(problem: Problem, start: Any, solver: Any, settings: Settings) -> Outcome:
    """Minimize with `Newton()`, an optax optimizer, or with `None` the better for the model."""
    if solver is None and problem.template._has_kinks():
        # Steps near a kink gain too little for a trust region, which would take them for a stall.
        outcome = em.solve(problem, start, settings, accelerate=True)
    elif isinstance(solver, Minibatch):
        outcome = _solve_on_batches(problem, start, solver, settings)
    else:
        outcome = _outcome(problem, _descend(problem, start, solver, settings))
    return unless_drifted(problem, outcome)


def unless_drifted(problem: Problem, outcome: Outcome) -> Outcome:
    if problem.prior is None and problem.template._free_spike():
        drifted = outcome.model._has_drifted(problem.sample())
        return outcome._replace(status=jnp.where(drifted, Status.DEGENERATE, outcome.status))
    return outcome


def _descend(problem: Problem, start: Any, solver: Any, settings: Settings) -> descent.Solution:
    opaque, dense = start._is_opaque, _is_dense(problem, start)
    newton = isinstance(solver, Newton) or (solver is None and dense)
    method: descent.Method
    if newton:
        method, steps = descent.newton, _NETWORK_STEPS if opaque else _NEWTON_STEPS
    elif opaque and not dense:
        method, steps = optax_rounds.unscaled(solver or _LBFGS), _NETWORK_STEPS
    else:
        method, steps = optax_rounds.standardized(solver or _LBFGS), _OPTAX_STEPS
    limits, loss = settings.limits(problem, steps), cheapest_loss(problem)
    moderate = newton and settings.start is None and settings.tol is None

    def minimize(start: Any, basis: Basis | None, limits: descent.Limits) -> descent.Solution:
        def quadratic(chart: Any) -> descent.Quadratic:
            at_zero = functools.partial(Dense.at_zero, basis=basis) if dense else MatrixFree.at_zero
            return at_zero(lambda step: loss(chart.move(step)), chart.max_step)

        safe = descent.SAFE_STEPS if moderate and problem.rows.covariates is None else -1
        return descent.minimize(loss, problem.chart, start, method, quadratic, limits, safe)

    if opaque and dense:
        return restarts.in_new_bases(problem, start, minimize, limits, newton)
    basis = problem.basis(start) if dense else None
    if not newton or settings.start is not None:
        return minimize(start, basis, limits)
    staged = solver is None and not _has_statistics(problem) and len(problem.rows) > stages.MIN_ROWS
    descend = functools.partial(stages.descend, problem) if staged else minimize
    return restarts.best_of(
        problem, start, lambda start, limits: descend(start, basis, limits), limits
    )


def _is_dense(problem: Problem, model: Any) -> bool:
    # A likelihood over a pytree may be a network, whose Hessian is seldom worth its cost.
    most = _MAX_DENSE_NETWORK_SIZE if model._is_opaque else _MAX_DENSE_SIZE
    return problem.chart(model).size <= most


def _outcome(problem: Problem, solution: descent.Solution) -> Outcome:
    known = -solution.model.value * problem.census.weight if problem.prior is None else None
    return Outcome(solution.point, known, solution.status, solution.num_steps, probed=True)


def _has_statistics(problem: Problem) -> bool:
    return problem.template._estimator_for(problem.rows) is Estimator.CLOSED


def cheapest_loss(problem: Problem) -> Callable[[Any], Array]:
    """The loss from sufficient statistics, summed once, where the family has them."""
    if not _has_statistics(problem):
        return problem.loss
    anchor = problem.start()
    known, statistics = passes.summarize(Update(), anchor._prepared(), problem)
    return lambda model: -problem.objective(model, known + model._log_ratio(anchor, statistics))


def _solve_on_batches(
    problem: Problem, start: Any, solver: Minibatch, settings: Settings
) -> Outcome:
    taken = settings.limits(problem, _NETWORK_STEPS).max_steps
    model = _descend_on_batches(problem, start, solver, settings.key, taken)
    if _is_dense(problem, model):
        verdict = _descend(problem, model, Newton(), settings._replace(start=model, max_steps=0))
        return _outcome(problem, verdict._replace(num_steps=taken))
    # Testing so many parameters would take some hundred passes over all the rows.
    value = problem.log_likelihood(model)
    status = jnp.where(jnp.isfinite(value), Status.MAX_STEPS, Status.FAILED)
    return Outcome(model, value, status, taken)


def _descend_on_batches(
    problem: Problem, start: Any, solver: Minibatch, key: Array | None, num_steps: Array
) -> Any:
    chart, rows = problem.chart(start), problem.rows
    optimizer = optax.with_extra_args_support(solver.optimizer)
    key = jax.random.key(0) if key is None else key
    total, at_levels = rows.by_weight(solver.batch_size)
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
