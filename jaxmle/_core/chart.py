"""Minimal unconstrained coordinates for a model's free parameters."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.guards import require_complete
from jaxmle._core.node import Slot
from jaxmle._numerics import limits, trees

Model = TypeVar("Model", bound=Distribution)


class Chart:
    """Steps away from a complete model, in the parameters that `template` leaves out.

    Steps are local, so a zero step loses no precision. Held values pass through, and with them
    their gradients. With `interior`, closed domains use logs and logits instead of folding.
    """

    def __init__(self, model: Distribution, template: Distribution | None, interior: bool = False):
        self.model, self.slots = model, model._slots()
        free = None if template is None else {s.path for s in template._slots() if s.is_free}
        self.free = {
            index: slot._replace(domain=slot.domain.interior) if interior else slot
            for index, slot in enumerate(self.slots)
            if slot.is_parameter and (free is None or slot.path in free)
        }
        self.shapes = [s.domain.step_shape(jnp.shape(s.value)) for s in self.free.values()]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        remedy = "Check that rows are observations, or use fewer components, columns or categories."
        limits.require(self.size, limits.PARAMETERS, "A model of {} parameters", remedy)

    @property
    def zero(self) -> Array:
        return jnp.zeros(self.size, self.model._dtype)

    @property
    def max_step(self) -> Array:
        longest = [slot.domain.max_step for slot in self.free.values()]
        return jnp.asarray(np.repeat(longest, self.sizes), self.model._dtype)

    @property
    def bounded(self) -> np.ndarray:
        """Which coordinates move a parameter that is not free to be any real number."""
        return np.repeat([slot.domain != domains.real for slot in self.free.values()], self.sizes)

    @property
    def resolution(self) -> Array:
        """The step in each coordinate that rounding would hide."""
        steps = (slot.domain.resolution(slot.value) for slot in self.free.values())
        return self._join(steps) * jnp.finfo(self.model._dtype).eps

    def move(self, step: Array) -> Any:
        pairs = zip(self.free.values(), self.split(step), strict=True)
        return self.with_free(s.domain.move(lax.stop_gradient(s.value), part) for s, part in pairs)

    def step_to(self, target: Distribution) -> Array:
        slots = target._slots()
        return self._join(s.domain.step_to(s.value, slots[i].value) for i, s in self.free.items())

    def split(self, step: Array) -> list[Array]:
        """A step's part for each free slot."""
        parts = jnp.split(step, list(itertools.accumulate(self.sizes))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=False)]

    def map(self, function: Callable[[Slot], Any]) -> Any:
        """The model with `function` of each free slot as that slot's value."""
        return self.with_free(map(function, self.free.values()))

    def with_free(self, values: Iterator[Any]) -> Any:
        new = dict(zip(self.free, values, strict=True))
        return self.model._with_values([new.get(i, s.value) for i, s in enumerate(self.slots)])

    def _join(self, parts: Iterator[Array]) -> Array:
        return jnp.concatenate([self.zero[:0], *map(jnp.ravel, parts)])


def unconstrain(model: Model) -> tuple[Array, Callable[[Array], Model]]:
    """A model's parameters as one unconstrained vector, and the function that takes it back.

    Positive numbers become logs, probabilities logits, a simplex K − 1 logits, and a covariance
    its LDLᵀ factors, so every vector gives a valid model. A value on the edge of its domain,
    which has no logit, is first moved inside by a rounding error.

        vector, rebuild = jm.unconstrain(jm.Normal(0.0, 1.0))
        gradient = jax.grad(lambda vector: jm.nll(rebuild(vector), x))(vector)
    """
    require_complete(model)
    model = trees.cast(jax.tree.map(jnp.asarray, model), model._dtype)
    origin = Chart(model, None).map(lambda slot: slot.domain.origin(slot.value))
    chart = Chart(origin, None, interior=True)
    return chart.step_to(Chart(model, None).map(inside)), chart.move


def inside(slot: Slot) -> Array:
    """The slot's value, moved off the edge of its domain by as little as can matter."""
    if not slot.domain.closed:
        return slot.value
    precision = jnp.finfo(slot.value.dtype)
    far = float(precision.max) ** 0.25
    highest = 1 - precision.epsneg if slot.domain.bounds[1] == 1 else far
    return jnp.where(slot.domain.on_edge(slot.value), slot.value.clip(1 / far, highest), slot.value)
