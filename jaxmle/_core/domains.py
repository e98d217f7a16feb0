"""The sets that parameters and data live in.

A parameter declares its domain once. The domain checks values, counts the free coordinates and
says how to move from one valid value to another by an unconstrained step.

Closed domains are *folded*: they square a coordinate, so that a maximum on the edge is an
ordinary stationary point which every solver can reach. Their `interior` uses logs and logits.
"""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._numerics import linalg

Shape = tuple[int, ...]

_SUM_TOLERANCE = 1e-5
"""Per entry, so that proportions rounded to five decimals sum to one."""


@dataclasses.dataclass(frozen=True)
class Domain:
    """The real numbers, and the protocol that the other domains follow.

    Values may have leading axes. A step has the shape `step_shape(value.shape)`.
    """

    description: ClassVar[str] = "a finite number"
    ndim: ClassVar[int] = 0
    """How many trailing axes one value spans."""
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    discrete: ClassVar[bool] = False
    closed: ClassVar[bool] = False
    """Whether a maximum may lie on the edge."""
    max_step: ClassVar[float] = math.inf
    """The longest step that a local model of the likelihood is trusted for."""

    def contains(self, value: Any) -> Any:
        """Whether each value belongs; for NumPy and JAX arrays."""
        return (value > self.bounds[0]) & (value < self.bounds[1])

    @property
    def interior(self) -> "Domain":
        """The domain without its edge, on which `move` is one to one."""
        return self

    def origin(self, like: Array) -> Array:
        """A value well inside the domain, with the shape and dtype of `like`."""
        return jnp.zeros_like(like)

    def step_shape(self, shape: Shape) -> Shape:
        return shape

    def move(self, value: Array, step: Array) -> Array:
        return value + step

    def step_to(self, value: Array, target: Array) -> Array:
        """The inverse of `move`, for domains that are not closed."""
        return target - value

    def resolution(self, value: Array) -> Array:
        """The length of a step that rounding would hide, in units of the dtype's epsilon."""
        return jnp.abs(value)

    def project(self, value: Array, near: Array) -> Array:
        """Make an extrapolation valid: it may go 90% of the way from `near` to an edge."""
        low, high = (0.9 * bound + 0.1 * near for bound in self.bounds)
        return jnp.clip(value, low, high)

    def snap(self, value: Array, reach: Array | float) -> Array:
        """Put values that are within `reach` of a closed edge on it."""
        return value

    def on_edge(self, value: Array) -> Array:
        """Which entries lie on a closed edge."""
        return self.closed & ((value == self.bounds[0]) | (value == self.bounds[1]))

    def pool(self, values: Array, counts: Array) -> Array:
        """The one value that best stands for several, each estimated from `counts` rows."""
        counts = counts.reshape(counts.shape + (1,) * (values.ndim - counts.ndim))
        return jnp.sum(counts / counts.sum(0) * values, 0)

    def tie(self, values: Array, counts: Array, previous: Array) -> Array:
        """Bring separate estimates for a mixture's components into a domain that links them."""
        return values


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


class OpenSimplex(Positive):
    description = "a vector of positive numbers that sum to 1"
    ndim = 1
    bounds = (0.0, 1.0)

    def contains(self, value: Any) -> Any:
        return (value > 0).all(-1) & _sums_to_one(value)

    def origin(self, like: Array) -> Array:
        return jnp.full_like(like, 1 / like.shape[-1])

    def step_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def move(self, value: Array, step: Array) -> Array:
        return _normalize(value * jax.nn.softmax(_prepend_zero(step)))

    def step_to(self, value: Array, target: Array) -> Array:
        logits = jnp.log(target / value)
        return logits[..., 1:] - logits[..., :1]

    def project(self, value: Array, near: Array) -> Array:
        return _normalize(super().project(value, near))


class Simplex(OpenSimplex):
    description = "a vector of non-negative numbers that sum to 1"
    closed = True
    max_step = 1.0

    def contains(self, value: Any) -> Any:
        return (value >= 0).all(-1) & _sums_to_one(value)

    @property
    def interior(self) -> Domain:
        return open_simplex

    def move(self, value: Array, step: Array) -> Array:
        # The square roots lie on a sphere. A reflection turns the step into a tangent there.
        root, step = jnp.sqrt(value), _prepend_zero(step / 2)
        mirror = root.at[..., 0].add(1)
        tangent = step - mirror * jnp.sum(mirror * step, -1, keepdims=True) / mirror[..., :1]
        return _normalize((root + tangent) ** 2)

    def resolution(self, value: Array) -> Array:
        return jnp.sqrt(value[..., 1:])

    def on_edge(self, value: Array) -> Array:
        return value == 0

    def snap(self, value: Array, reach: Array | float) -> Array:
        near = value <= reach
        moved = jnp.any(near & (value > 0), -1, keepdims=True)
        return jnp.where(moved, _normalize(jnp.where(near, 0, value)), value)


class PositiveDefinite(Positive):
    description = "a symmetric positive definite matrix"
    ndim = 2
    bounds = Domain.bounds
    max_step = 1.0

    def contains(self, value: Any) -> Any:
        """Only for NumPy arrays."""
        variances = np.diagonal(value, axis1=-2, axis2=-1)
        if value.shape[-1] != value.shape[-2] or not np.isfinite(value).all():
            return np.False_
        if (variances <= 0).any():
            return np.False_
        correlation = value / linalg.outer(variances**0.5, variances**0.5)
        symmetric = np.allclose(correlation, correlation.mT, atol=1e-4)
        return symmetric & (np.linalg.eigvalsh(correlation)[..., 0] > 0)

    def origin(self, like: Array) -> Array:
        return jnp.broadcast_to(jnp.eye(like.shape[-1], dtype=like.dtype), like.shape)

    def step_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], math.comb(shape[-1] + 1, 2))

    def move(self, value: Array, step: Array) -> Array:
        # The step is an LDLᵀ factorization, in the coordinates that whiten `value`.
        size = value.shape[-1]
        lower = self.origin(value).at[..., *np.tril_indices(size, -1)].set(step[..., size:])
        root = linalg.matmul(linalg.cholesky(value)[0], lower) * jnp.exp(step[..., None, :size])
        return linalg.sandwich(root, self.origin(value))

    def step_to(self, value: Array, target: Array) -> Array:
        root = linalg.matmul(linalg.cholesky(value)[1], linalg.cholesky(target)[0])
        scales = linalg.diagonal(root)
        lower = (root / scales[..., None, :])[..., *np.tril_indices(value.shape[-1], -1)]
        return jnp.concatenate([jnp.log(scales), lower], axis=-1)

    def resolution(self, value: Array) -> Array:
        inflation = linalg.diagonal(value) * jnp.sum(linalg.cholesky(value)[1] ** 2, -2)
        return jnp.broadcast_to(inflation.max(-1, keepdims=True), self.step_shape(value.shape))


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


@dataclasses.dataclass(frozen=True)
class Shared(Domain):
    """One value of `base`, repeated along `axis`, which counts from the end."""

    base: Domain
    axis: int

    def __post_init__(self) -> None:
        for name in ("description", "bounds", "closed", "max_step"):
            object.__setattr__(self, name, getattr(self.base, name))

    def contains(self, value: Any) -> Any:
        return self.base.contains(value).all() & np.allclose(value, self.first(value), atol=0)

    @property
    def interior(self) -> Domain:
        return Shared(self.base.interior, self.axis)

    def origin(self, like: Array) -> Array:
        return self.base.origin(like)

    def step_shape(self, shape: Shape) -> Shape:
        axis = len(shape) + self.axis
        return self.base.step_shape((*shape[:axis], 1, *shape[axis + 1 :]))

    def move(self, value: Array, step: Array) -> Array:
        return jnp.broadcast_to(self.base.move(self.first(value), step), value.shape)

    def step_to(self, value: Array, target: Array) -> Array:
        return self.base.step_to(self.first(value), self.first(target))

    def resolution(self, value: Array) -> Array:
        return self.base.resolution(self.first(value))

    def snap(self, value: Array, reach: Array | float) -> Array:
        return self.base.snap(value, reach)

    def project(self, value: Array, near: Array) -> Array:
        return self.base.project(value, near)

    def on_edge(self, value: Array) -> Array:
        return self.base.on_edge(value)

    def pool(self, values: Array, counts: Array) -> Array:
        return self.base.pool(values, counts)

    def tie(self, values: Array, counts: Array, previous: Array) -> Array:
        return jnp.broadcast_to(self.pool(values, counts), values.shape)

    def first(self, value: Any) -> Any:
        return value[..., :1, *[slice(None)] * (-self.axis - 1)]


def _sums_to_one(value: Any) -> Any:
    return abs(value.sum(-1) - 1) <= _SUM_TOLERANCE * value.shape[-1]


def _normalize(value: Array) -> Array:
    return value / value.sum(-1, keepdims=True)


def _prepend_zero(step: Array) -> Array:
    return jnp.pad(step, [(0, 0)] * (step.ndim - 1) + [(1, 0)])


real = Domain()
positive = Positive()
standard_deviation = StandardDeviation()
nonnegative = NonNegative()
positive_or_infinite = PositiveOrInfinite()
open_unit_interval = OpenUnitInterval()
unit_interval = UnitInterval()
open_simplex = OpenSimplex()
simplex = Simplex()
positive_definite = PositiveDefinite()
count = Count()
binary = Binary()
extended_real = ExtendedReal()
