"""The von Mises distribution."""

import math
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
from jaxmle._families.roots import newton_root
from jaxmle._numerics import special
from jaxmle._numerics.fence import fence
from jaxmle._numerics.special.rules import by_precision, polynomial


class Directions(NamedTuple):
    """Weighted sums of the sine, and of one less the cosine, of angles from an anchor's `loc`."""

    weight: Array
    sine: Array
    versine: Array

    def direction(self) -> Array:
        return jnp.arctan2(self.sine, self.weight - self.versine)

    def spread(self, direction: Array) -> Array:
        """The mean versine of the angles from `direction`."""
        turn = _versine(direction) * (self.weight - self.versine) - jnp.sin(direction) * self.sine
        return (self.versine + turn) / self.weight


class VonMises(Distribution):
    """An angle in radians, with density in proportion to exp(concentration · cos(x − loc)).

    Whole turns make no difference to `x`; draws and the estimate of `loc` lie in [−π, π]. `mean`
    and `variance` are the circular ones. The estimates reproduce the mean of the unit vectors.
    """

    loc: Array = parameter(domains.real)
    concentration: Array = parameter(domains.nonnegative)

    _estimator = Estimator.CLOSED

    def log_prob(self, x: Array) -> Array:
        return _log_density(self.concentration, _versine(x - self.loc))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        concentration = jnp.full(shape + self._batch_shape, self.concentration, self._dtype)
        concentration = jax.lax.stop_gradient(concentration)

        def propose(u: Array, v: Array) -> tuple[Array, Array]:
            # A wrapped Cauchy, whose density is in proportion to 1 / (1 + 2 fall).
            angle = 2 * jnp.arctan(jnp.tan(math.pi * (u - 0.5)) / jnp.sqrt(1 + 4 * concentration))
            fall = concentration * _versine(angle)
            return angle, v > (0.5 + fall) * jnp.exp(0.5 - fall)

        return _wrap(self.loc + draws.rejection(key, propose, concentration))

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(_wrap(self.loc), self._batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(_circular_variance(self.concentration), self._batch_shape)

    def _start(self, rows: Rows) -> Self:
        pivot = self._fill(loc=rows.x[jnp.argmax(rows.weight)])
        turn = pivot._statistics(rows).direction()
        model = self._fill(loc=_wrap(pivot.loc + turn))
        spread = rows.mean(_versine(rows.x - model.loc))
        return model._fill(
            concentration=_rough_concentration(jnp.where(spread > 0, spread, 1).clip(max=0.99))
        )

    def _statistics(self, rows: Rows) -> Directions:
        sine, cosine = _sine_and_cosine(_wrap(rows.x - self.loc) / 2)
        return Directions(
            rows.weight.sum(), *(2 * rows.sum(fence(sine * other)) for other in (cosine, sine))
        )

    def _own_log_likelihood(self, statistics: Directions) -> Array:
        return statistics.weight * self.log_prob(self.loc) - self.concentration * statistics.versine

    def _log_ratio(self, anchor: Self, statistics: Directions) -> Array:
        new = _log_density(self.concentration, statistics.spread(self.loc - anchor.loc))
        return statistics.weight * new - anchor._own_log_likelihood(statistics)

    def _estimate(self, statistics: Directions, template: Self) -> Self:
        turn = statistics.direction() if template.loc is None else jnp.zeros_like(self.loc)
        concentration = _concentration(statistics.spread(turn))
        return template._fill(loc=_wrap(self.loc + turn), concentration=concentration)

    def _standardized_change(self, other: Self) -> Array:
        old, new = self.concentration, other.concentration
        turn = _wrap(other.loc - self.loc) * old / jnp.sqrt(2 + old)
        return jnp.stack([turn, (new - old) / jnp.hypot(1, old) / math.sqrt(2)])

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.loc[None], jax.lax.rsqrt(self.concentration + 0.25)[None]


def _versine(angle: Array) -> Array:
    """1 − cos(angle), without cancellation."""
    return 2 * jnp.sin(angle / 2) ** 2


def _sine_and_cosine(angle: Array) -> tuple[Array, Array]:
    """Within a quarter turn of zero, by series, which vectorize where XLA's own do not."""
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(by_precision(angle, 14, 24))]
    return angle * polynomial(terms[1::2], angle**2), polynomial(terms[::2], angle**2)


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


@special.elementwise
def _log_density(concentration: Array, versine: Array) -> Array:
    return -concentration * versine - (special.log_i0e(concentration) + math.log(2 * math.pi))


def _circular_variance(concentration: Array) -> Array:
    """1 − I₁ / I₀."""
    return -jax.jvp(special.log_i0e, (concentration,), (jnp.ones_like(concentration),))[1]


def _rough_concentration(spread: Array) -> Array:
    """Within 7%, for a circular variance in (0, 1]."""
    length = 1 - spread
    return length * (2 - length**2) / (spread * (1 + length))


def _concentration(spread: Array) -> Array:
    uniform = spread >= 1 - 4 * jnp.finfo(spread.dtype).eps
    target = jnp.where(uniform | (spread <= 0), 0.5, spread)
    root = newton_root(
        lambda k: target / _circular_variance(k) - 1, _rough_concentration(target), 4
    )
    return jnp.where(uniform, 0, jnp.where(spread <= 0, jnp.inf, root))
