"""The Lagrangian's quadratic model at a feasible point, and Newton's step along the constraints.

The model is in whitened coordinates, `change / scale`, where its diagonal is near one. A parameter
that the gradient pushes towards its bound gets the extra curvature gradient / distance (the affine
scaling of Coleman and Li). That makes the step Newton's for `distance * gradient = 0`: it heads
for the bound when the minimum is there, and is exact for a logarithm however close its minimum is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics.feasibility import Iterate, Problem, RowSpace, row_space
from jaxmle._numerics.symmetric_solve import norm, reciprocal

_NUM_PROBES = 32
_MAX_CG_STEPS = 500


class Rounding(NamedTuple):
    """Changes of the objective that are too small to mean anything."""

    of_params: Array
    """What rounding the parameters costs at a minimum. The gradient resolves anything larger."""
    of_value: Array
    """The rounding error of the value."""
    of_terms: Array
    """The same, allowing for large terms that cancel inside the objective."""


class Model(NamedTuple):
    multipliers: Array
    scale: Array
    """A standard error for each parameter, were the others held."""
    free: Array
    """False where the gradient holds a parameter on its bound."""
    gradient: Array
    hessian: Callable[[Array], Array]
    normals: RowSpace
    diagonal: Array
    """Of the Lagrangian's Hessian alone, whitened."""
    rounding: Rounding


def build_model(problem: Problem, iterate: Iterate, old_scale: Array) -> Model:
    (params, _, jacobian), _, gradient = iterate
    slack = params - problem.lower

    def refit(multipliers: Array, scale: Array) -> tuple[Array, RowSpace]:
        """The multipliers that leave the shortest whitened gradient."""
        normals = row_space(jacobian * scale)
        remainder = scale * (gradient + multipliers @ jacobian)
        return multipliers - (normals.basis @ remainder) @ normals.mixing, normals

    first, normals = refit(jnp.zeros_like(iterate.point.residuals), old_scale)
    lagrangian = jax.grad(lambda x: problem.objective(x) + first @ problem.constraints(x))
    _, hessian = jax.linearize(lagrangian, params)
    diagonal = _diagonal(lambda v: old_scale * hessian(old_scale * v), params)
    # Square roots throughout: a curvature next to a bound can overflow float32.
    stiffness = jnp.sqrt(jnp.abs(diagonal)) / old_scale

    def forces(multipliers: Array) -> Array:
        return jnp.maximum(jnp.abs(gradient), jnp.abs(multipliers) @ jnp.abs(jacobian))

    def rescale(_: int, state: tuple) -> tuple:
        """The multipliers decide which bounds push, and the bounds reweight the multipliers."""
        multipliers = state[0]
        barrier = jnp.sqrt(jnp.maximum(gradient + multipliers @ jacobian, 0)) / jnp.sqrt(slack)
        scale = _scale(jnp.hypot(stiffness, barrier), forces(multipliers), problem, params)
        return *refit(multipliers, scale), scale, barrier

    state = (first, normals, old_scale, stiffness)
    multipliers, normals, scale, barrier = lax.fori_loop(0, 4, rescale, state)

    remainder = gradient + multipliers @ jacobian
    free = ~(problem.on_bound(params) & (remainder > 0))
    # Rounding noise in large components would drown small ones and wander along flat directions.
    meaningful = free & ~(jnp.abs(remainder) <= 2 * problem.eps * forces(multipliers))
    return Model(
        multipliers,
        scale,
        free,
        jnp.where(meaningful, scale * remainder, 0),
        lambda v: scale * hessian(scale * v) + (scale * barrier) ** 2 * v,
        normals,
        jnp.sign(diagonal) * (scale * stiffness) ** 2,
        _rounding(problem, iterate, stiffness),
    )


def _diagonal(operator: Callable[[Array], Array], like: Array) -> Array:
    """Exact up to `_NUM_PROBES` parameters. Beyond, those that share a probe take random signs."""
    count = min(like.size, _NUM_PROBES)
    signs = jnp.asarray(np.random.default_rng(0).choice([-1, 1], like.size), like.dtype)

    def add(index: int, diagonal: Array) -> Array:
        probed = jnp.arange(like.size) % count == index
        return jnp.where(probed, signs * operator(jnp.where(probed, signs, 0)), diagonal)

    return lax.fori_loop(0, count, add, jnp.zeros_like(like))


def _scale(stiffness: Array, forces: Array, problem: Problem, params: Array) -> Array:
    """One over the stiffness. Without curvature, slopes stand in, and then the other parameters."""
    size = problem.size(params)
    stiffness = jnp.maximum(stiffness, jnp.sqrt(0.1 * forces) / jnp.sqrt(size))
    overall = jnp.max(stiffness * problem.room(params))
    return jnp.where(stiffness == 0, size / jnp.where(overall > 0, overall, 1), 1 / stiffness)


def _rounding(problem: Problem, iterate: Iterate, stiffness: Array) -> Rounding:
    params, eps = iterate.point.params, problem.eps
    first_order = jnp.abs(iterate.gradient) @ jnp.abs(params)
    spacing = eps * (jnp.abs(params) + eps * problem.room(params))
    of_params = 4 * (jnp.sum((stiffness * spacing) ** 2) + eps**2 * first_order)
    of_value = of_params + 16 * eps * (jnp.abs(iterate.value) + first_order)
    of_terms = of_value + 16 * eps * jnp.sum((stiffness * problem.room(params)) ** 2)
    return Rounding(of_params, of_value, of_terms)


class _Search(NamedTuple):
    step: Array
    product: Array
    residual: Array
    direction: Array
    cut_short: Array
    num_steps: Array


def newton_step(model: Model, gradient: Array, limits: Array) -> tuple[Array, Array, Array]:
    """Minimize the model along the constraints and within ±`limits`, by conjugate gradients.

    Returns the step, its product with the Hessian, and whether it ended on a limit, as it does
    along any direction of negative curvature.
    """
    eps = jnp.finfo(gradient.dtype).eps

    def tangent(vector: Array) -> Array:
        return model.normals.project_out(model.normals.project_out(model.free * vector))

    downhill = tangent(-gradient)
    length = norm(downhill)
    # What a projection leaves of a vector that is normal to the constraints is rounding error.
    length = jnp.where(length <= eps * norm(gradient), 0, length)
    downhill, limits = downhill * reciprocal(length), limits * reciprocal(length)

    def unfinished(state: _Search) -> Array:
        in_budget = state.num_steps < min(3 * gradient.size, _MAX_CG_STEPS)
        return (state.residual @ state.residual > eps) & ~state.cut_short & in_budget

    def advance(state: _Search) -> _Search:
        step, product, residual, direction, _, num_steps = state
        bent = model.hessian(direction)
        curvature, squared = direction @ bent, residual @ residual
        distances = (limits - jnp.sign(direction) * step) / jnp.abs(direction)
        to_limit = jnp.min(jnp.where(direction == 0, jnp.inf, distances))
        cut_short = ~(curvature > 0) | (squared / curvature >= to_limit)
        stride = jnp.where(cut_short, to_limit, squared / curvature)
        residual = tangent(residual - stride * bent)
        return _Search(
            step + stride * direction,
            product + stride * bent,
            residual,
            residual + residual @ residual / squared * direction,
            cut_short,
            num_steps + 1,
        )

    zeros = jnp.zeros_like(gradient)
    start = _Search(zeros, zeros, downhill, downhill, jnp.bool_(False), jnp.int32(0))
    end = lax.while_loop(unfinished, advance, start)
    return length * end.step, length * end.product, end.cut_short
