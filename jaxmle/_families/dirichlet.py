"""The Dirichlet distribution."""

from typing import Any, NamedTuple, Self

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

_MAX_STEPS = 500


class Dirichlet(Distribution):
    """Proportions that sum to 1, with means in the ratios of `concentration`.

    Proportions that were rounded are rescaled to sum to 1. The estimate reproduces each
    column's geometric mean.
    """

    concentration: Array = parameter(domains.positive, ndim=1)

    event_ndim = 1
    support = domains.open_simplex
    _estimator = Estimator.CLOSED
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
        return self._fill(concentration=rough_concentration(mean, gap))

    def _statistics(self, rows: Rows) -> LogMoments:
        return log_moments(rows, _shares(rows.x), self.mean)

    def _log_ratio(self, anchor: Self, statistics: LogMoments) -> Array:
        mean, gap = statistics.mean_and_gap(anchor.mean)
        both = jnp.stack([self.concentration, anchor.concentration])
        new, old = _log_density(both, mean) - jnp.sum(both * gap, -1)
        return statistics.weight * (new - old)

    def _estimate(self, statistics: LogMoments, template: Self) -> Self:
        mean, gap = statistics.mean_and_gap(self.mean)
        guess = rough_concentration(mean, gap)
        return template._fill(concentration=best_concentration(mean, gap, guess, free=True))

    def _standardized_change(self, other: Self) -> Array:
        old, new = self.concentration, other.concentration
        means = jnp.sqrt(old) * (other.mean - self.mean) / self.mean
        return jnp.concatenate([means, (new - old) / old / 2])

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.mean, jnp.sqrt(self.mean / (self.concentration.sum() + 1))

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


def rough_concentration(mean: Array, gap: Array) -> Array:
    total = (len(mean) - 1) / (2 * jnp.sum(mean * gap))
    # A sparse column's mean is mostly chance, but its concentration is about 1 / gap.
    return jnp.where(gap > 1, (1 - mean / 2) / gap, total * mean)


class _Iterate(NamedTuple):
    concentration: Array
    moving: Array
    steps: Array


def best_concentration(mean: Array, gap: Array, guess: Array, free: Any) -> Array:
    """Newton's method in the `free` entries. The Hessian is a diagonal plus a constant.

    Large concentrations leave their total ill-determined beside their ratios, so the step in the
    total is put together from small terms that do not cancel.
    """

    def improve(state: _Iterate) -> _Iterate:
        a = state.concentration
        both = jnp.append(a, a.sum())
        excess, bend = jax.jvp(special.log_minus_digamma, (both,), (both,))
        shortfall = -both * bend / (1 - bend)  # a − 1 / ψ′(a)
        fitted, small_terms = both[-1] * mean, excess[:-1] - excess[-1] - gap
        slope = small_terms - special.log_ratio(a, fitted)
        pull = a * small_terms - special.poisson_deviance(a, fitted) - shortfall[:-1] * slope
        stiffness = jnp.where(free, shortfall[:-1], a).sum() - shortfall[-1]
        common = jnp.where(free, pull, a - fitted).sum() / stiffness
        change = jnp.where(free, (slope + common) / (1 - bend[:-1]), 0)
        moving = jnp.abs(change).max() > jnp.finfo(a.dtype).eps ** 0.5
        # The likelihood is nearer a parabola in 1 / a than in a.
        return _Iterate(a / (1 - change.clip(-4, 0.8)), moving, state.steps + 1)

    # ψ(a) is about −1 / a for a small a, so no entry is far below this, whatever its mean.
    least = 0.5 / (1 / guess.sum() + gap - jnp.log(mean))
    first = _Iterate(
        jnp.where(free, jnp.maximum(guess, least), guess), jnp.array(True), jnp.int32(0)
    )
    last = jax.lax.while_loop(lambda s: s.moving & (s.steps < _MAX_STEPS), improve, first)
    return jnp.where(last.moving, jnp.nan, last.concentration)
