"""The multivariate normal distribution."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Domain, Shape
from jaxmle._core.node import checked_array, parameter, static
from jaxmle._core.rows import Rows
from jaxmle._families import conditioning
from jaxmle._families.moments import Moments, centre_and_spread
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart
from jaxmle._numerics import limits, linalg
from jaxmle._numerics.fence import fence
from jaxmle._numerics.scaling import divide

_STORAGE: dict[str, tuple[Domain, int]] = {
    "full": (domains.positive_definite, 2),
    "diag": (domains.positive, 1),
    "spherical": (domains.Shared(domains.positive, -1), 1),
}
_MAX_UNROLLED_SIZE = 4


class MultivariateNormal(Distribution):
    """The normal distribution of a vector, with mean `loc` and matrix `covariance`.

    `covariance_type` is `"full"`, `"diag"` (independent columns) or `"spherical"` (one variance
    for all). Each is given and read as a matrix; the last two store only the diagonal.

    The estimates are the mean and the covariance that divides by N.
    """

    loc: Array = parameter(domains.real, ndim=1)
    _covariance: Array = parameter(domains.positive_definite)
    covariance_type: str = static(default="full")
    _whitening: Array | None = dataclasses.field(default=None, repr=False)

    event_ndim = 1
    _estimator = Estimator.CLOSED
    _is_normal = True

    def __init__(self, loc: Any = None, covariance: Any = None, *, covariance_type: str = "full"):
        if covariance_type not in _STORAGE:
            raise ValueError(
                f"covariance_type must be one of {', '.join(map(repr, _STORAGE))}, "
                f"not {covariance_type!r}."
            )
        owner = "MultivariateNormal's"
        if loc is not None:
            loc = checked_array(loc, domains.real, 1, f"{owner} loc")
        if covariance is not None:
            covariance = _stored(covariance, covariance_type, f"{owner} covariance")
        if loc is not None and covariance is not None and loc.shape[-1] != covariance.shape[-1]:
            raise ValueError(
                f"{owner} loc has {loc.shape[-1]} columns, but its covariance has "
                f"{covariance.shape[-1]}."
            )
        vars(self).update(
            loc=loc, _covariance=covariance, covariance_type=covariance_type, _whitening=None
        )

    @property
    def covariance(self) -> Array:
        if self._covariance is None or self._full:
            return self._covariance
        return linalg.diagonal_matrix(self._covariance)

    def log_prob(self, x: Array) -> Array:
        z = self._whiten((x - self.loc)[..., None])[..., 0]
        return self._log_peak() - jnp.sum(z**2, -1) / 2

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        noise = jax.random.normal(key, shape + self._batch_shape + self.loc.shape[-1:], self._dtype)
        if self._full:
            return self.loc + jnp.einsum("...ij,...j->...i", self._root(), noise)
        return self.loc + self._root() * noise

    @property
    def mean(self) -> Array:
        return self.loc

    @property
    def variance(self) -> Array:
        return linalg.diagonal(self._covariance) if self._full else self._covariance

    @property
    def _full(self) -> bool:
        return self.covariance_type == "full"

    def _declaration(self, name: str) -> tuple[Domain, int, bool]:
        if name == "_covariance":
            return (*_STORAGE[self.covariance_type], True)
        return super()._declaration(name)

    def _root(self) -> Array:
        return linalg.cholesky(self._covariance)[0] if self._full else jnp.sqrt(self._covariance)

    def _inverse_root(self) -> Array:
        if self._whitening is not None:
            return self._whitening
        return linalg.cholesky(self._covariance)[1] if self._full else divide(1.0, self._root())

    def _prepared(self) -> Self:
        return self._replace(_whitening=self._inverse_root())

    def _whiten(self, columns: Array) -> Array:
        inverse = self._inverse_root()
        return linalg.matmul(inverse, columns) if self._full else inverse[..., None] * columns

    def _log_peak(self) -> Array:
        inverse = self._inverse_root()
        log_scales = jnp.log(linalg.diagonal(inverse) if self._full else inverse)
        return jnp.sum(log_scales - math.log(2 * math.pi) / 2, -1)

    def _log_probs(self, rows: Rows) -> Array:
        if rows.marginalize:
            return conditioning.condition(self.loc, self._covariance, rows.x).log_prob
        # Observations go on the last axis, the one that processors vectorize.
        if (size := rows.x.shape[1]) > _MAX_UNROLLED_SIZE:
            squares = jnp.sum(self._whiten(rows.x.T - self.loc[:, None]) ** 2, 0)
        else:
            columns = [rows.x.T[i] - self.loc[i] for i in range(size)]
            squares = functools.reduce(jnp.add, (z**2 for z in self._whiten_each(columns)))
        return fence(self._log_peak() - squares / 2)

    def _whiten_each(self, columns: list[Array]) -> Iterator[Array]:
        """`_whiten` for a few columns, as elementwise operations that fuse into one."""
        inverse = self._inverse_root()[..., None]
        for i, column in enumerate(columns):
            if self._full:
                row = inverse[..., i, :, :]
                yield sum((row[..., j, :] * columns[j] for j in range(i)), row[..., i, :] * column)
            else:
                yield inverse[..., i, :] * column

    def _start(self, rows: Rows) -> Self:
        size = rows.x.shape[1]
        if self._full:
            remedy = 'Rows must be observations, so transpose x or use covariance_type="diag".'
            limits.require(size, limits.MATRIX_SIDE, "A full covariance of {} columns", remedy)
        x = conditioning.impute_means(rows) if rows.marginalize else rows.x
        loc, spread = centre_and_spread(rows, x, self.loc)
        if not self._full:
            return self._fill(loc=loc, _covariance=self._pooled(spread**2))
        z = ((x - loc) / spread).T
        correlation = linalg.weighted_sums(z * rows.weight, z) / rows.weight.sum()
        # A ridge at the level of rounding keeps a collinear sample positive definite.
        ridge = 4 * size * jnp.finfo(z.dtype).eps + (linalg.diagonal(correlation) == 0)
        correlation = (correlation + correlation.T) / 2 + jnp.diag(ridge)
        return self._fill(loc=loc, _covariance=correlation * linalg.outer(spread, spread))

    def _statistics(self, rows: Rows) -> Moments:
        deviation, unseen = rows.x.T - self.loc[:, None], jnp.zeros((), rows.dtype)
        if rows.marginalize:
            given = conditioning.condition(self.loc, self._covariance, rows.x)
            deviation, unseen = given.deviation.T, rows.sum(given.covariance)
        weighted, count = fence(deviation * rows.weight), rows.weight.sum()
        if self._full:
            second = linalg.weighted_sums(weighted, deviation)
        else:
            second = jnp.sum(fence(weighted * deviation), -1)
        return Moments(count, weighted.sum(-1), second + unseen, count)

    def _log_ratio(self, anchor: Self, statistics: Moments) -> Array:
        def log_likelihood(model: Self) -> Array:
            shift = model.loc - anchor.loc
            mean = statistics.first / statistics.weight
            scatter = statistics.second - statistics.weight * self._square(mean)
            whitened = model._whiten_twice(scatter + statistics.weight * self._square(mean - shift))
            squares = jnp.trace(whitened) if self._full else jnp.sum(whitened)
            return statistics.weight * model._log_peak() - squares / 2

        return log_likelihood(self._prepared()) - log_likelihood(anchor._prepared())

    def _estimate(self, statistics: Moments, template: Self) -> Self:
        shift = statistics.first / statistics.weight * (template.loc is None)
        scatter = statistics.second - statistics.weight * self._square(shift)
        scatter = (scatter + scatter.T) / 2 if self._full else self._pooled(scatter)
        return template._fill(loc=self.loc + shift, _covariance=scatter / statistics.divisor)

    def _standardized_change(self, other: Self) -> Array:
        loc = self._whiten((other.loc - self.loc)[:, None])
        covariance = self._whiten_twice(other._covariance - self._covariance) / math.sqrt(2)
        return jnp.concatenate([loc.ravel(), covariance.ravel()])

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Moments | None:
        if not isinstance(conjugate := prior.get("loc"), NormalInverseWishart):
            return None
        moments = conjugate._moments(self.loc)
        return moments if self._full else moments._replace(second=linalg.diagonal(moments.second))

    def _square(self, vector: Array) -> Array:
        return linalg.outer(vector, vector) if self._full else vector**2

    def _whiten_twice(self, matrix: Array) -> Array:
        if self._full:
            return self._whiten(self._whiten(matrix).mT)
        return divide(matrix, self._covariance)

    def _pooled(self, variances: Array) -> Array:
        if self.covariance_type == "spherical":
            return jnp.broadcast_to(variances.mean(-1, keepdims=True), variances.shape)
        return variances

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc, self._root()

    def _estimator_for(self, rows: Rows) -> Estimator:
        return Estimator.ITERATED if rows.marginalize else Estimator.CLOSED

    def _row_width(self, rows: Rows) -> int:
        size = rows.x.shape[1]
        return 2 * size**2 if rows.marginalize and self._full else size

    def _adopt(self, start: Any) -> Self:
        if isinstance(start, MultivariateNormal) and start.covariance_type != self.covariance_type:
            stored = start.covariance if self._full else self._pooled(start.variance)
            start = self._replace(loc=start.loc, _covariance=stored)
        return super()._adopt(start)


def _stored(covariance: Any, covariance_type: str, owner: str) -> Array:
    """A user's matrix as it is stored, refused if it lacks the structure of its type."""
    matrix = checked_array(covariance, domains.positive_definite, 2, owner)
    if covariance_type == "full":
        return matrix
    if not isinstance(matrix, jax.core.Tracer):
        known = np.asarray(matrix)
        variances = np.diagonal(known, axis1=-2, axis2=-1)
        diagonal = np.count_nonzero(known) == variances.size
        if not (diagonal and np.all(_STORAGE[covariance_type][0].contains(variances))):
            raise ValueError(f'{owner} is not {covariance_type}. Use covariance_type="full".')
    return linalg.diagonal(matrix)
