"""Derivatives of a fit with respect to its problem, by the implicit function theorem.

They are attached after the solve and traced only on demand, so the solver's steps are never
differentiated, and a fit that nobody differentiates pays nothing.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxmle._core.validation import take_census
from jaxmle._fitting.constrained import Coordinates
from jaxmle._fitting.problem import Problem
from jaxmle._models.likelihood import Likelihood
from jaxmle._numerics import linalg, trees
from jaxmle._numerics.implicit import implicit_root


class Estimates(NamedTuple):
    """The parts of a fit that have derivatives."""

    model: Any
    log_likelihood: Array
    num_observations: Array
    multipliers: Array | None


def attach(estimates: Estimates, problem: Problem, converged: Array) -> Estimates:
    """The same estimates, as a function of everything in the problem."""
    model = estimates.model
    if isinstance(model, Likelihood):
        function = _without_closure(problem.template.function, model.params, problem.rows.take(0).x)
        problem = problem.replace(template=problem.template._replace(function=function))
        estimates = estimates._replace(model=model._replace(function=function))
    problem = problem.replace(
        prior=_without_closure(problem.prior, estimates.model),
        constraints=_without_closure(problem.constraints, estimates.model),
    )
    estimates = _attach(estimates, problem, converged)
    if isinstance(model, Likelihood):
        return estimates._replace(model=model._replace(params=estimates.model.params))
    return estimates


def _without_closure(function: Any, *example: Any) -> Any:
    """Make leaves of the traced values that a function closes over, which would else be missed."""
    if not isinstance(function, Partial):
        return function
    converted, values = jax.closure_convert(lambda f, *a: f(*a), function, *example)
    if not values:
        return function
    return Partial(lambda f, values, *a: converted(f, *a, *values), function, values)


@jax.custom_jvp
def _attach(estimates: Estimates, problem: Problem, converged: Array) -> Estimates:
    return estimates


@functools.partial(_attach.defjvp, symbolic_zeros=True)
def _attach_jvp(primals: Any, tangents: Any) -> tuple[Estimates, Estimates]:
    known, problem, converged = primals

    def hold_unless_converged(leaf: Array) -> Array:
        # A select, unlike a product with zero, keeps a failed fit's NaN from its inputs.
        return jnp.where(converged, leaf, lax.stop_gradient(leaf)) if trees.is_float(leaf) else leaf

    def solution(problem: Problem) -> Estimates:
        problem = jax.tree.map(hold_unless_converged, problem)
        with jax.default_matmul_precision("highest"):
            estimates = _as_function_of(problem, lax.stop_gradient(known), converged)
        return jax.tree.map(hold_unless_converged, estimates)

    function, values, changes = trees.perturbed(solution, problem, tangents[1])
    return _attach(*primals), jax.jvp(function, (values,), (changes,))[1]


def _as_function_of(problem: Problem, known: Estimates, converged: Array) -> Estimates:
    problem = problem.replace(rows=problem.rows.replace(differentiable=True))
    problem = problem.replace(census=take_census(problem.template, problem.rows))
    model = problem.template._with_free_from(known.model)
    if known.multipliers is None:
        model, multipliers = _unconstrained(problem, model, converged), None
    else:
        model, multipliers = _constrained(problem, model, known.multipliers, converged)
    return Estimates(model, problem.log_likelihood(model), problem.census.weight, multipliers)


def _unconstrained(problem: Problem, model: Any, converged: Array) -> Any:
    """A folded coordinate on its edge is stationary whatever the data, so it needs no care."""
    basis = lax.stop_gradient(problem).basis(lax.stop_gradient(model))
    arguments = problem, model, None if basis is None else basis.columns
    root = implicit_root(_score, problem.chart(model).zero, arguments, ~converged)
    return _moved(root, *arguments)


def _moved(step: Array, problem: Problem, model: Any, columns: Array | None) -> Any:
    return problem.chart(model).move(step if columns is None else linalg.matmul(columns, step))


def _score(step: Array, arguments: tuple[Problem, Any, Array | None]) -> Array:
    return jax.grad(lambda step: arguments[0].loss(_moved(step, *arguments)))(step)


def _constrained(
    problem: Problem, model: Any, multipliers: Array, converged: Array
) -> tuple[Any, Array]:
    coordinates = Coordinates(problem, model)
    pinned = coordinates.bounded & (coordinates.start == 0)
    frozen = jnp.concatenate([pinned, jnp.zeros(len(multipliers), bool)]) | ~converged
    root = jnp.concatenate([coordinates.start, multipliers])
    root = implicit_root(_kkt, root, (problem, model), frozen)
    return coordinates.model(root[: len(pinned)]), root[len(pinned) :]


def _kkt(unknowns: Array, arguments: tuple[Problem, Any]) -> Array:
    problem, coordinates = arguments[0], Coordinates(*arguments)

    def lagrangian(unknowns: Array) -> Array:
        vector, multipliers = jnp.split(unknowns, [coordinates.start.size])
        nll = problem.census.weight * problem.loss(coordinates.model(vector))
        return nll + multipliers @ coordinates.residuals(vector)

    return jax.grad(lagrangian)(unknowns)
