"""The domain of covariance matrices."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.domains.base import Domain, Shape
from jaxmle._core.domains.scalars import Positive
from jaxmle._numerics import linalg


class PositiveDefinite(Positive):
    description = "a symmetric positive definite matrix"
    ndim = 2
    bounds = Domain.bounds
    max_step = 1.0

    def contains(self, value: Any) -> Any:
        """Only for NumPy arrays."""
        variances = np.diagonal(value, axis1=-2, axis2=-1)
        if value.shape[-1] != value.shape[-2] or not np.isfinite(value).all():
            return np.False_
        if (variances <= 0).any():
            return np.False_
        correlation = value / linalg.outer(variances**0.5, variances**0.5)
        symmetric = np.allclose(correlation, correlation.mT, atol=1e-4)
        return symmetric & (np.linalg.eigvalsh(correlation)[..., 0] > 0)

    def origin(self, like: Array) -> Array:
        return jnp.broadcast_to(jnp.eye(like.shape[-1], dtype=like.dtype), like.shape)

    def step_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], math.comb(shape[-1] + 1, 2))

    def move(self, value: Array, step: Array) -> Array:
        # The step is an LDLᵀ factorization, in the coordinates that whiten `value`.
        size = value.shape[-1]
        lower = self.origin(value).at[..., *np.tril_indices(size, -1)].set(step[..., size:])
        root = linalg.matmul(linalg.cholesky(value)[0], lower) * jnp.exp(step[..., None, :size])
        return linalg.sandwich(root, self.origin(value))

    def step_to(self, value: Array, target: Array) -> Array:
        root = linalg.matmul(linalg.cholesky(value)[1], linalg.cholesky(target)[0])
        scales = linalg.diagonal(root)
        lower = (root / scales[..., None, :])[..., *np.tril_indices(value.shape[-1], -1)]
        return jnp.concatenate([jnp.log(scales), lower], axis=-1)

    def resolution(self, value: Array) -> Array:
        inflation = linalg.diagonal(value) * jnp.sum(linalg.cholesky(value)[1] ** 2, -2)
        return jnp.broadcast_to(inflation.max(-1, keepdims=True), self.step_shape(value.shape))


positive_definite = PositiveDefinite()
