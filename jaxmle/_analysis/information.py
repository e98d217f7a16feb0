"""The curvature of the likelihood at a fit, as steps of one standard error.

A covariance is kept as a root, `steps @ steps.T`, so nothing is squared that need not be, and data
in any units stay within float32. The Hessian is taken along directions that whiten the rows'
gradients, where it is close to the identity however correlated the parameters are.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmle._analysis.entries import Entries, base_domain
from jaxmle._analysis.recall import STATIONARY, Recalled, Refusal, first_of
from jaxmle._core import domains
from jaxmle._core.chart import Chart
from jaxmle._core.rows import Rows
from jaxmle._fitting.problem import Problem
from jaxmle._numerics import limits, linalg
from jaxmle._numerics.curvature import Basis, Dense, Loss

KINDS = ("observed", "sandwich")

_MAX_LANES = 64
_FLAT = 100
"""In units of the dtype's epsilon, on a Hessian with a unit diagonal."""
_PROBE = 0.01
"""In standard errors."""
_MAX_BEND = 30
"""The factor by which the curvature may change over a probe."""
_MAX_SHARE_ERROR = 3
"""A number from 0 to 1 with a larger standard error is not determined at all."""


class Information(NamedTuple):
    problem: Problem
    entries: Entries
    steps: Array
    """Columns in the chart's coordinates."""
    deviations: Array
    """A row for each entry: the root of their covariance. NaN on an edge, and if refused."""
    refusal: Array

    @property
    def errors(self) -> Array:
        return _row_norms(self.deviations)


class _Surface(NamedTuple):
    """The loss on the surface where the constraints hold, to second order."""

    loss: Loss
    basis: Basis
    across: Array
    """The columns of the basis that leave the surface."""
    gap: Array
    """How far the estimate is from it."""


def measure(recalled: Recalled, kind: str) -> Information:
    problem, model, refusal = recalled.open()
    chart = problem.chart(model)
    remedy = "Use jaxmle.bootstrap, which forms no matrix."
    limits.require(chart.size, limits.MATRIX_SIDE, "The information of {} parameters", remedy)
    entries, none = Entries(chart), jnp.zeros(chart.size, bool)

    def loss(step: Array) -> Array:
        moved = chart.move(step)
        return problem.loss(moved) + _edge_stiffness(chart, moved)

    basis = problem.score_basis(model) or Basis.identity(chart.size, model._dtype)
    surface = _Surface(loss, basis, none, jnp.zeros((), model._dtype))
    if problem.constraints is not None:
        surface = _constrain(surface, problem, chart, chart.size - recalled.fit.num_params)
    axes, faults = _axes(surface, chart, problem.census.observations)
    steps = axes * lax.rsqrt(problem.census.weight)
    if kind == "sandwich":
        steps = linalg.matmul(steps, _score_root(problem, chart, axes))
    # The weights of two all but equal components bend the likelihood, but next to nothing.
    spans = _row_norms(entries.changes(axes)) * lax.rsqrt(problem.census.observations)
    faults[Refusal.SINGULAR] |= jnp.any(entries.link.below_one & (spans > _MAX_SHARE_ERROR))
    refusal = first_of(refusal, {Refusal.KINKED: problem.template._has_kinks()} | faults)

    deviations = entries.changes(steps)
    if problem.constraints is not None:
        # An entry that the constraints fix is left with rounding.
        free = _row_norms(entries.changes(basis.columns)) * lax.rsqrt(problem.census.weight)
        fixed = _row_norms(deviations) <= _FLAT * jnp.finfo(free.dtype).eps * free
        deviations = jnp.where(fixed[:, None], 0, deviations)
    unknown = entries.on_edge[:, None] | (refusal != Refusal.NONE)
    return Information(problem, entries, steps, jnp.where(unknown, jnp.nan, deviations), refusal)


def _axes(surface: _Surface, chart: Chart, count: Array) -> tuple[Array, dict[Refusal, Array]]:
    """Steps along which the mean loss has unit curvature, and what is wrong with them."""
    columns = jnp.where(surface.across, 0, surface.basis.columns)
    identity, eps = jnp.eye(chart.size, dtype=count.dtype), jnp.finfo(count.dtype).eps

    def loss(point: Array) -> Array:
        return surface.loss(linalg.matmul(columns, point)) + jnp.sum(surface.across * point**2) / 2

    (value, gradient), derivative = jax.linearize(jax.value_and_grad(loss), chart.zero)
    hessian = _by_column(lambda column: derivative(column)[1], identity)
    plain = Basis(identity, identity, surface.basis.unseen)
    local = Dense.from_derivatives(value, gradient, (hessian + hessian.T) / 2, plain)
    local = local._replace(inverse_axes=linalg.matmul(local.inverse_axes, surface.basis.inverse))
    curved = local.curvatures > _FLAT * eps * local.curvatures.max().clip(1)
    local = local._replace(curvatures=jnp.where(curved, local.curvatures, 1))
    axes, slopes = (part * lax.rsqrt(local.curvatures) for part in (local.axes, local.slopes))
    floor = local.rounding_floor(chart.resolution)

    # Beside a ridge of maxima, what little gradient is left passes for curvature. Then a small
    # part of the standard error that it implies leads far from where the quadratic holds.
    reach = jnp.maximum(_PROBE * lax.rsqrt(count), 8 * floor)
    further = _by_column(lambda axis: jax.jvp(loss, (reach * axis,), (axis,))[1], axes)
    bend = (further - slopes) / reach
    regular = jnp.all(curved & (bend > 1 / _MAX_BEND) & (bend < _MAX_BEND))
    distance = jnp.linalg.norm(jnp.where(curved, slopes, 0)) + surface.gap
    far = distance > STATIONARY * jnp.sqrt(chart.size / count) + 4 * floor
    return linalg.matmul(columns, axes), {Refusal.NOT_STATIONARY: far, Refusal.SINGULAR: ~regular}


def _constrain(free: _Surface, problem: Problem, chart: Chart, rank: Array) -> _Surface:
    """The Lagrangian, in a basis whose first `rank` columns cross the constraints."""
    constraints: Any = problem.constraints

    def residuals(step: Array) -> Array:
        return ravel_pytree(constraints(chart.move(step)))[0].astype(step.dtype)

    jacobian = linalg.matmul(jax.jacrev(residuals)(chart.zero), free.basis.columns)
    units = _row_norms(jacobian)
    units = jnp.where(units > 0, units, 1)
    jacobian /= units[:, None]
    values, vectors = linalg.right_singular(jnp.pad(jacobian, [(0, chart.size), (0, 0)]))
    across = (jnp.arange(chart.size) < rank) & (values > _FLAT * jnp.finfo(values.dtype).eps)
    scaled = vectors.T * jnp.where(across, 1 / values**2, 0)
    inverse = linalg.matmul(scaled, linalg.matmul(vectors, jacobian.T)) / units
    gradient = linalg.matmul(jax.grad(free.loss)(chart.zero), free.basis.columns)
    multipliers = -linalg.matmul(gradient, inverse)
    columns = linalg.matmul(free.basis.columns, vectors.T)
    return _Surface(
        lambda step: free.loss(step) + jnp.sum(multipliers * residuals(step)),
        Basis(columns, linalg.matmul(vectors, free.basis.inverse), free.across),
        across,
        jnp.linalg.norm(linalg.matmul(inverse, residuals(chart.zero))),
    )


def _score_root(problem: Problem, chart: Chart, axes: Array) -> Array:
    """A root of the covariance of the rows' gradients along `axes`."""

    def moments(block: Rows) -> tuple[Array, Array]:
        _, derivative = jax.linearize(lambda step: chart.move(step)._log_probs(block), chart.zero)
        scores = _by_column(derivative, axes)
        return block.sum(scores.T), linalg.matmul(scores * block.weight, scores.T)

    sums = problem.rows.total(moments, chart.model._row_width(problem.rows) + chart.size)
    mean, second = (total / problem.census.weight for total in sums)
    # The mean is not zero where a prior pulls the other way.
    variances, vectors = linalg.eigh(second - linalg.outer(mean, mean))
    return vectors * jnp.sqrt(variances.clip(0))


def _edge_stiffness(chart: Chart, moved: Any) -> Array:
    """Curvature for the coordinates that leave an edge. They touch no other entry's error."""
    slots, total = moved._slots(), jnp.zeros((), moved._dtype)
    for index, slot in chart.free.items():
        if slot.domain.closed:
            value = slots[index].value
            if isinstance(base_domain(slot.domain), domains.PositiveOrInfinite):
                value = 1 / value
            inward = jnp.where(slot.value == 1, 1 - value, value)
            total += jnp.sum(jnp.where(slot.domain.on_edge(slot.value), inward, 0))
    return total


def _by_column(function: Callable[[Array], Array], matrix: Array) -> Array:
    """`function` of each column, stacked; one at a time where they would not fit in memory."""
    few = matrix.shape[1] <= _MAX_LANES
    return jax.vmap(function)(matrix.T) if few else lax.map(function, matrix.T)


def _row_norms(matrix: Array) -> Array:
    largest = jnp.abs(matrix).max(1)
    return largest * jnp.linalg.norm(matrix / jnp.where(largest > 0, largest, 1)[:, None], axis=1)
