"""How a linear predictor drives each family."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Domain
from jaxmle._core.rows import Rows
from jaxmle._families import outcomes
from jaxmle._families.bernoulli import Bernoulli
from jaxmle._families.binomial import Binomial
from jaxmle._families.categorical import Categorical
from jaxmle._families.exponential import Exponential
from jaxmle._families.gamma import Gamma
from jaxmle._families.laplace import Laplace
from jaxmle._families.log_normal import LogNormal
from jaxmle._families.negative_binomial import NegativeBinomial
from jaxmle._families.poisson import Poisson
from jaxmle._families.von_mises import VonMises
from jaxmle._families.weibull import Weibull
from jaxmle._models.links import LINKS
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide

Evaluate = Callable[[Any], Array]


@dataclasses.dataclass(frozen=True)
class Location:
    """A family whose `loc` is driven, and the protocol that the other responses follow.

    The *mean* is whatever the link takes to the predictor.
    """

    link: str

    parameter: ClassVar[str] = "loc"
    links: ClassVar[tuple[str, ...]] = ("identity", "log", "inverse")
    """The first is the default."""
    unrestricted: ClassVar[tuple[str, ...]] = ("identity",)
    """The links that pair all predictors with all means."""
    means: ClassVar[Domain] = domains.real

    def mean(self, predictor: Array) -> Array:
        return LINKS[self.link].mean(predictor)

    def predictor(self, mean: Array) -> Array:
        return LINKS[self.link].predictor(mean)

    def centre(self, predictor: Array) -> Array:
        """A typical observation."""
        return self.mean(predictor)

    def refuses(self, predictor: Array) -> Array:
        """Whether each predictor is a number that gives no valid mean."""
        return ~self.means.contains(self.mean(predictor)) & ~jnp.isnan(predictor)

    def drive(self, family: Any, predictor: Array) -> Any:
        return family._replace(**{self.parameter: self.mean(predictor)})

    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        """`evaluate` of the driven family, or the same number by a more accurate way."""
        return evaluate(self.drive(family, predictor))

    def rough_means(self, family: Any, rows: Rows) -> Array:
        """A guess at each row's mean from its own value, well inside `means`."""
        return rows.x

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        """The family with its other parameters filled in from the residuals."""
        standard = family._replace(loc=jnp.zeros((), rows.dtype))
        return standard._start(rows.replace(x=rows.x - self.mean(predictor)))


class LogLocation(Location):
    links = ("identity",)

    def centre(self, predictor: Array) -> Array:
        return jnp.exp(predictor)

    def rough_means(self, family: Any, rows: Rows) -> Array:
        return jnp.log(rows.x)

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        standard = family._replace(loc=jnp.zeros((), rows.dtype))
        return standard._start(rows.replace(x=rows.x / self.centre(predictor)))


class Scale(Location):
    parameter = "scale"
    links = ("log", "identity", "inverse", "sqrt")
    unrestricted = ("log",)
    means = domains.positive

    def rough_means(self, family: Any, rows: Rows) -> Array:
        mean = rows.mean(rows.x)
        return jnp.where(rows.x > 0, rows.x, jnp.where(mean > 0, mean, 1))

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        standard = family._replace(scale=jnp.ones((), rows.dtype))
        return standard._start(rows.replace(x=rows.x / self.mean(predictor)))


class ExponentialMean(Scale):
    parameter = "rate"

    def drive(self, family: Any, predictor: Array) -> Any:
        shape = getattr(family, "concentration", jnp.ones_like(predictor))
        return family._replace(rate=divide(shape, self.mean(predictor)))

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        return family._start(rows.replace(x=rows.x / self.mean(predictor)))


class GammaMean(ExponentialMean):
    links = ("inverse", "log", "identity", "sqrt")


class CountMean(Location):
    parameter = "mean"
    links = ("log", "identity", "sqrt")
    unrestricted = ("log",)
    means = domains.positive

    def refuses(self, predictor: Array) -> Array:
        return super().refuses(self._floored(predictor))

    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        # The mass is proportional to meanˣ well before the mean underflows.
        floored = self._floored(predictor)
        return evaluate(self.drive(family, floored)) + x * (predictor - floored)

    def rough_means(self, family: Any, rows: Rows) -> Array:
        return rows.x + jnp.clip(rows.mean(rows.x) / 2, 0.1 / len(rows), 0.5)

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        return family._start(rows)

    def _floored(self, predictor: Array) -> Array:
        floor = _log_tiny(predictor) / 3
        return jnp.where(predictor < floor, floor, predictor) if self.link == "log" else predictor


class PoissonMean(CountMean):
    parameter = "rate"

    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        if self.link != "log":
            return super().log_probs(family, predictor, x, evaluate)
        # By way of the mean, the second derivative would be a difference of terms as large as x.
        floored = self._floored(predictor)
        known = lax.stop_gradient(floored)
        gain = x * (predictor - known) - (jnp.exp(floored) - jnp.exp(known))
        return evaluate(self.drive(family, known)) + gain


class Chance(Location):
    parameter = "probs"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog", "log", "identity")
    unrestricted: ClassVar[tuple[str, ...]] = links[:3]
    means = domains.open_unit_interval

    def refuses(self, predictor: Array) -> Array:
        if self.link in self.unrestricted:
            return jnp.array(False)
        return predictor >= 0 if self.link == "log" else super().refuses(predictor)

    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        return jnp.where(x == 1, *self._log_tails(predictor))

    def rough_means(self, family: Any, rows: Rows) -> Array:
        return _toward_mean(rows, rows.x)

    def start(self, family: Any, rows: Rows, predictor: Array) -> Any:
        return family

    def _log_tails(self, predictor: Array) -> tuple[Array, Array]:
        log_tails = LINKS[self.link].log_tails
        assert log_tails is not None
        return log_tails(predictor)


class ChanceInTrials(Chance):
    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        # The saddle-point form holds at any number of trials, and the logs at any predictor. So
        # take the first at a probability that cannot underflow, and the second from there on.
        total, log_tails = family.total_count, self._log_tails(predictor)
        yes, no = (lax.stop_gradient(tail).clip(_log_tiny(predictor) / 2) for tail in log_tails)
        rarer = jnp.where(yes < no, x, jnp.abs(total - x))
        anchor = special.binomial_log_mass(rarer, total, jnp.exp(jnp.minimum(yes, no)))
        gains = (
            count * jnp.where(count > 0, tail - known, 0)
            for count, tail, known in zip((x, total - x), log_tails, (yes, no), strict=True)
        )
        return jnp.where(x > total, -jnp.inf, anchor + sum(gains))

    def rough_means(self, family: Any, rows: Rows) -> Array:
        return _toward_mean(rows, rows.x / jnp.maximum(outcomes.trials(family, rows), 1))


class Choice(Chance):
    """One predictor for each category after the first: its log-odds against the first."""

    links = unrestricted = ("logit",)

    def mean(self, predictor: Array) -> Array:
        return jnp.exp(_log_shares(predictor))

    def predictor(self, mean: Array) -> Array:
        return jnp.log(mean[..., 1:] / mean[..., :1])

    def log_probs(self, family: Any, predictor: Array, x: Array, evaluate: Evaluate) -> Array:
        chosen = x[..., None] == jnp.arange(family.num_categories)
        log_probs = jnp.sum(jnp.where(chosen, _log_shares(predictor), 0), -1)
        return jnp.where(x < family.num_categories, log_probs, -jnp.inf)

    def rough_means(self, family: Any, rows: Rows) -> Array:
        chosen = rows.x[:, None] == jnp.arange(family.num_categories)
        return _toward_mean(rows, chosen.astype(rows.dtype))


_RESPONSES: dict[type, type[Location]] = {
    Bernoulli: Chance,
    Binomial: ChanceInTrials,
    Categorical: Choice,
    Poisson: PoissonMean,
    NegativeBinomial: CountMean,
    Exponential: ExponentialMean,
    Gamma: GammaMean,
    LogNormal: LogLocation,
    Weibull: Scale,
}


def response_of(family: Distribution) -> type[Location]:
    if type(family) in _RESPONSES:
        return _RESPONSES[type(family)]
    if isinstance(family, Laplace):
        raise ValueError(
            "Regression cannot drive Laplace, whose kinks keep Newton's method from the maximum. "
            "For a fit that resists outliers, use StudentT or Logistic."
        )
    located = any(slot.path == ("loc",) and slot.is_parameter for slot in family._slots())
    on_line = family.support == domains.real and not isinstance(family, VonMises)
    if located and on_line and not family.event_ndim:
        return Location
    raise ValueError(
        f"Regression cannot drive {type(family).__name__}. It takes "
        f"{', '.join(kind.__name__ for kind in _RESPONSES)}, and families on the real line that "
        "have a loc. Put a Mixture outside the Regression, and write others with Likelihood."
    )


def _toward_mean(rows: Rows, shares: Array) -> Array:
    """Halfway to their mean, which is kept off 0 and 1."""
    return (shares + (rows.mean(shares) * len(rows) + 0.5) / (len(rows) + 1)) / 2


def _log_shares(predictor: Array) -> Array:
    return jax.nn.log_softmax(jnp.pad(predictor, [(0, 0)] * (predictor.ndim - 1) + [(1, 0)]))


def _log_tiny(like: Array) -> float:
    return math.log(jnp.finfo(like.dtype).tiny)
