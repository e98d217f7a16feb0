"""Maxima that are artefacts: a density piled on tied rows, or a component that fits a few."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core.distribution import Distribution
from jaxmle._core.rows import Rows
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import linalg

_TIGHT = 0.01
"""A variance this far below another component's needs many rows behind it."""
_MAX_DIAGONAL_DIMENSION = 10
"""Variances alone need no more rows as the columns grow."""


def is_collapsed(model: Distribution, sample: Rows) -> Array:
    """Whether the density, or a component's, is as narrow as rounding in some direction."""
    if isinstance(model, Mixture):
        return model._stack(lambda c: is_collapsed(c, sample), model.num_components).any()
    if model.support.discrete:
        return jnp.array(False)
    centre, root = model._width(sample.replace(labels=None))
    eps = float(jnp.finfo(root.dtype).eps)
    if root.ndim == 1:
        return ~jnp.all(root > 2 * eps * jnp.abs(centre))
    scale = jnp.linalg.norm(root, axis=1)
    whitening = linalg.cholesky(linalg.matmul(root / scale[:, None], root.T / scale))[1]
    rounding = (2 * eps * centre / scale) ** 2 + max(8 * eps * len(root) ** 0.5, 1e-13)
    return ~(jnp.sum(whitening**2 * rounding) < 1)


def is_spurious(mixture: Mixture, counts: Array, sample: Rows) -> Array:
    """Whether a component has too few rows for its dimension, or few for how tight it is."""
    rows = sample.replace(labels=None)
    roots = mixture._stack(lambda c: _root(c, rows, mixture._stacked), mixture.num_components)
    dimension = roots.shape[1] if roots.ndim == 3 else min(roots.shape[1], _MAX_DIAGONAL_DIMENSION)
    if sample.covariates is not None:
        dimension = sample.covariates.shape[1] + 1
    if not mixture._stacked:
        counts = jnp.where(
            jnp.array([bool(c._free_spike()) for c in mixture._kinds]), counts, jnp.inf
        )
    few = counts.min() < 5 * (dimension + 1)
    return (counts.min() < dimension + 1.5) | lax.cond(few, _any_tight, lambda _: False, roots)


def _root(component: Distribution, rows: Rows, stacked: bool) -> Array:
    root = component._width(rows)[1]
    return jnp.diag(root) if not stacked and root.ndim == 1 and len(root) > 1 else root


def _any_tight(roots: Array) -> Array:
    if roots.ndim == 2:
        return jnp.any(roots.min(0) < _TIGHT**0.5 * roots.max(0))
    covariances = linalg.matmul(roots, roots.mT)

    def is_tight(covariance: Array) -> Array:
        return ~jnp.isfinite(linalg.cholesky(covariance - _TIGHT * covariances)[1]).all()

    return lax.map(is_tight, covariances).any()
