"""A model's estimated numbers as one vector, each once, on the scale of the named parameters."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.chart import Chart
from jaxmle._core.node import Slot
from jaxmle._models.structure import Structure


class Link(NamedTuple):
    """What stretches a domain over the real line: a log, a logit or nothing."""

    positive: Any
    below_one: Any

    def distance(self, origin: Array, value: Array) -> Array:
        ratio = jnp.where(self.positive, value, 1) / jnp.where(self.positive, origin, 1)
        rest = jnp.where(self.below_one, 1 - value, 1) / jnp.where(self.below_one, 1 - origin, 1)
        return jnp.where(self.positive, jnp.log(ratio / rest), value - origin)

    def move(self, origin: Array, distance: Array) -> Array:
        share = origin / (origin + (1 - origin) * jnp.exp(-distance))
        moved = jnp.where(self.below_one, share, origin * jnp.exp(distance))
        return jnp.where(self.positive, moved, origin + distance)

    def unit(self, value: Array) -> Array:
        """The change in the value for each unit of distance."""
        return jnp.where(self.positive, value, 1) * jnp.where(self.below_one, 1 - value, 1)


class Entries:
    """A shared parameter has one entry for all components, and a symmetric matrix a triangle."""

    def __init__(self, chart: Chart):
        self.chart, self.slots = chart, list(chart.free.values())
        layouts = [np.unique(_copies(slot).ravel(), return_inverse=True) for slot in self.slots]
        self._distinct, self._copies = zip(*layouts, strict=True)

    def __iter__(self) -> Iterator[tuple[Slot, tuple[int, ...]]]:
        for slot, distinct in zip(self.slots, self._distinct, strict=True):
            for flat in distinct:
                yield slot, tuple(map(int, np.unravel_index(flat, jnp.shape(slot.value))))

    @property
    def names(self) -> tuple[str, ...]:
        """How a user would reach each, such as `components.loc[1]` or `params['slope']`."""
        every = self.chart.model._labels()
        labels = [every[index] for index in self.chart.free]
        repeated = np.repeat(labels, list(map(len, self._distinct))).tolist()
        return tuple(
            label + (str(list(index)) if index else "")
            for label, (_, index) in zip(repeated, self, strict=True)
        )

    @property
    def link(self) -> Link:
        bounds = np.array([_bounds(slot, index) for slot, index in self])
        return Link(jnp.asarray(bounds[:, 0] == 0), jnp.asarray(bounds[:, 1] == 1))

    @property
    def on_edge(self) -> Array:
        return self._join(
            slot.domain.closed & ((slot.value == low) | (slot.value == high))
            for slot in self.slots
            for low, high in [slot.domain.bounds]
        )

    def of(self, model: Any) -> Array:
        slots = model._slots()
        return self._join(slots[index].value for index in self.chart.free)

    def into(self, model: Any, vector: Array) -> Any:
        """`model` with these values for its entries."""
        parts = jnp.split(vector, list(itertools.accumulate(map(len, self._distinct)))[:-1])
        new = {
            index: part[copies].reshape(jnp.shape(slot.value))
            for (index, slot), part, copies in zip(
                self.chart.free.items(), parts, self._copies, strict=True
            )
        }
        return model._with_values([new.get(i, s.value) for i, s in enumerate(model._slots())])

    def changes(self, steps: Array) -> Array:
        """The delta method: to first order, the change in each entry (row) for each column."""
        _, derivative = jax.linearize(lambda step: self.of(self.chart.move(step)), self.chart.zero)
        return jax.vmap(derivative, 1, 1)(steps)

    def _join(self, values: Iterator[Array]) -> Array:
        pairs = zip(values, self._distinct, strict=True)
        return jnp.concatenate([jnp.ravel(value)[distinct] for value, distinct in pairs])


def base_domain(domain: domains.Domain) -> domains.Domain:
    return base_domain(domain.base) if isinstance(domain, domains.Shared) else domain


def _is_matrix(domain: domains.Domain) -> bool:
    base = base_domain(domain)
    return base.orientation != "I" if isinstance(base, Structure) else base.ndim == 2


def _copies(slot: Slot) -> np.ndarray:
    """For each number in the value, the flat index of the first that always equals it."""
    shape, domain = jnp.shape(slot.value), slot.domain
    first = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    while isinstance(domain, domains.Shared):
        first, domain = np.broadcast_to(domain.first(first), shape), domain.base
    return np.minimum(first, first.mT) if _is_matrix(domain) else first


def _bounds(slot: Slot, index: tuple[int, ...]) -> tuple[float, float]:
    if _is_matrix(slot.domain):
        return (domains.positive if index[-1] == index[-2] else domains.real).bounds
    return (domains.positive if isinstance(slot.domain, Structure) else slot.domain).bounds
