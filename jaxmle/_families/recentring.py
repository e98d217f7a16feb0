"""Moving a closed form's statistics to another anchor, for rows that cannot be read again."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmle._core.distribution import Distribution, Statistics
from jaxmle._families.bernoulli import Bernoulli
from jaxmle._families.beta import Beta
from jaxmle._families.binomial import Binomial
from jaxmle._families.categorical import Categorical
from jaxmle._families.dirichlet import Dirichlet
from jaxmle._families.exponential import Exponential
from jaxmle._families.gamma import Gamma
from jaxmle._families.geometric import Geometric
from jaxmle._families.log_moments import LogMoments
from jaxmle._families.log_normal import LogNormal
from jaxmle._families.moments import Moments
from jaxmle._families.multinomial import Multinomial
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.normal import Normal
from jaxmle._families.poisson import Poisson
from jaxmle._families.von_mises import Directions, VonMises
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


def applies(model: Distribution) -> bool:
    return type(model) in _MOVES


def recentred(old: Any, new: Any, log_likelihood: Any, statistics: Statistics) -> tuple[Array, Any]:
    """The log-likelihood and the statistics that the same rows would give about `new`."""
    moved = _MOVES[type(old)](old, new, statistics)
    if not isinstance(new, MultivariateNormal):
        return log_likelihood + new._log_ratio(old, statistics), moved
    # If the first rows were collinear, what they gave under their own covariance is rounding.
    whitened = new._whiten_twice(moved.second)
    squares = jnp.trace(whitened) if new._full else jnp.sum(whitened)
    return moved.weight * new._log_peak() - squares / 2, moved


def _standardized(old: Any, new: Any, sums: Moments) -> Moments:
    shrink, shift = divide(old.scale, new.scale), divide(old.loc - new.loc, new.scale)
    first = shrink * sums.first + shift * sums.weight
    second = shrink**2 * sums.second + shift * (shrink * sums.first + first)
    return sums._replace(first=first, second=second)


def _vectors(old: MultivariateNormal, new: MultivariateNormal, sums: Moments) -> Moments:
    mean = sums.first / sums.weight
    moved = mean + (old.loc - new.loc)
    second = sums.second + sums.weight * (new._square(moved) - new._square(mean))
    return sums._replace(first=sums.weight * moved, second=second)


def _ratios(old: Any, new: Any, sums: LogMoments) -> LogMoments:
    factor = divide(old.mean, new.mean)
    own = divide(special.poisson_deviance(new.mean, old.mean), new.mean)
    cross = divide(old.mean - new.mean, new.mean) * (sums.ratio - sums.weight)
    return LogMoments(sums.weight, factor * sums.ratio, sums.deviance + cross + sums.weight * own)


def _directions(old: VonMises, new: VonMises, sums: Directions) -> Directions:
    turn = new.loc - old.loc
    sine = jnp.cos(turn) * sums.sine - jnp.sin(turn) * (sums.weight - sums.versine)
    return Directions(sums.weight, sine, sums.weight * sums.spread(turn))


_COUNTING = (Bernoulli, Binomial, Categorical, Exponential, Geometric, Multinomial, Poisson)
_MOVES: dict[type, Any] = {
    **dict.fromkeys(_COUNTING, lambda old, new, sums: sums),
    Normal: _standardized,
    LogNormal: _standardized,
    MultivariateNormal: _vectors,
    Gamma: _ratios,
    Dirichlet: _ratios,
    Beta: lambda old, new, sums: _ratios(old._dirichlet(), new._dirichlet(), sums),
    VonMises: _directions,
}
