"""Quadratic models of a loss around a point: the step they propose, and the distance they see.

The loss is a mean over observations, so that a decrement of one is the standard deviation of a
single observation's estimate, whatever the units.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._numerics import limits, linalg
from jaxmle._numerics.fence import with_fenced_sums

Loss = Callable[[Array], Array]

_MAX_CG_STEPS = 50
_MAX_COLUMNS_AT_ONCE = 512
_LANES = 32


class Basis(NamedTuple):
    """Directions in which to differentiate, chosen so that the Hessian is well conditioned."""

    columns: Array
    inverse: Array
    unseen: Array
    """Directions in which the loss may be flat."""

    @classmethod
    def identity(cls, size: int, dtype: np.dtype) -> "Basis":
        return cls(jnp.eye(size, dtype=dtype), jnp.eye(size, dtype=dtype), jnp.zeros(size, bool))

    @classmethod
    def from_scores(cls, scores: Array, apart: np.ndarray | bool = False) -> "Basis":
        """Whiten the rows' gradients, (N, P). Unlike the Hessian, they square no condition.

        Args:
            apart: the coordinates to mix with no others. As a scale shrinks, the curvature of the
                locations grows without limit, and would drown that of a direction with both.
        """
        scores = jnp.nan_to_num(scores, posinf=0, neginf=0)
        largest = jnp.max(jnp.abs(scores), 0)
        units = jnp.where(largest > 0, largest, 1)
        scores /= units
        # A coordinate that no row here depends on may be flat, but not through cancellation.
        alone = jnp.diag(jnp.where(largest > 0, apart * jnp.linalg.norm(scores, axis=0), 1))
        values, vectors = linalg.right_singular(jnp.vstack([jnp.where(apart, 0, scores), alone]))
        unseen = values <= 30 * jnp.finfo(scores.dtype).eps * values[0]
        values = jnp.where(unseen, jnp.maximum(values[0], 1), values)
        return cls(vectors.T / values / units[:, None], vectors * values[:, None] * units, unseen)


class Frame(NamedTuple):
    """Coordinates for an optimizer: the step is `axes` applied to a point that starts at `origin`,
    and changes in the loss are divided by `unit`."""

    axes: Array
    origin: Array
    unit: Array

    def step(self, point: Array) -> Array:
        return self.axes * point if self.axes.ndim == 1 else linalg.matmul(self.axes, point)


class Dense(NamedTuple):
    """A model from the whole Hessian, in its eigenvectors after scaling it to a unit diagonal."""

    value: Array
    slopes: Array
    curvatures: Array
    axes: Array
    inverse_axes: Array
    vectors: Array

    @classmethod
    def at_zero(cls, loss: Loss, max_step: Array, basis: Basis | None = None) -> "Dense":
        return cls.damped(*derivatives(loss, jnp.zeros_like(max_step), basis), max_step, basis)

    @classmethod
    def damped(
        cls, value: Array, gradient: Array, hessian: Array, max_step: Array, basis: Basis | None
    ) -> "Dense":
        damped = tamed(gradient, hessian, max_step, basis)
        if basis is not None:
            return cls.from_derivatives(value, gradient, damped, basis)
        # A matrix that took the shape of its location's error would be too thin to represent.
        # So would one whose correlations moved while a variance is far too small.
        pulls = jnp.where(max_step <= 1, jnp.abs(gradient), 0)
        outweighed = (pulls.max() > 100) & (pulls < pulls.max() / 10)
        moving = ~((_misplaced(gradient, hessian, max_step) | outweighed) & (max_step <= 1))
        damped = jnp.where(moving[:, None] & moving, damped, jnp.diag(~moving))
        model = cls.from_derivatives(value, gradient * moving, damped)
        return model._replace(axes=model.axes * moving[:, None])

    @classmethod
    def from_derivatives(
        cls, value: Array, gradient: Array, hessian: Array, basis: Basis | None = None
    ) -> "Dense":
        eps = jnp.finfo(gradient.dtype).eps
        diagonal = jnp.abs(linalg.diagonal(hessian))
        if basis is not None:
            diagonal = jnp.where(
                basis.unseen, jnp.maximum(diagonal, diagonal.max() / 100), diagonal
            )
        scale = jnp.where(diagonal > 0, lax.rsqrt(diagonal), 1)
        curvatures, vectors = linalg.eigh(scale[:, None] * hessian * scale)
        slopes = linalg.matmul(scale * gradient, vectors)
        # Where the loss is flat, a slope at the level of rounding would send the step anywhere.
        flat = jnp.abs(curvatures) <= 8 * eps * jnp.abs(curvatures).max().clip(1)
        slopes = jnp.where(flat & (jnp.abs(slopes) <= 8 * eps), 0, slopes)
        axes, inverse_axes = scale[:, None] * vectors, vectors.T / scale
        if basis is not None:
            axes = linalg.matmul(basis.columns, axes)
            inverse_axes = linalg.matmul(inverse_axes, basis.inverse)
        return cls(value, slopes, jnp.where(flat, 8 * eps, curvatures), axes, inverse_axes, vectors)

    @property
    def convex(self) -> Array:
        return ~self._concave.any()

    @property
    def singular(self) -> Array:
        """Whether some direction is flat, or only seems so beside a far stiffer one."""
        return jnp.abs(self.curvatures).min() <= 100 * jnp.finfo(self.slopes.dtype).eps

    @property
    def decrement(self) -> Array:
        return jnp.linalg.norm(self.slopes * lax.rsqrt(jnp.abs(self.curvatures)))

    def visible_decrement(self, resolution: Array) -> Array:
        """The decrement, without the parts of the step that rounding would hide."""
        step = linalg.matmul(self.axes, self.slopes / jnp.abs(self.curvatures))
        visible = self.length(jnp.where(jnp.abs(step) <= resolution, 0, step))
        return jnp.minimum(self.decrement, visible)

    def length(self, step: Array) -> Array:
        scaled = linalg.matmul(self.inverse_axes, step)
        return jnp.sqrt(jnp.sum(jnp.abs(self.curvatures) * scaled**2))

    def rounding_floor(self, resolution: Array) -> Array:
        """The decrement that rounding of the point and of the gradient may leave."""
        curvatures = jnp.abs(self.curvatures)
        of_point = jnp.sum(curvatures[:, None] * (self.inverse_axes * resolution) ** 2)
        return jnp.sqrt(of_point + jnp.sum((4 * jnp.finfo(resolution.dtype).eps) ** 2 / curvatures))

    def step(self, radius: Array, max_step: Array) -> tuple[Array, Array]:
        """Newton's step within a trust region, and the radius that it takes up."""
        downhill = -self.slopes / self._trusted(radius) + self._escape(radius)
        step = linalg.matmul(self.axes, downhill)
        shorten = _shortening(step, max_step)
        return step * shorten, jnp.abs(downhill).max() * shorten / self._reach

    def frame(self, radius: Array, max_step: Array) -> Frame:
        """Coordinates in which the Hessian is the identity and Newton's step has unit entries.

        From far away, the coordinates that have far to go are stretched, and only they.
        """
        root, escape = jnp.sqrt(self._trusted(radius)), self._escape(radius)
        downhill = -self.slopes / root**2 + escape
        whitened = jnp.abs(linalg.matmul(self.vectors, downhill * root))
        lengths = jnp.where(whitened > 1, whitened, jnp.sqrt(jnp.mean(whitened**2)).clip(max=1))
        shorten = _shortening(linalg.matmul(self.axes, downhill), max_step)
        axes = linalg.matmul(self.axes / root, self.vectors.T) * (lengths * shorten)
        origin = linalg.matmul(self.vectors, escape * root) / lengths
        return Frame(axes, origin, lengths.max() ** 2 * shorten)

    def probes(self, rise: Array) -> Array:
        """Steps along Newton's direction and the flattest one, to where the loss should `rise`."""
        root = jnp.sqrt(jnp.abs(self.curvatures))
        newton = jnp.nan_to_num(self.slopes / root / self.decrement)
        directions = jnp.stack([newton, jnp.arange(len(root)) == jnp.argmin(root)])
        return linalg.matmul(directions / root, self.axes.T) * jnp.sqrt(2 * rise)

    @property
    def _concave(self) -> Array:
        return self.curvatures < -max(float(jnp.finfo(self.slopes.dtype).eps) ** 0.5, 1e-5)

    @property
    def _reach(self) -> Array:
        return jnp.abs(self.slopes).max().clip(1)

    def _trusted(self, radius: Array) -> Array:
        """Curvatures, raised until no direction's step leaves the trust region."""
        return jnp.maximum(jnp.abs(self.curvatures), jnp.abs(self.slopes) / (radius * self._reach))

    def _escape(self, radius: Array) -> Array:
        """A push down the concave directions, since at a saddle the gradient gives none."""
        push = jnp.where(self.slopes > 0, -1, 1) * jnp.minimum(radius, 0.1)
        return jnp.where(self._concave & (self.decrement < 0.03), push, 0)


class MatrixFree(NamedTuple):
    """A model from a few Hessian-vector products. Its decrement is a lower bound."""

    value: Array
    newton: Array
    decrement: Array
    convex: Array
    scale: Array

    @classmethod
    def at_zero(cls, loss: Loss, max_step: Array) -> "MatrixFree":
        zero = jnp.zeros_like(max_step)
        value, gradient = jax.value_and_grad(loss)(zero)

        def hessian(vector: Array) -> Array:
            return jax.jvp(jax.grad(loss), (zero,), (vector,))[1]

        scale = equilibrate(hessian, zero)
        solution, convex = _conjugate_gradients(
            lambda v: scale * hessian(scale * v), scale * gradient
        )
        newton = -scale * solution
        return cls(value, newton, jnp.sqrt(jnp.abs(jnp.sum(newton * gradient))), convex, scale)

    def visible_decrement(self, resolution: Array) -> Array:
        return self.decrement

    def rounding_floor(self, resolution: Array) -> Array:
        return jnp.linalg.norm(resolution / self.scale)

    def step(self, radius: Array, max_step: Array) -> tuple[Array, Array]:
        share = jnp.minimum(radius, _shortening(self.newton, max_step))
        return self.newton * share, share

    def probes(self, rise: Array) -> Array:
        return jnp.nan_to_num(self.newton / self.decrement)[None] * jnp.sqrt(2 * rise)

    def frame(self, radius: Array, max_step: Array) -> Frame:
        step = self.step(radius, max_step)[0]
        length = jnp.sqrt(jnp.mean((step / self.scale) ** 2))
        return Frame(self.scale * length, jnp.zeros_like(step), length**2)


def along(loss: Loss, basis: Basis | None) -> Loss:
    return loss if basis is None else lambda z: loss(linalg.matmul(basis.columns, z))


def derivatives(loss: Loss, zero: Array, basis: Basis | None = None) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian at zero, from one evaluation."""

    def gradient(point: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slopes = jax.value_and_grad(along(loss, basis))(point)
        return slopes, (value, slopes)

    remedy = "Use a conjugate prior, a smaller model, or solver=optax.lbfgs()."
    limits.require(len(zero), limits.MATRIX_SIDE, "A Newton step in {} parameters", remedy)
    if len(zero) <= _MAX_COLUMNS_AT_ONCE:
        hessian, (value, slopes) = with_fenced_sums(jax.jacfwd(gradient, has_aux=True))(zero)
    else:
        # Every column holds a copy of all that the loss computes.
        _, column, (value, slopes) = jax.linearize(gradient, zero, has_aux=True)
        hessian = lax.map(column, jnp.eye(len(zero), dtype=zero.dtype), batch_size=_LANES)
    return value, slopes, hessian


def tamed(gradient: Array, hessian: Array, max_step: Array, basis: Basis | None = None) -> Array:
    """The Hessian, changed where the gradient is large so that its step is sound from far away.

    Each coordinate is damped until its own step is within `max_step`. Locations, which have no
    such limit, are cut loose from the scales, or the scales would grow to explain their error.
    """
    if basis is not None:
        damping = jnp.abs(linalg.matmul(gradient, basis.inverse)) / max_step
        return hessian + linalg.sandwich(basis.columns.T, jnp.diag(damping))
    free = jnp.isinf(max_step)
    cut = (free[:, None] != free) & _misplaced(gradient, hessian, max_step)
    return jnp.where(cut, 0, hessian) + jnp.diag(jnp.abs(gradient) / max_step)


def _misplaced(gradient: Array, hessian: Array, max_step: Array) -> Array:
    """Whether a location is far off, by enough to entangle it with the other coordinates."""
    roots, free = jnp.sqrt(jnp.abs(linalg.diagonal(hessian))), jnp.isinf(max_step)
    entangled = (free[:, None] != free) & (jnp.abs(hessian) > 0.9 * linalg.outer(roots, roots))
    return entangled.any() & jnp.any(free & (jnp.abs(gradient) > 0.3 * roots))


def equilibrate(operator: Callable[[Array], Array], like: Array, rounds: int = 10) -> Array:
    """Scales for a symmetric operator's rows and columns that bring the rows' norms near one."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (4, like.size))

    def balance(_: int, scale: Array) -> Array:
        # Products with random signs estimate the norm of every row at once.
        norms = jnp.abs(lax.map(lambda probe: operator(scale * probe), signs)).mean(0)
        return jnp.where(norms > 0, jnp.sqrt(scale) * lax.rsqrt(norms), scale)

    return lax.fori_loop(0, rounds, balance, jnp.ones_like(like))


def _shortening(step: Array, max_step: Array) -> Array:
    return 1 / jnp.max(jnp.abs(step) / max_step).clip(1)


def _conjugate_gradients(operator: Callable[[Array], Array], rhs: Array) -> tuple[Array, Array]:
    """An approximate solution, cut short where the curvature is not positive, and whether not."""
    State = tuple[Array, Array, Array, Array, Array]

    def unfinished(state: State) -> Array:
        _, residual, _, convex, count = state
        return convex & (count < _MAX_CG_STEPS) & (residual @ residual > 1e-6 * (rhs @ rhs))

    def step(state: State) -> State:
        solution, residual, direction, _, count = state
        product = operator(direction)
        curvature = direction @ product
        length = jnp.nan_to_num(residual @ residual / jnp.abs(curvature), posinf=1)
        new = residual - length * product
        solution += jnp.where((curvature > 0) | (count == 0), length, 0) * direction
        direction = new + (new @ new) / (residual @ residual) * direction
        return solution, new, direction, curvature > 0, count + 1

    start = (jnp.zeros_like(rhs), rhs, rhs, jnp.array(True), jnp.array(0))
    solution, _, _, convex, _ = lax.while_loop(unfinished, step, start)
    return solution, convex
