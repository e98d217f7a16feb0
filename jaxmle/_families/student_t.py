"""Student's t distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.moments import centre_and_spread
from jaxmle._families.quantiles import densest_third, median_and_spread
from jaxmle._numerics import special, trees
from jaxmle._numerics.fence import fence
from jaxmle._numerics.scaling import divide

START_DF = 4.0
_NEARLY_NORMAL, _LIGHTEST_START, _HEAVY = 1000.0, 250.0, 0.45
_REWEIGHINGS = 6
_SCORINGS = 6


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, moved to `loc` and stretched by `scale`.

    An infinite `df` is the normal, and is the estimate for data with tails no heavier than a
    normal's. Newton's method starts from the quartiles, refined by Fisher's scoring.
    """

    df: Array = parameter(domains.positive_or_infinite)
    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.positive)

    _spike = ("loc", "scale")

    def log_prob(self, x: Array) -> Array:
        return special.student_log_density(self.df, self._standardize(x)) - jnp.log(self.scale)

    def log_cdf(self, x: Array) -> Array:
        return special.student_log_cdf(self.df, self._standardize(x))

    def log_sf(self, x: Array) -> Array:
        return special.student_log_sf(self.df, self._standardize(x))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        (gamma_key, normal_key), shape = jax.random.split(key), shape + self._batch_shape
        stretch = jnp.exp(-draws.log_unit_gamma(gamma_key, self.df / 2, shape, self._dtype) / 2)
        return self.loc + self.scale * stretch * jax.random.normal(normal_key, shape, self._dtype)

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(jnp.where(self.df > 1, self.loc, jnp.nan), self._batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(self.scale**2 * standard_variance(self.df), self._batch_shape)

    def _standardize(self, x: Array) -> Array:
        return divide(x - self.loc, self.scale)

    def _start(self, rows: Rows) -> Self:
        loc, spread = median_and_spread(rows, rows.x, self.loc)
        # The upper quartile of the standard t is near 0.75 for all but the heaviest tails.
        model = self._fill(df=jnp.full_like(spread, START_DF), loc=loc, scale=spread / 0.75)
        if jax.tree.leaves(self):
            return model
        return jax.lax.fori_loop(0, _SCORINGS, lambda _, model: model._scored(rows), model)

    def _scored(self, rows: Rows) -> Self:
        """After a cautious step of Fisher's scoring, which costs a fraction of Newton's."""
        z, tail, share = self._standardize(rows.x), 1 / self.df, rows.weight / rows.weight.sum()
        pull = z / (1 + tail * z**2)
        terms = pull, (1 + tail) * pull * z, jnp.log1p(tail * z**2)
        shift, squares, logs = (jnp.sum(fence(share * term)) for term in terms)
        by_peak = jax.grad(lambda tail: special.student_log_density(1 / tail, 0))(tail)
        by_tail, by_scale = by_peak + (logs / tail - squares) / (2 * tail), squares - 1
        # About the information in 1 / df that an unknown scale leaves.
        information = 1.5 / (1 + 2 * tail + 1.7 * tail**2)
        step = ((by_tail - by_scale / (1 + tail)) / information).clip(-0.3, 0.3)
        new = (tail + step).clip(1 / _LIGHTEST_START, 1)
        growth = by_scale * (1 + 3 * tail) / 2 - (new - tail) / (1 + tail)
        loc = self.loc + self.scale * shift * (1 + 3 * tail)
        scale = self.scale * jnp.exp(growth.clip(-0.5, 0.5))
        moved = self._replace(df=1 / new, loc=loc, scale=scale)
        return trees.where(trees.all_finite(moved), moved, self)

    def _other_starts(self, rows: Rows) -> list[tuple[Self, float]]:
        """The normal, and a narrow peak with heavy tails where the rows are densest."""
        mean, deviation = centre_and_spread(rows, rows.x, self.loc)
        centre, reach = densest_third(rows, rows.x)

        def reweigh(_: int, model: Self) -> Self:
            weight = rows.weight / (model.df + model._standardize(rows.x) ** 2)
            loc, scale = centre_and_spread(rows.replace(weight=weight), rows.x, self.loc)
            return self._fill(df=model.df, loc=loc, scale=scale)

        peak = self._fill(df=_HEAVY, loc=centre, scale=jnp.minimum(reach, deviation))
        normal = self._fill(df=_NEARLY_NORMAL, loc=mean, scale=deviation)
        return [(normal, 0), (jax.lax.fori_loop(0, _REWEIGHINGS, reweigh, peak), 0.15)]

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], self.scale[None]


def standard_variance(df: Array) -> Array:
    """Infinite for 1 < df ≤ 2, and undefined below."""
    return jnp.where(df > 2, 1 + 2 / (df - 2), jnp.where(df > 1, jnp.inf, jnp.nan))
