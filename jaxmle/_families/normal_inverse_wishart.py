"""The conjugate prior of a normal's mean and covariance."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import arrays, domains
from jaxmle._core.node import Node, constant
from jaxmle._families.moments import Moments
from jaxmle._numerics import limits, linalg

_WEAK_SHRINKAGE = 0.01


class NormalInverseWishart(Node):
    """The prior Σ ~ InverseWishart(df, scale_matrix), μ | Σ ~ Normal(loc, Σ / shrinkage).

    Pass it as `prior=` for a `Normal`, a `MultivariateNormal` or a mixture of them, where it
    applies to each component. It keeps every covariance positive definite, so that collinear or
    tied data can be fitted. `NormalInverseWishart.from_data(x)` chooses a weak one.

    With `df` at most D − 1 it is improper, but still gives a mode.
    """

    loc: Array = constant(domains.real, ndim=1)
    shrinkage: Array = constant(domains.nonnegative)
    df: Array = constant(domains.real)
    scale_matrix: Array = constant(domains.positive_definite, ndim=2)

    @classmethod
    def from_data(cls, x: Any, num_components: int = 1, *, sample_weight: Any = None) -> Self:
        """A weak prior in the data's own units. NaN cells are passed over.

        It is worth one row. `scale_matrix` holds the columns' variances, divided by K^(2/D) so
        that K components share the data's volume, and `loc` their means with a shrinkage of 0.01.
        `df` is −(D + 1): a proper prior's mode would shrink every variance by 2D + 2 rows or more.
        """
        x = arrays.as_array(x, "x")
        x = jnp.asarray(arrays.as_floats(x, arrays.float_dtype(x), "x")).reshape(len(x), -1)
        remedy = "Rows must be observations, so transpose x, or drop columns."
        limits.require(x.shape[1], limits.MATRIX_SIDE, "A scale_matrix of {} columns", remedy)
        weight = 1 if sample_weight is None else arrays.as_array(sample_weight, "sample_weight")
        weight = jnp.where(jnp.isnan(x), 0, jnp.asarray(weight, x.dtype).reshape(-1, 1))
        pivot = jnp.take_along_axis(x, jnp.argmax(weight, 0, keepdims=True), 0)[0]
        deviation = jnp.where(weight > 0, x - pivot, 0)
        mean = jnp.average(deviation, 0, weight)
        variance = jnp.average((deviation - mean) ** 2, 0, weight)
        variance = jnp.where(variance > 0, variance, jnp.where(pivot == 0, 1, pivot**2))
        size = x.shape[1]
        scale_matrix = jnp.diag(variance / num_components ** (2 / size))
        return cls(pivot + mean, _WEAK_SHRINKAGE, -size - 1, scale_matrix)

    def __call__(self, model: Any) -> Array:
        """The log prior of a model, up to a constant."""
        parts = jax.tree.leaves(model, is_leaf=_is_normal)
        normals = [part for part in parts if _is_normal(part)]
        if not normals:
            raise TypeError(
                "NormalInverseWishart is a prior for Normal, MultivariateNormal and mixtures of "
                f"them, not for {type(model).__name__}."
            )
        return sum((self._log_density(normal) for normal in normals), jnp.zeros((), self.loc.dtype))

    def _log_density(self, normal: Any) -> Array:
        if normal.event_ndim:
            loc, whitening = normal.loc, linalg.cholesky(normal.covariance)[1]
        else:
            loc, whitening = normal.loc[..., None], 1 / normal.scale[..., None, None]
        _, _, scatter, divisor = self._moments(loc)
        squares = linalg.diagonal(linalg.sandwich(whitening, scatter))
        return jnp.sum(divisor * jnp.log(linalg.diagonal(whitening)) - squares / 2)

    def _moments(self, anchor: Array) -> Moments:
        """This prior as pseudo-observations, measured from the means in `anchor`."""
        size = self.loc.shape[-1]
        if anchor.shape[-1] != size:
            raise ValueError(
                f"The prior is for {size} columns, but the model has {anchor.shape[-1]}."
            )
        gap = self.loc - anchor
        scatter = self.scale_matrix + self.shrinkage * linalg.outer(gap, gap)
        return Moments(self.shrinkage, self.shrinkage * gap, scatter, self.df + size + 2)


def _is_normal(node: Any) -> bool:
    return getattr(node, "_is_normal", False)
