"""A continuous family restricted to an interval."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Domain, Shape
from jaxmle._core.intervals import log_mass
from jaxmle._core.node import constant, show
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._families.moments import centre_and_spread
from jaxmle._models.bisection import first_true
from jaxmle._models.composite import Composite
from jaxmle._numerics.special.rules import by_precision

DRIFTED = (
    "The likelihood keeps rising as the family's mass leaves the interval: the data look like a "
    "far tail, or are too flat for this family. Hold a parameter, or add a prior=."
)
_LEAST_BEND = 0.025, 0.01
"""In float32 and float64: with less bend across the data, no solver can tell a log-density from
its limit."""


class Truncated(Distribution):
    """The values of `family` that fall in [lower, upper], where the others leave no trace.

    If the others are counted, the data are `Censored` instead. The family needs `log_cdf` and
    `log_sf`, and may be a `Regression`. The bounds are never estimated.
    """

    family: Any
    lower: Array = constant(domains.extended_real, default=-math.inf)
    upper: Array = constant(domains.extended_real, default=math.inf)

    def __post_init__(self) -> None:
        _check_family(self.family)
        if self.lower is None or self.upper is None:
            raise TypeError("Truncated's bounds are never estimated. Use -inf or inf for no bound.")
        super().__post_init__()
        if any(isinstance(bound, jax.core.Tracer) for bound in (self.lower, self.upper)):
            return
        low, high = self.support.bounds
        if not np.all(np.maximum(self.lower, low) < np.minimum(self.upper, high)):
            raise ValueError(
                f"Truncated needs lower < upper, and room for {self.support.description}, but the "
                f"bounds are {show(self.lower)} and {show(self.upper)}."
            )

    @property
    def support(self) -> Domain:  # type: ignore[override]
        return self.family.support

    def given(self, covariates: Any, offset: Any = None) -> Self:
        """For a truncated `Regression`: the distribution of each row."""
        return self._replace(family=self.family.given(covariates, offset))

    def log_prob(self, x: Array, **data: Any) -> Array:
        model, inside = self._at(data), self._holds(x)
        log_probs = model.family.log_prob(jnp.where(inside, x, self._inner_point))
        return jnp.where(inside, log_probs - model._log_mass(self.lower, self.upper), -jnp.inf)

    def log_cdf(self, x: Array, **data: Any) -> Array:
        share = self._at(data)._log_share(self.lower, self._strictly_inside(x, self.upper))
        return jnp.where(x <= self.lower, -jnp.inf, share)

    def log_sf(self, x: Array, **data: Any) -> Array:
        share = self._at(data)._log_share(self._strictly_inside(x, self.lower), self.upper)
        return jnp.where(x >= self.upper, -jnp.inf, share)

    def sample(self, key: Array, shape: Shape = (), **data: Any) -> Array:
        """By inverting the nearer tail in logs, which is exact however little mass is left."""
        model = self._at(data)
        level = draws.open_uniform(key, shape + model._batch_shape, model._dtype)
        left, (low, high) = level < 0.5, model._bounds
        target = jnp.log(jnp.where(left, level, 1 - level)) + model._log_mass(low, high)

        def excess(x: Array) -> Array:
            tail = model._log_mass(jnp.where(left, low, x), jnp.where(left, x, high))
            return jnp.where(left, tail - target, target - tail)

        ends = (jnp.full_like(level, lax.stop_gradient(end)) for end in (low, high))
        x = first_true(lambda x: excess(x) >= 0, *ends)
        # The draws move with the parameters, as the implicit function theorem says.
        slope, error = lax.stop_gradient(jnp.exp(target - model.family.log_prob(x))), excess(x)
        return x - jnp.nan_to_num(slope * (error - lax.stop_gradient(error)))

    def _at(self, data: dict[str, Any]) -> Self:
        if not self._keywords and data:
            raise ValueError(f"{next(iter(data))}= is for a Regression, and this model has none.")
        return self.given(**{"covariates": None, **data}) if self._keywords else self

    def _holds(self, x: Array) -> Array:
        return (x >= self.lower) & (x <= self.upper)

    def _strictly_inside(self, x: Array, otherwise: Array) -> Array:
        return jnp.where((x > self.lower) & (x < self.upper), x, otherwise)

    @property
    def _inner_point(self) -> Array:
        """A finite point of the interval, to stand in for those that would spoil a gradient."""
        low, high = lax.stop_gradient(self._bounds)
        origin = self.support.origin(low)
        return jnp.where(
            low > self.support.bounds[0],
            low,
            jnp.where(high < self.support.bounds[1], high, origin),
        )

    def _log_mass(self, lower: Array, upper: Array) -> Array:
        return log_mass(self.family, lower, upper, self._inner_point)

    def _log_share(self, lower: Array, upper: Array) -> Array:
        return jnp.minimum(self._log_mass(lower, upper) - self._log_mass(self.lower, self.upper), 0)

    def _log_probs(self, rows: Rows) -> Array:
        possible, within = self._accepts(rows), self._within(rows)
        # Without covariates, every row has the same mass.
        some = within if self._keywords else within.take(slice(1))
        limits = tuple(jnp.full_like(some.x, bound) for bound in (self.lower, self.upper))
        mass = self.family._log_probs(some.replace(bounds=limits))
        possible &= mass > -jnp.inf
        return jnp.where(possible, self.family._log_probs(within) - mass, -jnp.inf)

    def _within(self, rows: Rows) -> Rows:
        """The rows' intervals cut to the bounds, and a stand-in for each value outside them."""
        rows = rows.replace(x=jnp.where(self._holds(rows.x), rows.x, self._inner_point))
        if rows.bounds is None:
            return rows
        lower, upper = rows.bounds
        lower, upper = (
            jnp.where(lower < self.lower, self.lower, lower),
            jnp.where(upper > self.upper, self.upper, upper),
        )
        return rows.replace(bounds=(jnp.minimum(lower, upper), upper))

    def _start(self, rows: Rows) -> Self:
        return self._replace(family=self.family._start(self._within(rows)))

    def _accepts(self, rows: Rows) -> Array:
        exact = True if rows.bounds is None else rows.bounds[0] == rows.bounds[1]
        return super()._accepts(rows) & jnp.where(exact, self._holds(rows.x), True)

    def _describe_support(self) -> str:
        bounds = f"from {show(self.lower)} to {show(self.upper)}"
        return f"{self.family._describe_support()} {bounds}"

    @property
    def _bounds(self) -> tuple[Any, Any]:
        low, high = self.family._bounds
        return jnp.maximum(self.lower, low), jnp.minimum(self.upper, high)

    @property
    def _keywords(self) -> frozenset[str]:
        return self.family._keywords

    def _off_centre(self, rows: Rows) -> Self:
        return self._replace(family=self.family._off_centre(rows))

    def _spike_names(self) -> tuple[str, ...]:
        return self.family._spike_names()

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        return self.family._width(rows)

    def _is_unidentified(self, rows: Rows) -> Array | bool:
        return self.family._is_unidentified(rows)

    def _has_drifted(self, rows: Rows) -> Array | bool:
        # Far out, families become exponential on the line and power laws on the half-line.
        model = self.given(rows.covariates, rows.offset) if self._keywords else self
        support, x = self.support.interior, self._within(rows).x
        origin = support.origin(x[0])
        steps = jnp.nan_to_num(support.step_to(origin, x), posinf=0, neginf=0)
        centre, spread = centre_and_spread(rows, steps, None)
        points = support.move(origin, centre + spread * jnp.array([[-1], [0], [1]], x.dtype))
        before, middle, after = model.family.log_prob(points)
        straight = jnp.abs(before + after - 2 * middle) < by_precision(x, *_LEAST_BEND)
        return jnp.all(straight & (model._log_mass(self.lower, self.upper) < -math.log(2)))

    def _explain(self, template: Self, rows: Rows) -> str | None:
        if not template._is_unidentified(rows) and self._has_drifted(rows):
            return DRIFTED
        return self.family._explain(template.family, rows)


def _check_family(family: Any) -> None:
    if not isinstance(family, Distribution):
        raise TypeError(f"Truncated takes a family, such as Normal(), not {family!r}.")
    if family.event_ndim or family.support.discrete or family._is_opaque:
        raise ValueError(f"Truncated needs a continuous family of one column, not {family!r}.")
    if isinstance(family, Composite):
        raise ValueError(
            "Truncate the components, as in Mixture(Truncated(Normal(), lower=0), 2). That gives "
            "the same distributions, with the weights that hold inside the interval."
        )
