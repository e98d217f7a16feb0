"""Priors: named distributions, functions of the model, and weight decay."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains, guards
from jaxmle._core.chart import inside
from jaxmle._core.distribution import Distribution
from jaxmle._core.node import Node, Slot, constant, static
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart

Prior = Mapping[str, Distribution] | Callable[[Any], Array]

_DECAYED = ("coefficients", "params")


class L2(Node):
    strength: Array = constant(domains.nonnegative)
    names: tuple[str, ...] | None = static()

    def __call__(self, model: Distribution) -> Array:
        if self.names is None:
            slots = [slot for slot in model._slots() if slot.name in _DECAYED]
            if not slots:
                raise ValueError(
                    f"{type(model).__name__} has no coefficients to decay. Name the parameters, "
                    'as in l2(1.0, ["loc"]).'
                )
        else:
            slots = [slot for name in self.names for slot in _named(model, name)]
        values = [_distinct(slot) for slot in slots if slot.is_parameter]
        return -self.strength / 2 * sum(jnp.sum(value**2) for value in values)


def l2(strength: Any, names: str | Sequence[str] | None = None) -> Callable[[Any], Array]:
    """Weight decay: the log prior −strength / 2 · ‖θ‖², as a pytree to pass as `prior=`.

    Args:
        names: the parameters to decay. By default, a regression's coefficients (not its
            intercept) or all of a `Likelihood`'s parameters.
    """
    return L2(
        strength, None if names is None else (names,) if isinstance(names, str) else (*names,)
    )


def as_pytree(function: Any, name: str) -> Any:
    """A callable that `jit` can take: a plain function is then cached by its identity."""
    if function is None:
        return None
    if not callable(function):
        raise TypeError(f"{name} must be a function of the model, not {function!r}.")
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def read_prior(prior: Any, template: Distribution) -> Prior | None:
    if isinstance(prior, Distribution):
        names = [slot.name for slot in template._slots() if slot.is_free]
        raise TypeError(f"Say which parameter the prior is for: prior={{{names[0]!r}: {prior!r}}}.")
    if not isinstance(prior, Mapping):
        return as_pytree(prior, "prior")
    for name, distribution in prior.items():
        _named(template, name)
        if not isinstance(distribution, Distribution):
            raise TypeError(f"The prior of {name} must be a distribution, not {distribution!r}.")
        guards.require_complete(distribution)
    return dict(prior) or None


def log_prior(prior: Prior | None, model: Distribution) -> Array:
    if prior is None:
        return jnp.zeros((), model._dtype)
    if callable(prior):
        return jnp.sum(prior(model)).astype(model._dtype)
    # A mode on the edge is a limit, though the prior's own support may leave the edge out.
    terms = (
        distribution.log_prob(_distinct(slot._replace(value=inside(slot)))).sum()
        for name, distribution in prior.items()
        for slot in _named(model, name)
    )
    return jnp.asarray(sum(terms), model._dtype)


def by_name(prior: Prior | None) -> Mapping[str, Any] | None:
    """What families look through for conjugate priors; `None` for an opaque function."""
    if isinstance(prior, NormalInverseWishart):
        return {"loc": prior}
    return {} if prior is None else None if callable(prior) else prior


def _named(model: Distribution, name: str) -> list[Slot]:
    parameters = [slot for slot in model._slots() if slot.is_parameter]
    if slots := [slot for slot in parameters if name in (slot.name, slot.label)]:
        return slots
    known = ", ".join(dict.fromkeys(slot.name for slot in parameters))
    raise ValueError(f"The prior names {name!r}, but the model's parameters are {known}.")


def _distinct(slot: Slot) -> Array:
    """The value, with a parameter that components share counted once."""
    return slot.domain.first(slot.value) if isinstance(slot.domain, domains.Shared) else slot.value
