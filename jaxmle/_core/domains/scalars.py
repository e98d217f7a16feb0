"""Domains of single numbers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.domains.base import Domain


class Positive(Domain):
    description = "a positive number"
    bounds = (0.0, math.inf)
    max_step = 3.0

    def origin(self, like: Array) -> Array:
        return jnp.ones_like(like)

    def move(self, value: Array, step: Array) -> Array:
        return value * jnp.exp(step)

    def step_to(self, value: Array, target: Array) -> Array:
        return jnp.log(target / value)

    def resolution(self, value: Array) -> Array:
        return jnp.ones(self.step_shape(value.shape), value.dtype)


class StandardDeviation(Positive):
    """A positive number that pools as a variance does."""

    def pool(self, values: Array, counts: Array) -> Array:
        return jnp.sqrt(super().pool(values**2, counts))


class NonNegative(Positive):
    description = "a number that is not negative"
    closed = True
    max_step = math.inf

    def contains(self, value: Any) -> Any:
        return (value >= 0) & (value < math.inf)

    @property
    def interior(self) -> Domain:
        return positive

    def move(self, value: Array, step: Array) -> Array:
        return (jnp.sqrt(value) + step / 2) ** 2

    def resolution(self, value: Array) -> Array:
        return jnp.sqrt(value)

    def snap(self, value: Array, reach: Array | float) -> Array:
        return jnp.where(value <= reach, 0, value)


class PositiveOrInfinite(NonNegative):
    """For a parameter whose limit at infinity is a distribution too, such as Student's df."""

    description = "a positive number or infinity"

    def contains(self, value: Any) -> Any:
        return value > 0

    def move(self, value: Array, step: Array) -> Array:
        # Stop where the second derivative of the reciprocal still fits the dtype.
        least = float(jnp.finfo(value.dtype).tiny) ** 0.3
        return 1 / (super().move(jnp.maximum(1 / value - least, 0), step) + least)

    def resolution(self, value: Array) -> Array:
        return jax.lax.rsqrt(value)

    def snap(self, value: Array, reach: Array | float) -> Array:
        return jnp.where(value * reach >= 1, jnp.inf, value)


class OpenUnitInterval(Positive):
    description = "a number strictly between 0 and 1"
    bounds = (0.0, 1.0)

    def origin(self, like: Array) -> Array:
        return jnp.full_like(like, 0.5)

    def move(self, value: Array, step: Array) -> Array:
        return jax.nn.sigmoid(jax.scipy.special.logit(value) + step)

    def step_to(self, value: Array, target: Array) -> Array:
        return jax.scipy.special.logit(target) - jax.scipy.special.logit(value)

    def resolution(self, value: Array) -> Array:
        return 1 / (1 - value)


class UnitInterval(OpenUnitInterval):
    description = "a number from 0 to 1"
    closed = True
    max_step = 1.0

    def contains(self, value: Any) -> Any:
        return (value >= 0) & (value <= 1)

    @property
    def interior(self) -> Domain:
        return open_unit_interval

    def move(self, value: Array, step: Array) -> Array:
        yes, no = jnp.sqrt(value), jnp.sqrt(1 - value)
        yes, no = (yes + no * step / 2) ** 2, (no - yes * step / 2) ** 2
        return yes / (yes + no)

    def resolution(self, value: Array) -> Array:
        return jnp.sqrt(value / (1 - value + jnp.finfo(value.dtype).eps))

    def snap(self, value: Array, reach: Array | float) -> Array:
        return jnp.where(jnp.minimum(value, 1 - value) <= reach, jnp.round(value), value)


class Count(NonNegative):
    """For data and constants only."""

    description = "a whole number that is not negative"
    discrete = True

    def contains(self, value: Any) -> Any:
        return super().contains(value) & (value == value.round())


class Binary(Count):
    description = "0 or 1"
    bounds = (0.0, 1.0)

    def contains(self, value: Any) -> Any:
        return (value == 0) | (value == 1)


class ExtendedReal(Domain):
    """For constants only."""

    description = "a number"

    def contains(self, value: Any) -> Any:
        return value == value


positive = Positive()
standard_deviation = StandardDeviation()
nonnegative = NonNegative()
positive_or_infinite = PositiveOrInfinite()
open_unit_interval = OpenUnitInterval()
unit_interval = UnitInterval()
count = Count()
binary = Binary()
extended_real = ExtendedReal()
