"""Domains of vectors that sum to one."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.domains.base import Domain, Shape
from jaxmle._core.domains.scalars import Positive

_SUM_TOLERANCE = 1e-5
"""Per entry, so that proportions rounded to five decimals sum to one."""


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


def _sums_to_one(value: Any) -> Any:
    return abs(value.sum(-1) - 1) <= _SUM_TOLERANCE * value.shape[-1]


def _normalize(value: Array) -> Array:
    return value / value.sum(-1, keepdims=True)


def _prepend_zero(step: Array) -> Array:
    return jnp.pad(step, [(0, 0)] * (step.ndim - 1) + [(1, 0)])


open_simplex = OpenSimplex()
simplex = Simplex()
