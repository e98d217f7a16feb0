"""The gamma distribution."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.log_moments import LogMoments, log_moments, sample_mean_and_gap
from jaxmle._families.roots import newton_root
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class Gamma(Distribution):
    """The gamma distribution with shape `concentration` and mean concentration / rate.

    The estimates solve log(concentration) − ψ(concentration) = log(mean) − mean(log), and
    reproduce the mean.
    """

    concentration: Array = parameter(domains.positive)
    rate: Array = parameter(domains.positive)

    support = domains.positive
    _estimator = Estimator.CLOSED
    _spike = ("rate", "concentration")

    def log_prob(self, x: Array) -> Array:
        return special.gamma_log_density(self.concentration, self.rate, x)

    def log_cdf(self, x: Array) -> Array:
        return special.log_gammainc(self.concentration, self.rate, x)

    def log_sf(self, x: Array) -> Array:
        return special.log_gammaincc(self.concentration, self.rate, x)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        logs = draws.log_unit_gamma(key, self.concentration, shape + self._batch_shape, self._dtype)
        return draws.positive(self.mean * jnp.exp(logs))

    @property
    def mean(self) -> Array:
        return divide(self.concentration, self.rate)

    @property
    def variance(self) -> Array:
        return self.mean / self.rate

    def _start(self, rows: Rows) -> Self:
        mean, gap = sample_mean_and_gap(rows, rows.x)
        guess = _rough_concentration(gap) if self.rate is None else self.rate * mean
        model = self._fill(concentration=guess)
        return model._fill(rate=model.concentration / mean)

    def _statistics(self, rows: Rows) -> LogMoments:
        return log_moments(rows, rows.x, self.mean)

    def _log_ratio(self, anchor: Self, statistics: LogMoments) -> Array:
        mean, gap = statistics.mean_and_gap(anchor.mean)
        a, rate = (
            jnp.stack([self.concentration, anchor.concentration]),
            jnp.stack([self.rate, anchor.rate]),
        )
        new, old = special.gamma_log_density(a, rate, mean) - a * gap
        return statistics.weight * (new - old)

    def _own_log_likelihood(self, statistics: LogMoments) -> Array:
        at_mean = statistics.weight * self.log_prob(self.mean)
        return at_mean + statistics.gain_over_mean(self.concentration)

    def _estimate(self, statistics: LogMoments, template: Self) -> Self:
        mean, gap = statistics.mean_and_gap(self.mean)
        if template.concentration is not None:
            return template._fill(rate=template.concentration / mean)
        if template.rate is not None:
            return template._fill(concentration=_concentration_at_rate(template.rate * mean, gap))
        concentration = _concentration(gap)
        return template._fill(concentration=concentration, rate=concentration / mean)

    def _standardized_change(self, other: Self) -> Array:
        mean = jnp.sqrt(self.concentration) * (other.mean - self.mean) / self.mean
        return jnp.stack([mean, (other.concentration - self.concentration) / self.concentration])

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.mean[None], jnp.sqrt(self.concentration)[None] / self.rate


def _rough_concentration(gap: Array) -> Array:
    """Within 1.5%, from log a − ψ(a) ≈ (3a + 1) / (a (6a + 1))."""
    root = jnp.hypot(gap - 3, jnp.sqrt(24 * gap))
    return jnp.where(gap < 3, (3 - gap + root) / (12 * gap), 2 / (root + jnp.abs(gap - 3)))


def _concentration(gap: Array) -> Array:
    spread = jnp.where(gap == 0, 1, gap)
    root = newton_root(
        lambda a: spread / special.log_minus_digamma(a) - 1, _rough_concentration(spread), 3
    )
    return jnp.where(gap == 0, jnp.inf, root)


def _concentration_at_rate(scaled_mean: Array, gap: Array) -> Array:
    """The root of ψ(a) = log(scaled_mean) − gap."""
    target = jnp.log(scaled_mean) - gap
    small = target < -2.22
    guess = jnp.where(small, -1 / (jnp.minimum(target, -2) + np.euler_gamma), jnp.exp(target) + 0.5)
    return newton_root(
        lambda a: special.log_ratio(a, scaled_mean) - special.log_minus_digamma(a) + gap, guess, 6
    )
