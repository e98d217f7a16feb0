"""The multivariate Student's t distribution."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.moments import Moments
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.quantiles import median_and_spread
from jaxmle._families.student_t import START_DF, standard_variance
from jaxmle._numerics import linalg, special

_QUARTILE_ROWS = 256


class Reweighted(NamedTuple):
    """A normal's moments with far rows weighted down, and the derivatives of `_fall` in 1 / df."""

    moments: Moments
    weight: Array
    slope: Array
    curvature: Array


class MultivariateStudentT(Distribution):
    """A normal vector of covariance `scale_matrix`, stretched about `loc` by one random factor.

    An infinite `df` is the normal. Each pass over the rows takes a parameter-expanded EM step in
    `loc` and `scale_matrix` and a Newton step in 1 / df, so no Hessian of the matrix is formed.
    """

    df: Array = parameter(domains.positive_or_infinite)
    loc: Array = parameter(domains.real, ndim=1)
    scale_matrix: Array = parameter(domains.positive_definite)
    _whitening: Array | None = dataclasses.field(default=None, init=False, repr=False)

    event_ndim = 1
    _estimator = Estimator.ITERATED
    _spike = ("loc", "scale_matrix")

    def __post_init__(self) -> None:
        vars(self).update(_whitening=None)
        super().__post_init__()
        sizes = [value.shape[-1] for value in (self.loc, self.scale_matrix) if value is not None]
        if len(set(sizes)) > 1:
            raise ValueError(
                f"MultivariateStudentT's loc has {sizes[0]} columns, but its scale_matrix has "
                f"{sizes[1]}."
            )

    def log_prob(self, x: Array) -> Array:
        z = self._normal()._whiten((x - self.loc)[..., None])[..., 0]
        return self._log_prob_at(jnp.sum(z**2, -1))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        (gamma_key, normal_key), shape = jax.random.split(key), shape + self._batch_shape
        stretch = jnp.exp(-draws.log_unit_gamma(gamma_key, self.df / 2, shape, self._dtype) / 2)
        noise = jax.random.normal(normal_key, shape + self.loc.shape[-1:], self._dtype)
        correlated = jnp.einsum("...ij,...j->...i", self._normal()._root(), noise)
        return self.loc + stretch[..., None] * correlated

    @property
    def mean(self) -> Array:
        return jnp.where(self.df[..., None] > 1, self.loc, jnp.nan)

    @property
    def variance(self) -> Array:
        return linalg.diagonal(self.scale_matrix) * standard_variance(self.df)[..., None]

    def _normal(self) -> MultivariateNormal:
        return MultivariateNormal()._replace(
            loc=self.loc, _covariance=self.scale_matrix, _whitening=self._whitening
        )

    def _prepared(self) -> Self:
        return self._replace(_whitening=self._normal()._inverse_root())

    def _squared_distances(self, rows: Rows) -> Array:
        return jnp.sum(self._normal()._whiten(rows.x.T - self.loc[:, None]) ** 2, 0)

    def _log_prob_at(self, squared: Array) -> Array:
        size, df = self.loc.shape[-1], jnp.asarray(self.df, jnp.result_type(self.df, squared))
        peak = self._normal()._log_peak() + special.log_gamma_ratio(df / 2, size / 2)
        return peak - _fall(1 / df, squared, size)

    def _log_probs(self, rows: Rows) -> Array:
        if not rows.complete:
            return super()._log_probs(rows)
        return self._log_prob_at(self._squared_distances(rows))

    def _start(self, rows: Rows) -> Self:
        few = rows.sample(_QUARTILE_ROWS)
        centre, spread = jax.vmap(median_and_spread, (None, 1, 0))(few, few.x, self.loc)
        squared = jnp.mean(((rows.x - centre) / spread) ** 2, -1)
        normal = self._normal()._start(rows.replace(weight=rows.weight / (START_DF + squared)))
        df = jnp.asarray(START_DF, rows.dtype)
        return self._fill(df=df, loc=normal.loc, scale_matrix=normal.covariance)

    def _statistics(self, rows: Rows) -> Reweighted:
        size, inverse, squared = len(self.loc), 1 / self.df, self._squared_distances(rows)
        precision = (1 + size * inverse) / (1 + squared * inverse)
        moments = self._normal()._statistics(rows.replace(weight=rows.weight * precision))
        derivatives = _two_derivatives(lambda t: rows.sum(_fall(t, squared, size)), inverse)
        return Reweighted(moments, rows.weight.sum(), *derivatives)

    def _estimate(self, statistics: Reweighted, template: Self) -> Self:
        # Dividing the scatter by the sum of the precisions, not of the weights, is the expansion.
        normal = self._normal()._estimate(statistics.moments, template._normal())
        model = template._fill(loc=normal.loc, scale_matrix=normal.covariance)
        return model._fill(df=self._next_df(statistics))

    def _next_df(self, statistics: Reweighted) -> Array:
        size, inverse = len(self.loc), 1 / self.df
        # The peak's second derivative in 1 / df cancels near 0, where it hardly changes.
        places = jnp.maximum(inverse, jnp.asarray([1e-9, 1e-3 / size], inverse.dtype))
        peak = _two_derivatives(lambda t: special.log_gamma_ratio(0.5 / t, size / 2), places)
        slope = peak[0][0] - statistics.slope / statistics.weight
        curvature = statistics.curvature / statistics.weight - peak[1][1]
        deviation = self._inverse_df_deviation()
        step = slope / jnp.maximum(curvature, 0.25 / deviation**2)
        return 1 / jnp.maximum(inverse + step.clip(-deviation / 2, deviation), 0)

    def _inverse_df_deviation(self) -> Array:
        """Roughly, the standard error of 1 / df from one row."""
        size = len(self.loc)
        return math.sqrt(2 / (size * (size + 6))) + 1.2 / self.df

    def _standardized_change(self, other: Self) -> Array:
        tails = (1 / other.df - 1 / self.df) / self._inverse_df_deviation()
        return jnp.append(self._normal()._standardized_change(other._normal()), tails)

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self._normal()._width(rows)


def _fall(inverse_df: Array, squared: Array, size: int) -> Array:
    """How far the log-density lies below its peak."""
    return (1 + size * inverse_df) / 2 * special.log1p_over(squared, inverse_df)


def _two_derivatives(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    one = (jnp.ones_like(x),)
    return jax.jvp(lambda x: jax.jvp(function, (x,), one)[1], (x,), one)
