"""The link functions of R's `glm`, which take a mean to a linear predictor."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class Link(NamedTuple):
    predictor: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    log_tails: Callable[[Array], tuple[Array, Array]] | None = None
    """log p and log(1 − p), neither by way of p, for the links that a probability may have."""


def _reciprocal(value: Array) -> Array:
    return divide(jnp.ones_like(value), value)


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, lambda p: (jnp.log(p), jnp.log1p(-p))),
    "log": Link(jnp.log, jnp.exp, lambda eta: (eta, special.log1mexp(eta))),
    "inverse": Link(_reciprocal, _reciprocal),
    # The sign is kept, so that a negative predictor gives no valid mean.
    "sqrt": Link(jnp.sqrt, lambda eta: eta * jnp.abs(eta)),
    "logit": Link(
        jax.scipy.special.logit,
        jax.nn.sigmoid,
        lambda eta: (special.log_sigmoid(eta), special.log_sigmoid(-eta)),
    ),
    "probit": Link(
        jax.scipy.special.ndtri,
        jax.scipy.special.ndtr,
        lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    ),
    "cloglog": Link(
        lambda mean: jnp.log(-jnp.log1p(-mean)),
        lambda eta: -jnp.expm1(-special.bounded_exp(eta)),
        lambda eta: (special.log1mexp_exp(eta), -special.bounded_exp(eta)),
    ),
}
