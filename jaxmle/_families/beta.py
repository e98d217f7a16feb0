"""The beta distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families.dirichlet import Dirichlet
from jaxmle._families.log_moments import LogMoments
from jaxmle._numerics import special


class Beta(Distribution):
    """A proportion with density in proportion to x^(alpha − 1) (1 − x)^(beta − 1).

    Newton's method finds the estimates from the arithmetic and geometric means of x and 1 − x.
    """

    alpha: Array = parameter(domains.positive)
    beta: Array = parameter(domains.positive)

    support = domains.open_unit_interval
    _estimator = Estimator.SUFFICIENT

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
        return Dirichlet()._replace(concentration=both)  # type: ignore[call-arg]

    def _start(self, rows: Rows) -> Self:
        template = Dirichlet()  # type: ignore[call-arg]
        alpha, beta = template._start(_with_complements(rows)).concentration
        model = self._fill(alpha=alpha if self.beta is None else alpha / beta * self.beta)
        return model._fill(beta=beta / alpha * model.alpha)

    def _statistics(self, rows: Rows) -> LogMoments:
        return self._dirichlet()._statistics(_with_complements(rows))

    def _log_ratio(self, anchor: Self, statistics: LogMoments) -> Array:
        return self._dirichlet()._log_ratio(anchor._dirichlet(), statistics)


def _with_complements(rows: Rows) -> Rows:
    return rows.replace(x=jnp.stack([rows.x, 1 - rows.x], -1))
