"""What mixtures and independent columns have in common: components, stacked or listed."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Domain
from jaxmle._core.node import Slot
from jaxmle._numerics import blocks, trees


class Composite(Distribution):
    """`components` is one family whose leaves have a leading axis, or a tuple of families."""

    components: Any

    @property
    def support(self) -> Domain:  # type: ignore[override]
        supports = {kind.support for kind in self._kinds}
        if len(supports) == 1:
            return supports.pop()
        return domains.count if all(support.discrete for support in supports) else domains.real

    @property
    def _stacked(self) -> bool:
        return not isinstance(self.components, tuple)

    @property
    def _kinds(self) -> tuple[Distribution, ...]:
        """One model for each different family, for questions about structure."""
        return (self.components,) if self._stacked else self.components

    def _each(
        self, function: Callable[..., Any], size: int, *arguments: Any, at_once: int | None = None
    ) -> Any:
        """`function(component, *its entry of each argument)`, stacked or as a tuple."""
        if self._stacked:
            stacked = trees.broadcast_leading((self.components, *arguments), size)
            if at_once is not None:
                return blocks.map_in_lanes(lambda one: function(*one), stacked, at_once)
            return jax.vmap(function, axis_size=size)(*stacked)
        return tuple(
            function(component, *(argument[index] for argument in arguments))
            for index, component in enumerate(self.components)
        )

    def _stack(self, function: Callable[..., Any], size: int, *arguments: Any) -> Any:
        """`_each`, for results that have one shape for all components."""
        results = self._each(function, size, *arguments)
        return results if self._stacked else jax.tree.map(lambda *a: jnp.stack(a), *results)

    def _slots(self) -> list[Slot]:
        return [
            slot._replace(ndim=slot.ndim + 1)
            if self._stacked and slot.path[0] == "components"
            else slot
            for slot in super()._slots()
        ]

    def _prepared(self) -> Self:
        prepared = tuple(kind._prepared() for kind in self._kinds)
        return self._replace(components=prepared[0] if self._stacked else prepared)

    def _can_tighten(self) -> bool:
        return any(kind._can_tighten() for kind in self._kinds)

    def _adopt_components(self, start: Any, size: int) -> Self:
        if not isinstance(start, Composite) or len(start._kinds) != len(self._kinds):
            raise TypeError(f"start must be a complete model like {self!r}, not {start!r}.")
        components = self._each(lambda own, given: own._adopt(given), size, start.components)
        return self._replace(components=components)

    def _require_single(self) -> None:
        if self._batch_shape:
            raise ValueError(
                f"This {type(self).__name__} is a batch of shape {self._batch_shape}. Apply its "
                "methods with jax.vmap."
            )


def as_components(components: Any, owner: str) -> Any:
    kinds = tuple(components) if isinstance(components, list | tuple) else (components,)
    if not kinds or not all(isinstance(kind, Distribution) for kind in kinds):
        raise TypeError(
            f"{owner} takes a model, such as Normal(), or a list of models, not {components!r}."
        )
    return kinds if isinstance(components, list | tuple) else components


def with_leading_axis(family: Distribution, size: int) -> Distribution:
    """Repeat the values that have only their own axes, since they apply to every component."""

    def lift(slot: Slot) -> Array | None:
        if slot.value is None or jnp.ndim(slot.value) > slot.ndim:
            return slot.value
        return jnp.broadcast_to(slot.value, (size, *jnp.shape(slot.value)))

    return family._with_values([lift(slot) for slot in family._slots()])
