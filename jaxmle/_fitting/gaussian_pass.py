"""A Gaussian mixture's E-step and sums as plain matrix products.

Each block's products of columns are built once and serve every component. That is several times
faster than centring the block on each mean, but it cancels when a mean lies many of its own
standard deviations from the centre, so `is_accurate` must be asked first.
A single column has a pass of its own.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._families.moments import Moments
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._fitting.problem import Problem
from jaxmle._models.mixture import Mixture, mask_by_labels
from jaxmle._numerics import linalg
from jaxmle._numerics.fence import fence

_MIN_WORK = 2**14
_MAX_RELATIVE_ERROR = 2.5e-4
_MAX_STANDARD_ERRORS = 0.03

_Sums = tuple[Array, Array, Array, Array]
"""The log-likelihood, and for each component the sums of 1, the columns and their products."""


def applies(model: object, rows: Rows) -> bool:
    """Whether there is enough work to share."""
    if not isinstance(model, Mixture) or not isinstance(model.components, MultivariateNormal):
        return False
    size, count = rows.x.shape[1], model.num_components
    worthwhile = size > 1 and count > 1 and len(rows) * count >= _MIN_WORK
    return rows.complete and worthwhile and (not model.components._full or size <= 16 * count)


def is_accurate(mixture: Mixture, problem: Problem) -> Array:
    """Whether rounding stays far below every variance's standard error."""
    num_rows = len(problem.rows) if problem.num_summed is None else problem.num_summed
    allowed = _MAX_STANDARD_ERRORS / jnp.sqrt(mixture.weights * num_rows)
    return jnp.all(_errors(mixture) <= jnp.minimum(allowed, _MAX_RELATIVE_ERROR)[:, None])


def noise(model: Any, problem: Problem) -> Array:
    """The squared length of the standardized change that this pass's rounding makes."""
    if not applies(model, problem.rows):
        return jnp.zeros((), problem.rows.dtype)
    errors = _errors(model)
    squares = errors.sum(1) ** 2 if model.components._full else jnp.sum(errors**2, 1)
    return jnp.where(is_accurate(model, problem), jnp.sum(model.weights * squares), 0)


def _errors(mixture: Mixture) -> Array:
    """The relative error of each component's variances."""
    normals = mixture.components
    squares = normals._inverse_root() ** 2
    precisions = squares.sum(-2) if normals._full else squares
    return (normals.loc - _centre(mixture)) ** 2 * precisions * jnp.finfo(squares.dtype).eps / 2


def summarize(mixture: Mixture, rows: Rows) -> tuple[Array, Moments]:
    """The log-likelihood, and the components' moments about their own means."""
    normals, centre = mixture.components, _centre(mixture)
    means = normals.loc - centre
    whitening, whitened = normals._inverse_root(), normals._whiten(means[..., None])[..., 0]
    constant = jnp.log(mixture.weights) + normals._log_peak() - jnp.sum(whitened**2, -1) / 2
    if normals._full:
        sums = _full_sums(rows, centre, constant, whitening, whitened)
    else:
        sums = _diagonal_sums(
            rows, centre, constant, whitening, whitened, normals.covariance_type == "spherical"
        )
    log_likelihood, counts, totals, products = sums
    deviations = totals - counts[:, None] * means
    if normals._full:
        squares = products - linalg.outer(totals, means) - linalg.outer(means, deviations)
    else:
        squares = normals._pooled(products - totals * means - means * deviations)
    return log_likelihood, Moments(counts, deviations, squares, counts)


def _full_sums(
    rows: Rows, centre: Array, constant: Array, whitening: Array, whitened: Array
) -> _Sums:
    """log(weight × density) is linear in 1, the columns, and their distinct products."""
    size, (first, second) = len(centre), np.tril_indices(len(centre))
    precision = linalg.matmul(whitening.mT, whitening)[:, first, second]
    linear = jnp.sum(whitening * whitened[..., None], -2)
    quadratic = jnp.where(first == second, -precision / 2, -precision)
    coefficients = jnp.concatenate([constant[:, None], linear, quadratic], axis=1)
    left, right = np.r_[np.arange(size + 1), first + 1], np.r_[np.zeros(size + 1, int), second + 1]

    def block_sums(block: Rows) -> tuple[Array, Array]:
        columns = jnp.concatenate([jnp.ones((1, len(block)), centre.dtype), (block.x - centre).T])
        features = columns[left] * columns[right]
        log_likelihood, shares = _expect(linalg.matmul(coefficients, features), block)
        return log_likelihood, linalg.matmul(features, shares.T)

    log_likelihood, sums = rows.total(block_sums, sum(coefficients.shape))
    position = np.zeros((size, size), int)
    position[first, second] = np.arange(size + 1, len(sums))
    return (
        log_likelihood,
        sums[0],
        sums[1 : size + 1].T,
        sums.T[:, np.maximum(position, position.T)],
    )


def _diagonal_sums(
    rows: Rows, centre: Array, constant: Array, whitening: Array, whitened: Array, spherical: bool
) -> _Sums:
    """It is linear in 1, the columns, and their squares, of which spheres need only the mean."""
    linear, quadratic = whitening * whitened, -(whitening**2) / 2
    quadratic = quadratic.sum(1, keepdims=True) if spherical else quadratic

    def block_sums(block: Rows) -> _Sums:
        x = fence(block.x - centre)
        squares = fence(jnp.mean(x**2, 1, keepdims=True) if spherical else x**2)
        joint = linalg.matmul(linear, x.T) + linalg.matmul(quadratic, squares.T)
        log_likelihood, shares = _expect(fence(joint + constant[:, None]), block)
        return (
            log_likelihood,
            shares.sum(1),
            linalg.matmul(shares, x),
            linalg.matmul(shares, squares),
        )

    return rows.total(block_sums, 2 * len(centre) + len(constant))


def has_one_column(model: object, rows: Rows) -> bool:
    """Whether this is a stack of normals on a line, for which centring costs nothing."""
    normals = isinstance(model, Mixture) and getattr(model.components, "_is_normal", False)
    return normals and rows.complete and rows.x.size == len(rows)


def summarize_one_column(mixture: Mixture, rows: Rows) -> tuple[Array, Moments]:
    """`summarize`, centred on each mean, with the standardized block serving both steps."""
    normals = mixture.components
    loc = normals.loc.reshape(-1, 1)
    scale = jnp.sqrt(normals.variance) if normals.event_ndim else normals.scale[:, None]
    peaks = jnp.log(mixture.weights[:, None]) - jnp.log(scale) - math.log(2 * math.pi) / 2

    def block_sums(block: Rows) -> tuple[Array, ...]:
        z = (block.x.reshape(1, -1) - loc) * (1 / scale)
        log_likelihood, shares = _expect(fence(peaks - z**2 / 2), block)
        return log_likelihood, shares.sum(1), fence(shares * z).sum(1), fence(shares * z * z).sum(1)

    log_likelihood, counts, first, second = rows.total(block_sums, len(loc))
    if normals.event_ndim:
        first = first[:, None] * scale
        second = (second[:, None] * scale**2).reshape(normals._covariance.shape)
    return log_likelihood, Moments(counts, first, second, counts)


def _expect(joint: Array, block: Rows) -> tuple[Array, Array]:
    """From log(weight × density): the log-likelihood, and each row's weight shared out.

    It is `posterior` without the care for derivatives and for impossible rows.
    """
    joint = mask_by_labels(joint, block.labels)
    top = joint.max(0)
    terms = jnp.exp(joint - top)
    total = terms.sum(0)
    log_likelihood = jnp.sum(fence(block.weight * (top + jnp.log(total))))
    return log_likelihood, fence(terms * (block.weight / total))


def _centre(mixture: Mixture) -> Array:
    loc = mixture.components.loc
    return (loc.min(0) + loc.max(0)) / 2
