"""The covariance structures of Celeux and Govaert (1995), as a domain for K matrices at once.

Each covariance is volume × orientation · shape · orientationᵀ, with a diagonal shape of unit
determinant. A code's three letters say whether volume, shape and orientation are Equal across
components, Vary, or are the Identity. With orientation I, only diagonals are stored.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.domains import Domain, Shape
from jaxmle._numerics import linalg

_ALTERNATIONS = 8


@dataclasses.dataclass(frozen=True)
class Structure(Domain):
    volume: str
    shape: str
    orientation: str

    max_step = 1.0

    def tie(self, values: Array, counts: Array, previous: Array) -> Array:
        """The M-step: structured covariances for these sample ones, no worse than `previous`."""
        shares = counts / counts.sum()
        axes, before = self._decompose(previous)
        if self.orientation == "V":
            axes = linalg.eigh(values)[1]
        elif self.orientation == "E":
            axes = _rotate_towards(values, shares[:, None] / before, axes)
        variances = self._along(axes, values)
        return self._compose(axes, self._tie_variances(variances, shares, _geometric_mean(before)))

    def project(self, value: Array, near: Array) -> Array:
        return self.move(value, jnp.zeros(self.step_shape(value.shape), value.dtype))

    def origin(self, like: Array) -> Array:
        """The value itself: from equal spheres, no step could tell one orientation from another."""
        return like

    def step_to(self, value: Array, target: Array) -> Array:
        return jnp.zeros(self.step_shape(value.shape), value.dtype)

    def step_shape(self, shape: Shape) -> Shape:
        return (sum(math.prod(part) for part in self._parts(shape)),)

    def move(self, value: Array, step: Array) -> Array:
        parts = self._parts(value.shape)
        pieces = jnp.split(step, np.cumsum([math.prod(part) for part in parts])[:-1])
        volume, shape, angles = (a.reshape(part) for a, part in zip(pieces, parts, strict=True))
        shape = jnp.concatenate([shape, -shape.sum(-1, keepdims=True)], -1)
        axes, variances = self._decompose(value)
        if self.orientation != "I":
            axes = linalg.matmul(axes, _rotation(angles, value.shape[-1]))
        shares = jnp.full(len(value), 1 / len(value), value.dtype)
        variances = self._tie_variances(variances, shares, _geometric_mean(variances))
        return self._compose(axes, variances * jnp.exp(volume + shape))

    def resolution(self, value: Array) -> Array:
        return jnp.full(self.step_shape(value.shape), 4, value.dtype)

    def _parts(self, shape: Shape) -> list[Shape]:
        """The shapes of a step's volumes, shapes and angles."""
        copies, size = {"I": 0, "E": 1, "V": shape[0]}, shape[-1]
        return [
            (copies[self.volume], 1),
            (copies[self.shape], size - 1),
            (copies[self.orientation], math.comb(size, 2)),
        ]

    def _decompose(self, value: Array) -> tuple[Array, Array]:
        """The principal axes, and the variances along them."""
        axes = value
        if self.orientation == "V":
            axes = linalg.eigh(value)[1]
        elif self.orientation == "E":
            # Common axes are those of any blend; uneven weights keep its eigenvalues apart.
            blend = np.sqrt(np.arange(2, len(value) + 2)) / jnp.trace(value, axis1=1, axis2=2)
            axes = linalg.eigh(jnp.sum(blend.astype(value.dtype)[:, None, None] * value, 0))[1]
        return axes, self._along(axes, value)

    def _along(self, axes: Array, value: Array) -> Array:
        return value if self.orientation == "I" else jnp.sum(axes * linalg.matmul(value, axes), -2)

    def _compose(self, axes: Array, variances: Array) -> Array:
        if self.orientation == "I":
            return variances
        return linalg.sandwich(axes, linalg.diagonal_matrix(variances))

    def _tie_variances(self, variances: Array, shares: Array, volumes: Array) -> Array:
        """Alternate between the best shapes for the volumes and the best volumes for those."""

        def pooled(values: Array, letter: str) -> Array:
            mean = jnp.sum(shares[:, None] * values, 0)
            return jnp.broadcast_to(mean, values.shape) if letter == "E" else values

        def alternate(_: int, tied: Array) -> Array:
            shape = pooled(variances / _geometric_mean(tied), self.shape)
            shape /= _geometric_mean(shape)
            return shape * pooled(jnp.mean(variances / shape, -1, keepdims=True), self.volume)

        start = jnp.broadcast_to(pooled(volumes, self.volume), variances.shape)
        coupled = (self.volume, self.shape) == ("V", "E")
        return lax.fori_loop(0, _ALTERNATIONS if coupled else 1, alternate, start)


def _geometric_mean(values: Array) -> Array:
    largest = values.max(-1, keepdims=True)
    return largest * jnp.exp(jnp.mean(jnp.log(values / largest), -1, keepdims=True))


def _rotate_towards(matrices: Array, precisions: Array, axes: Array) -> Array:
    """Lower Σ_k Σ_i precisions[k, i] · aᵢᵀ matrices[k] aᵢ by turning each pair of axes in turn."""
    pairs = jnp.asarray(np.transpose(np.triu_indices(len(axes), 1)))

    def turn(axes: Array, pair: Array) -> tuple[Array, None]:
        plane = axes[:, pair]
        contrast = precisions[:, pair[0]] - precisions[:, pair[1]]
        form = jnp.sum(contrast[:, None, None] * linalg.sandwich(plane.T, matrices), 0)
        angle = jnp.arctan2(-2 * form[0, 1], form[1, 1] - form[0, 0]) / 2
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return axes.at[:, pair].set(
            linalg.matmul(plane, jnp.array([[cos, -sin], [sin, cos]]))
        ), None

    return lax.scan(turn, axes, pairs)[0] if len(pairs) else axes


def _rotation(angles: Array, size: int) -> Array:
    """The Cayley transform (I + A)² (I − A²)⁻¹ of the skew matrices that hold `angles` / 2."""
    lower = jnp.zeros((len(angles), size, size), angles.dtype)
    lower = lower.at[:, *np.tril_indices(size, -1)].set(angles / 2)
    forward = jnp.eye(size, dtype=angles.dtype) + lower - lower.mT
    whitening = linalg.cholesky(linalg.matmul(forward, forward.mT))[1]
    return linalg.matmul(linalg.matmul(forward, forward), linalg.matmul(whitening.mT, whitening))
