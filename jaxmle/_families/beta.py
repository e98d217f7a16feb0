"""The beta distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families.dirichlet import Dirichlet, best_concentration, rough_concentration
from jaxmle._families.log_moments import LogMoments, sample_mean_and_gap
from jaxmle._numerics import special


class Beta(Distribution):
    """A proportion with density in proportion to x^(alpha − 1) (1 − x)^(beta − 1).

    The estimates reproduce the geometric means of x and 1 − x.
    """

    alpha: Array = parameter(domains.positive)
    beta: Array = parameter(domains.positive)

    support = domains.open_unit_interval
    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return special.beta_log_density(self.alpha, self.beta, x)

    def log_cdf(self, x: Array) -> Array:
        return special.log_betainc(self.alpha, self.beta, x)

    def log_sf(self, x: Array) -> Array:
        return special.log_betaincc(self.alpha, self.beta, x)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        x = self._dirichlet().sample(key, shape)[..., 0]
        return jnp.minimum(x, 1 - jnp.finfo(x.dtype).epsneg)

    @property
    def mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Array:
        total = self.alpha + self.beta
        return self.mean * self.beta / total / (total + 1)

    def _dirichlet(self) -> Dirichlet:
        """The distribution of (x, 1 − x)."""
        both = jnp.stack(jnp.broadcast_arrays(self.alpha, self.beta), -1)
        return Dirichlet()._replace(concentration=both)

    def _start(self, rows: Rows) -> Self:
        return self._rough(*sample_mean_and_gap(rows, _with_complements(rows).x))

    def _rough(self, mean: Array, gap: Array) -> Self:
        alpha, beta = rough_concentration(mean, gap)
        model = self._fill(alpha=alpha if self.beta is None else mean[0] / mean[1] * self.beta)
        return model._fill(beta=beta if self.alpha is None else mean[1] / mean[0] * self.alpha)

    def _statistics(self, rows: Rows) -> LogMoments:
        return self._dirichlet()._statistics(_with_complements(rows))

    def _log_ratio(self, anchor: Self, statistics: LogMoments) -> Array:
        return self._dirichlet()._log_ratio(anchor._dirichlet(), statistics)

    def _own_log_likelihood(self, statistics: LogMoments) -> Array:
        pair = self._dirichlet()
        at_mean = statistics.weight * pair.log_prob(pair.mean)
        return at_mean + statistics.gain_over_mean(pair.concentration)

    def _estimate(self, statistics: LogMoments, template: Self) -> Self:
        mean, gap = statistics.mean_and_gap(self._dirichlet().mean)
        guess = template._rough(mean, gap)._dirichlet().concentration
        free = jnp.array([template.alpha is None, template.beta is None])
        alpha, beta = best_concentration(mean, gap, guess, free)
        return template._fill(alpha=alpha, beta=beta)

    def _standardized_change(self, other: Self) -> Array:
        return self._dirichlet()._standardized_change(other._dirichlet())

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.mean[None], jnp.sqrt(self.variance)[None]


def _with_complements(rows: Rows) -> Rows:
    return rows.replace(x=jnp.stack([rows.x, 1 - rows.x], -1))
