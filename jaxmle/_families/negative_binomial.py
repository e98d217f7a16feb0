"""The negative binomial distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Shape
from jaxmle._core.node import parameter
from jaxmle._core.rows import Rows
from jaxmle._families import draws
from jaxmle._numerics import special


class NegativeBinomial(Distribution):
    """Counts with the given `mean` and a variance of mean + mean² / concentration.

    An infinite `concentration` is the Poisson, and is the estimate for counts that vary no more
    than a Poisson's. There is no closed form: Newton's method starts from the moments.
    """

    mean: Array = parameter(domains.nonnegative)
    concentration: Array = parameter(domains.positive_or_infinite)

    support = domains.count

    def log_prob(self, x: Array) -> Array:
        return special.negative_binomial_log_mass(x, self.mean, self.concentration)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        gamma_key, count_key = jax.random.split(key)
        shape += self._batch_shape
        frailty = jnp.exp(draws.log_unit_gamma(gamma_key, self.concentration, shape, self._dtype))
        return draws.poisson(count_key, self.mean * frailty).astype(int)

    @property
    def variance(self) -> Array:
        return self.mean * (1 + self.mean / self.concentration)

    def _start(self, rows: Rows) -> Self:
        mean = self._fill(mean=rows.mean(rows.x) + 0.01 / len(rows)).mean
        size = jnp.where(mean > 0, mean, 1)
        dispersion = rows.mean(((rows.x - size) / size) ** 2) - 1 / size
        return self._fill(mean=mean, concentration=1 / jnp.maximum(dispersion, 0.1 / (1 + size)))

    def _is_unidentified(self, rows: Rows) -> Array | bool:
        return self.concentration is None and rows.total(lambda block: block.sum(block.x)) == 0

    def _has_drifted(self, rows: Rows) -> Array:
        # As the concentration falls, all the mass goes to 0, whatever the mean.
        return self.concentration * jnp.maximum(rows.weight.sum(), len(rows)) < 1e-3

    def _explain(self, template: Self, rows: Rows) -> str | None:
        if not template._is_unidentified(rows):
            return None
        return "Every count is 0, which says nothing of the concentration. Hold it, or use Poisson."
