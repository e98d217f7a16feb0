"""The protocol that every domain follows, and the domain of a value that is shared."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]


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


real = Domain()
