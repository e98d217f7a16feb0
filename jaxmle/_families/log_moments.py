"""The arithmetic and geometric means, on which the gamma, beta and Dirichlet depend."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._numerics import special
from jaxmle._numerics.scaling import divide


class LogMoments(NamedTuple):
    """Weighted sums of r = x / the anchor's mean, and of r − 1 − log r, for each column."""

    weight: Array
    ratio: Array
    deviance: Array

    def mean_and_gap(self, anchor_mean: Array) -> tuple[Array, Array]:
        """The mean, and log(mean) − mean(log), which is 0 for values that rounding makes equal."""
        ratio, deviance = self.ratio / self.weight, self.deviance / self.weight
        gap, eps = deviance - special.poisson_deviance(1, ratio), jnp.finfo(ratio.dtype).eps
        return anchor_mean * ratio, jnp.where(gap > 4 * eps * (deviance + eps), gap, 0)


def log_moments(rows: Rows, x: Array, anchor_mean: Array) -> LogMoments:
    deviance = special.poisson_deviance(anchor_mean, x)
    sums = (rows.sum(divide(values, anchor_mean)) for values in (x, deviance))
    return LogMoments(rows.weight.sum(), *sums)


def sample_mean_and_gap(rows: Rows, x: Array) -> tuple[Array, Array]:
    """For a start: the gap is positive even for constant values."""
    mean = rows.sum(x) / rows.weight.sum()
    gap = log_moments(rows, x, mean).deviance / rows.weight.sum()
    return mean, jnp.maximum(gap, jnp.finfo(gap.dtype).eps ** 2)
