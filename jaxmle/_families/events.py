"""Events in a span of time, from which the Poisson and the exponential estimate their rate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._families import proportions
from jaxmle._families.gamma import Gamma


class Events(NamedTuple):
    number: Array
    exposure: Array

    @property
    def rate(self) -> Array:
        return jnp.maximum(self.number, 0) / self.exposure

    def log_ratio(self, new: Array, old: Array) -> Array:
        """The gain in log-likelihood from rate `old` to `new`."""
        return proportions.log_ratio(self.number, new, old) - self.exposure * (new - old)


def gamma_events(prior: Mapping[str, Any]) -> Events | None:
    """A gamma prior on `rate`, as pseudo-observations."""
    gamma = prior.get("rate")
    return Events(gamma.concentration - 1, gamma.rate) if isinstance(gamma, Gamma) else None
