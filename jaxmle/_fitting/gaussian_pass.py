"""A Gaussian mixture's E-step and sums as two plain matrix products.

Each block's products of columns are built once and serve every component. That is several times
faster than centring the block on each mean, but it cancels when a mean lies many of its own
standard deviations from the centre, so `is_accurate` must be asked first.
"""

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
from jaxmle._numerics.reductions import combine, largest

_MIN_WORK, _MIN_COLUMNS = 2**14, 3
_MAX_RELATIVE_ERROR = 2.5e-4
_MAX_STANDARD_ERRORS = 0.03


def applies(model: object, rows: Rows) -> bool:
    """Whether there is enough work to share."""
    if not isinstance(model, Mixture) or not isinstance(model.components, MultivariateNormal):
        return False
    size, count = rows.x.shape[1], model.num_components
    worthwhile = size >= _MIN_COLUMNS and count > 1 and len(rows) * count >= _MIN_WORK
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
    size, means = len(centre), normals.loc - centre
    coefficients = _coefficients(normals, means, mixture.weights)

    def block_sums(block: Rows) -> tuple[Array, Array]:
        columns = jnp.concatenate([jnp.ones((1, len(block)), centre.dtype), (block.x - centre).T])
        features = _features(columns, normals.covariance_type)
        log_likelihood, shares = expect(linalg.matmul(coefficients, features), block)
        return log_likelihood, linalg.matmul(features, fence(shares).T)

    log_likelihood, sums = rows.total(block_sums, sum(coefficients.shape))
    counts, totals, products = sums[0], sums[1 : size + 1].T, sums[size + 1 :].T
    deviations = totals - counts[:, None] * means
    if normals._full:
        products = linalg.from_triangle(products, size)
        squares = products - linalg.outer(totals, means) - linalg.outer(means, deviations)
    else:
        squares = normals._pooled(products - totals * means - means * deviations)
    return log_likelihood, Moments(counts, deviations, squares, counts)


def _features(columns: Array, covariance_type: str) -> Array:
    """The columns [1, x], then x's distinct products; for spheres, only the mean square."""
    if covariance_type == "spherical":
        return jnp.concatenate([columns, jnp.mean(columns[1:] ** 2, 0, keepdims=True)])
    size, alone = len(columns) - 1, np.arange(len(columns))
    first, second = np.tril_indices(size) if covariance_type == "full" else np.diag_indices(size)
    return columns[np.r_[alone, first + 1]] * columns[np.r_[0 * alone, second + 1]]


def _coefficients(normals: MultivariateNormal, means: Array, weights: Array) -> Array:
    """Each component's log(weight × density) as a linear function of the features."""
    whitening, whitened = normals._inverse_root(), normals._whiten(means[..., None])[..., 0]
    if normals._full:
        first, second = np.tril_indices(means.shape[1])
        precision = linalg.matmul(whitening.mT, whitening)[:, first, second]
        linear = jnp.sum(whitening * whitened[..., None], -2)
        quadratic = jnp.where(first == second, -precision / 2, -precision)
    else:
        linear, quadratic = whitening * whitened, -(whitening**2) / 2
    if normals.covariance_type == "spherical":
        quadratic = quadratic[:, :1] * means.shape[1]
    constant = jnp.log(weights) + normals._log_peak() - jnp.sum(whitened**2, -1) / 2
    return jnp.concatenate([constant[:, None], linear, quadratic], axis=1)


def expect(joint: Array, block: Rows) -> tuple[Array, Array]:
    """From log(weight × density): the log-likelihood, and each row's weight shared out.

    It is `posterior` without the care for derivatives and for impossible rows.
    """
    joint = mask_by_labels(joint, block.labels)
    top = largest(joint)
    terms = jnp.exp(joint - top)
    total = combine(jnp.add, terms)
    return jnp.sum(fence(block.weight * (top + jnp.log(total)))), terms * (block.weight / total)


def _centre(mixture: Mixture) -> Array:
    loc = mixture.components.loc
    return (loc.min(0) + loc.max(0)) / 2
