"""The generalised extreme value distribution."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.quantiles import mean_deviation, quantiles
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide

_SPACING = 1.5
_VARIATES = (0.6 - _SPACING, 0.6, 0.6 + _SPACING)
"""Gumbel variates. The gaps between their quantiles grow by exp(spacing · concentration)."""
_CHANCE = 1.2
"""A start puts this much of the concentration, over √rows, down to chance."""
_REACH = 0.5
"""How much of the way to an end of the support a start lets its sample go: other rows go on."""


class GEV(Distribution):
    """The limit of maxima: P(X ≤ x) = exp(−(1 + ξz)^(−1/ξ)), where z = (x − loc) / scale.

    ξ is `concentration`. A positive one gives a heavy upper tail, 0 the Gumbel, and a negative one
    an upper bound; SciPy's `c` is −ξ. Newton's method starts from three quantiles.
    """

    loc: Array = parameter(domains.real)
    scale: Array = parameter(domains.positive)
    concentration: Array = parameter(domains.real)

    _spike = ("loc", "scale")

    def log_prob(self, x: Array) -> Array:
        inside, y = self._gumbel_variate(x)
        log_prob = -(1 + self.concentration) * y - special.bounded_exp(-y) - jnp.log(self.scale)
        return jnp.where(inside, log_prob, -jnp.inf)

    def log_cdf(self, x: Array) -> Array:
        inside, y = self._gumbel_variate(x)
        return jnp.where(inside, -special.bounded_exp(-y), jnp.where(x > self.loc, 0, -jnp.inf))

    def log_sf(self, x: Array) -> Array:
        inside, y = self._gumbel_variate(x)
        return jnp.where(inside, special.log1mexp_exp(-y), jnp.where(x > self.loc, -jnp.inf, 0))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        y = draws.gumbel(key, shape + self._batch_shape, self._dtype)
        return self.loc + self.scale * special.expm1_over(y, self.concentration)

    @property
    def mean(self) -> Array:
        return self.loc + self.scale * _standard_mean(self.concentration)

    @property
    def variance(self) -> Array:
        variance = self.scale**2 * standard_variance(self.concentration)
        return jnp.broadcast_to(variance, self._batch_shape)

    def _gumbel_variate(self, x: Array) -> tuple[Array, Array]:
        """Whether `x` is in the support, and there the standard Gumbel value of equal rank."""
        z = divide(x - self.loc, self.scale)
        inside = self.concentration * z > -1
        return inside, special.log1p_over(jnp.where(inside, z, 0), self.concentration)

    def _start(self, rows: Rows) -> Self:
        low, middle, high = quantiles(rows, rows.x, tuple(np.exp(-np.exp(-np.array(_VARIATES)))))
        growth = jnp.nan_to_num(jnp.log((high - middle) / (middle - low))) / _SPACING
        chance = _CHANCE / jnp.sqrt(jnp.sum(rows.weight > 0, dtype=rows.dtype))
        growth -= growth.clip(-chance, chance)
        spread = jnp.where(high > low, high - low, mean_deviation(rows, rows.x, middle))
        # Three quantiles may suggest an upper end that the largest value belies.
        lowest = -(_REACH * spread / 2 / (rows.x.max() - low)).clip(max=0.4)
        xi = self._fill(concentration=growth.clip(lowest, 2)).concentration
        z = special.expm1_over(jnp.asarray(_VARIATES, rows.dtype), xi)
        model = self._fill(concentration=xi, scale=spread / (z[2] - z[0]))
        model = model._fill(loc=middle - model.scale * z[1])
        return model._covering(rows.x.min(), rows.x.max(), self)

    def _covering(self, lowest: Array, highest: Array, template: Self) -> Self:
        """This model, with one free parameter changed so that the range is well inside it."""
        below, above = (self.loc - lowest) / self.scale, (highest - self.loc) / self.scale
        xi = self.concentration
        if template.scale is not None and template.loc is not None:
            xi = xi.clip(-_REACH / above.clip(0), _REACH / below.clip(0))
            return template._fill(concentration=xi)
        most_below = 1 / jnp.maximum(-1 / special.expm1_over(-3, xi), xi / _REACH)
        most_above = _REACH / jnp.abs(jnp.minimum(xi, 0))
        if template.scale is None:
            widening = jnp.maximum(below / most_below, above / most_above).clip(1)
            return self._replace(scale=self.scale * widening)
        shift = jnp.maximum(jnp.minimum(most_below - below, 0), above - most_above)
        return self._replace(loc=self.loc + self.scale * shift)

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        xi = self.concentration
        mode = self.loc + self.scale * special.expm1_over(-jnp.log1p(xi), xi)
        width = self.scale * (1 + xi) ** -jnp.maximum(xi + 0.5, 0)
        return mode[None], jnp.where(self._rests_on_an_end(rows), 0, width)[None]

    def _rests_on_an_end(self, rows: Rows) -> Array:
        """Whether an end of the support can near a row with no bound on the likelihood."""
        xi, count = self.concentration, jnp.sum(rows.weight > 0, dtype=rows.dtype)
        # A heavy tail draws the lower end up to a row, until rounding or the steps run out.
        room = self.scale + xi * (rows.x.min() - self.loc)
        least = 0.01 * self.scale / count**2 + 4 * jnp.finfo(xi.dtype).eps * xi * jnp.abs(self.loc)
        return (xi < -0.99) | (xi > count - 1) | ((xi > 1) & (room >= 0) & (room < least))

    def _explain(self, template: Self, rows: Rows) -> str | None:
        constant = jnp.ptp(rows.x) == 0
        if template.concentration is not None or constant or not self._rests_on_an_end(rows):
            return super()._explain(template, rows)
        return (
            f"The concentration runs to {float(self.concentration):.3g}, where the likelihood "
            "grows without bound as an end of the support nears the outermost value. Hold the "
            "concentration, give it a prior, or use Gumbel."
        )


def _standard_mean(xi: Array) -> Array:
    """(Γ(1 − ξ) − 1) / ξ."""
    log_gamma_over_xi = np.euler_gamma + xi * special.log_factorial_bend(-xi)
    return jnp.where(xi >= 1, jnp.inf, special.expm1_over(log_gamma_over_xi, xi))


def standard_variance(xi: Array) -> Array:
    """(Γ(1 − 2ξ) − Γ(1 − ξ)²) / ξ²."""
    once, twice = special.log_factorial_bend(jnp.stack([-xi, -2 * xi]))
    gamma_squared = jnp.exp(2 * xi * (np.euler_gamma + xi * once))
    variance = gamma_squared * special.expm1_over(4 * twice - 2 * once, xi**2)
    return jnp.where(xi >= 0.5, jnp.inf, variance)
