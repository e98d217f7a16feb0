"""A multivariate normal given some of its cells; NaN marks those that are not given."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._numerics import limits, linalg


class Conditional(NamedTuple):
    """One entry per row."""

    log_prob: Array
    """The marginal log-density of the given cells."""
    deviation: Array
    """The expected row, less `loc`."""
    covariance: Array
    """Of the row; zero for the given cells."""


def condition(loc: Array, covariance: Array, x: Array) -> Conditional:
    """Condition on each row of `x`. `covariance` is a matrix, or only its diagonal."""
    given = ~jnp.isnan(x)
    deviation = jnp.where(given, jnp.nan_to_num(x) - loc, 0)
    if covariance.ndim == 1:
        z, log_scales = deviation / jnp.sqrt(covariance), jnp.log(covariance) / 2
        remaining = jnp.where(given, 0, covariance)
    else:
        remedy = 'Drop the incomplete rows, or use covariance_type="diag".'
        what = "A full covariance of {} columns with missing cells"
        limits.require(len(loc), limits.ROW_MATRIX_SIDE, what, remedy)
        # With the identity in the other cells, every pattern of gaps has one shape.
        identity = jnp.eye(len(loc), dtype=covariance.dtype)
        root, whitening = linalg.cholesky(
            jnp.where(linalg.outer(given, given), covariance, identity)
        )
        z = jnp.sum(whitening * deviation[:, None, :], -1)
        log_scales = jnp.log(linalg.diagonal(root))
        loadings = linalg.matmul(whitening, jnp.where(given[:, :, None], covariance, 0))
        deviation = jnp.where(given, deviation, jnp.sum(loadings * z[:, :, None], 1))
        remaining = covariance - linalg.matmul(loadings.mT, loadings)
        remaining = jnp.where(linalg.outer(~given, ~given), remaining, 0)
    log_probs = -(z**2) / 2 - log_scales - math.log(2 * math.pi) / 2
    return Conditional(jnp.sum(jnp.where(given, log_probs, 0), -1), deviation, remaining)


def impute_means(rows: Rows) -> Array:
    """The rows with each column's mean in its gaps, which is good enough for a start."""
    given, x = ~jnp.isnan(rows.x), jnp.nan_to_num(rows.x)
    counts = rows.sum(given)
    return jnp.where(given, x, rows.sum(x) / jnp.where(counts > 0, counts, 1))
