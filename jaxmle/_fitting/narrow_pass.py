"""A Gaussian mixture's E-step and sums for a few columns, centred on each mean.

Every quantity is a (K, rows) array, so the arithmetic fuses into a few loops.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._families.moments import Moments
from jaxmle._fitting import gaussian_pass
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import linalg
from jaxmle._numerics.fence import stored
from jaxmle._numerics.reductions import row_sums

_MAX_COLUMNS = 4


def applies(model: object, rows: Rows) -> bool:
    if not isinstance(model, Mixture) or not getattr(model.components, "_is_normal", False):
        return False
    return rows.complete and rows.x.size <= _MAX_COLUMNS * len(rows)


def summarize(mixture: Mixture, rows: Rows) -> tuple[Array, Moments]:
    """The log-likelihood, and the components' moments about their own means."""
    normals, count = mixture.components, mixture.num_components
    size, full = rows.x.size // len(rows), getattr(normals, "_full", False)
    pairs = list(zip(*(np.tril_indices if full else np.diag_indices)(size), strict=True))
    peaks = jnp.log(mixture.weights) + normals._log_peak()

    def block_sums(block: Rows) -> tuple[Array, Array]:
        deviations, whitened = _deviations(normals, block)
        joint = stored(peaks[:, None] - sum(z**2 for z in whitened) / 2)
        log_likelihood, shares = gaussian_pass.expect(joint, block)
        firsts = [shares * deviation for deviation in deviations]
        terms = [shares, *firsts, *(firsts[i] * deviations[j] for i, j in pairs)]
        return log_likelihood, row_sums(terms).T

    log_likelihood, sums = rows.total(block_sums, count * (1 + size + len(pairs)))
    counts, first, second = sums[:, 0], sums[:, 1 : size + 1], sums[:, size + 1 :]
    if not normals.event_ndim:
        first, second = first[:, 0], second[:, 0]
    return log_likelihood, Moments(
        counts, first, linalg.from_triangle(second, size) if full else second, counts
    )


def _deviations(normals: Any, block: Rows) -> tuple[list[Array], list[Array]]:
    """Each column from each mean: in the units of the family's statistics, and whitened."""
    if not normals.event_ndim:
        z = (block.x - normals.loc[:, None]) * (1 / normals.scale[:, None])
        return [z], [z]
    deviations = [
        column - loc[:, None] for column, loc in zip(stored(block.x.T), normals.loc.T, strict=True)
    ]
    return deviations, list(normals._whiten_each(deviations))
