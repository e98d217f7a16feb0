"""The covariates as a design matrix: least squares for a start, and the columns at fault."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._families.moments import centre_and_spread
from jaxmle._numerics import limits, linalg

_SAMPLE_SIZE = 4096
_RESOLUTION = 32
"""A combination of columns counts as zero within this many rounding errors of their size."""
_REWEIGHINGS = 12
_SATURATED = 1e-3
_MAX_NAMED = 8


def least_squares(rows: Rows, targets: Array, centred: bool) -> Array:
    """The coefficients, (..., columns), of targets, (rows, ...). Collinear columns share them."""
    origin = None if centred else jnp.zeros_like(rows.covariates[0])
    centre, spread = centre_and_spread(rows, rows.covariates, origin)
    z = (rows.covariates - centre) / spread
    weighted = z.T * (rows.weight / rows.weight.sum())
    ridge = 8 * len(spread) * jnp.finfo(z.dtype).eps * jnp.eye(len(spread), dtype=z.dtype)
    whitening = linalg.cholesky(linalg.matmul(weighted, z) + ridge)[1]
    moments = linalg.matmul(weighted, targets - rows.mean(targets) if centred else targets)
    return linalg.matmul(linalg.matmul(whitening, moments).T, whitening) / spread


def discount_outliers(rows: Rows, targets: Array) -> Rows:
    """The rows, weighted so that least squares comes near to least absolute deviations."""

    def reweigh(_: int, weight: Array) -> Array:
        weighted = rows.replace(weight=weight)
        residuals = targets - linalg.matmul(rows.covariates, least_squares(weighted, targets, True))
        distance = jnp.abs(residuals - weighted.mean(residuals))
        # A geometric mean, since an arithmetic one would follow the outliers.
        typical = jnp.exp(rows.mean(jnp.log(jnp.where(distance > 0, distance, 1))))
        return rows.weight * typical / jnp.maximum(distance, typical)

    return rows.replace(weight=lax.fori_loop(0, _REWEIGHINGS, reweigh, rows.weight))


def is_collinear(rows: Rows, with_intercept: bool) -> Array:
    """Whether the design of all the rows lacks full rank, to the precision of its entries.

    Sums of squares would lose half the digits, so a sample's principal axes are taken out first.
    """
    if rows.covariates.shape[1] > max(len(rows.covariates), limits.MATRIX_SIDE):
        return jnp.array(True)  # and the matrices below would be larger than the data
    sample = _design(rows.sample(_SAMPLE_SIZE), with_intercept)
    units = jnp.max(jnp.abs(sample), 0)
    units = jnp.where(units > 0, units, 1)
    axes = linalg.eigh(linalg.matmul((sample / units).T, sample / units))[1][:, ::-1]

    def sums(block: Rows) -> tuple[Array, Array]:
        design = _design(block, with_intercept) / units
        rotated = linalg.matmul(design, axes)
        return linalg.matmul(rotated.T, rotated), jnp.sum(design**2, 0)

    gram, squares = rows.total(sums, 2 * len(units))
    rounding = linalg.matmul(axes.T * squares, axes) * _tolerance(rows) ** 2
    return jnp.any(squares == 0) | ~jnp.isfinite(linalg.cholesky(gram - rounding)[1]).all()


def explain_collinear(rows: Rows, with_intercept: bool) -> str | None:
    """Name the first column of concrete covariates that those before it determine."""
    design = np.asarray(_design(rows, with_intercept), float)[np.asarray(rows.weight) > 0]
    remedy = "or add a prior= such as l2(1.0)."
    if len(design) < design.shape[1]:
        return f"{len(design)} rows cannot fix {design.shape[1]} terms. Drop columns, {remedy}"
    norms = np.linalg.norm(design, axis=0)
    triangle = np.linalg.qr(design / np.where(norms > 0, norms, 1), mode="r")
    for index in np.flatnonzero(np.abs(np.diag(triangle)) < _tolerance(rows) ** 0.5):
        shares = np.linalg.solve(triangle[:index, :index], triangle[:index, index])
        if abs(triangle[index, index]) > 2 * _tolerance(rows) * np.hypot(1, np.linalg.norm(shares)):
            continue
        column = f"Column {index - with_intercept} of covariates"
        others = _prominent(shares[with_intercept:], 1e-3) if norms[index] else []
        if not others or (np.ptp(design[:, index]) == 0 and with_intercept):
            return f"{column} is constant, and the intercept is separate. Drop it, {remedy}"
        return (
            f"{column} is collinear with {_columns(others)}, to {rows.dtype} precision. Drop it, "
            f"centre the columns, {remedy}"
        )
    return None


def explain_separation(rows: Rows, coefficients: Array, scores: Array) -> str | None:
    """Name the columns along which a last iterate was running away.

    Args:
        coefficients: (predictors, columns).
        scores: (predictors, rows), each row's slope in each predictor.
    """
    kept = np.asarray(rows.weight) > 0
    covariates = np.asarray(rows.covariates, float)[kept]
    spread = np.where(np.ptp(covariates, axis=0) > 0, covariates.std(0), 1)
    z = (covariates - covariates.mean(0)) / spread
    runaway = np.zeros(z.shape[1])
    for slopes, score in zip(np.asarray(coefficients) * spread, np.asarray(scores), strict=True):
        # The rows that still pull on the predictor pin it in all directions but those that run.
        pulling = z[np.abs(score[kept]) * np.ptp(z @ slopes) > _SATURATED]
        if len(pulling):
            pulling = pulling - pulling.mean(0)
            slopes = slopes - np.linalg.lstsq(pulling, pulling @ slopes, rcond=1e-6)[0]
        runaway = np.maximum(runaway, np.abs(slopes))
    if not (columns := _prominent(runaway / max(runaway.max(initial=0), 1e-3), 0.3)):
        return None
    return (
        f"There is separation in {_columns(columns)} of covariates: some outcomes are predicted "
        "perfectly, so a coefficient runs to infinity. Drop the column, or add a prior= such as "
        "l2(1.0)."
    )


def _design(rows: Rows, with_intercept: bool) -> Array:
    """Zero in the rows that have no weight."""
    design = jnp.pad(rows.covariates, [(0, 0), (int(with_intercept), 0)], constant_values=1)
    return jnp.where(rows.weight[:, None] > 0, design, 0)


def _tolerance(rows: Rows) -> float:
    return _RESOLUTION * float(jnp.finfo(rows.dtype).eps)


def _prominent(shares: np.ndarray, least: float) -> list[int]:
    largest = np.argsort(-np.abs(shares))[:_MAX_NAMED]
    return sorted(int(index) for index in largest if abs(shares[index]) > least)


def _columns(indices: list[int]) -> str:
    *first, last = indices
    return f"columns {', '.join(map(str, first))} and {last}" if first else f"column {last}"
