"""The order of a mixture's components."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.distribution import Distribution
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import trees

M = TypeVar("M", bound=Mixture)

_LOCATIONS = ("loc", "intercept", "probs")
_MAX_KEYS = 8
"""Per parameter. Components that agree in all these entries are left as they are."""


def permuted(mixture: M, order: Array) -> M:
    """A stacked mixture with component `order[k]` in place k."""
    return trees.take(mixture, order)


def rotated(mixture: M, shift: Array) -> M:
    return permuted(mixture, jnp.roll(jnp.arange(mixture.num_components), shift))


def canonical_order(mixture: Mixture, first: Array | int | None = None) -> Array:
    """Ascending in the location or mean; ties are broken by the parameters, then the weights.

    Args:
        first: how many components to sort; the others stay behind them.
    """
    keys = jax.vmap(sort_keys)(mixture.components)
    behind = jnp.arange(len(keys)) >= (len(keys) if first is None else first)
    keys = jnp.column_stack([behind, keys, mixture.weights]).T
    # Ranks from comparisons compile faster than a sort on many keys.
    before = jnp.sign(jnp.nan_to_num(keys[:, :, None] - keys[:, None, :]))
    decisive = jnp.take_along_axis(before, jnp.argmax(before != 0, 0)[None], 0)[0]
    return jnp.argsort(jnp.sum(decisive > 0, 1), stable=True)


def sort_keys(component: Distribution) -> Array:
    """The numbers that order one component among those of its family."""
    slots = [slot for slot in component._slots() if slot.is_parameter]
    located = [slot.value for slot in slots if slot.name in _LOCATIONS]
    family = getattr(component, "components", component)
    built_in = type(family).__module__.startswith("jaxmle.")
    if not located and built_in and hasattr(family, "mean"):
        located = [family.mean]
    values = [*located, *(slot.value for slot in slots)]
    return jnp.concatenate([jnp.ravel(value)[:_MAX_KEYS] for value in values])
