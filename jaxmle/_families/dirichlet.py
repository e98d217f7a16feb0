"""The Dirichlet distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.log_moments import LogMoments, log_moments, sample_mean_and_gap
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class Dirichlet(Distribution):
    """Proportions that sum to 1, with means in the ratios of `concentration`.

    Proportions that were rounded are rescaled to sum to 1. Newton's method finds the estimate
    from each column's arithmetic and geometric mean.
    """

    concentration: Array = parameter(domains.positive, ndim=1)

    event_ndim = 1
    support = domains.open_simplex
    _estimator = Estimator.SUFFICIENT
    _spike = ("concentration",)

    def log_prob(self, x: Array) -> Array:
        return _log_density(self.concentration, x)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        shape += self.concentration.shape
        logs = draws.log_unit_gamma(key, self.concentration, shape, self._dtype)
        return draws.positive(jax.nn.softmax(logs + jnp.log(self.mean)))

    @property
    def mean(self) -> Array:
        return _shares(self.concentration)

    @property
    def variance(self) -> Array:
        total = self.concentration.sum(-1, keepdims=True)
        return self.mean * (total - self.concentration) / total / (total + 1)

    def _start(self, rows: Rows) -> Self:
        mean, gap = sample_mean_and_gap(rows, _shares(rows.x))
        total = (len(mean) - 1) / (2 * jnp.sum(mean * gap))
        # A sparse column's mean is mostly chance, but its concentration is about 1 / gap.
        return self._fill(concentration=jnp.where(gap > 1, (1 - mean / 2) / gap, total * mean))

    def _statistics(self, rows: Rows) -> LogMoments:
        return log_moments(rows, _shares(rows.x), self.mean)

    def _log_ratio(self, anchor: Self, statistics: LogMoments) -> Array:
        mean, gap = statistics.mean_and_gap(anchor.mean)
        both = jnp.stack([self.concentration, anchor.concentration])
        new, old = _log_density(both, mean) - jnp.sum(both * gap, -1)
        return statistics.weight * (new - old)

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        if rows.x.shape[-1] < 2:
            raise ValueError("Dirichlet needs two columns or more. For one proportion, use Beta.")
        return self, rows


def tail_sums(values: Array) -> Array:
    """Each entry of the last axis plus all those after it."""
    return jax.lax.cumsum(values, values.ndim - 1, reverse=True)


def _shares(values: Array) -> Array:
    return values / values.sum(-1, keepdims=True)


@special.elementwise
def _log_density(concentration: Array, x: Array) -> Array:
    """Each proportion's share of what the earlier ones leave is an independent beta."""
    left = tail_sums(x)
    share, rest = (divide(part, left[..., :-1]) for part in (x[..., :-1], left[..., 1:]))
    a, b = concentration[..., :-1], tail_sums(concentration)[..., 1:]
    betas = special.binomial_deviance(a, b, share, rest) + special.log_beta_remainder(a, b)
    return -betas.sum(-1) - jnp.log(x / left[..., :1]).sum(-1)
