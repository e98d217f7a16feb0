"""The arithmetic and geometric means, on which the gamma, beta and Dirichlet depend."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._numerics import special
from jaxmle._numerics.fence import fence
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

    def gain_over_mean(self, concentration: Array) -> Array:
        """The anchor's log-likelihood, less what it would be if every row were at its mean."""
        return -jnp.sum((concentration - 1) * self.deviance + (self.ratio - self.weight))


def log_moments(rows: Rows, x: Array, anchor_mean: Array) -> LogMoments:
    if x.shape[1:] == (2,):
        # Side by side, two columns would not vectorize.
        first, second = (log_moments(rows, x[:, i], anchor_mean[i]) for i in range(2))
        return LogMoments(
            first.weight, *jnp.stack([jnp.stack(first[1:]), jnp.stack(second[1:])], 1)
        )
    deviance, unit = special.poisson_deviance(anchor_mean, x), divide(1.0, anchor_mean)
    sums = (rows.sum(fence(values * unit)) for values in (x, deviance))
    return LogMoments(rows.weight.sum(), *sums)


def sample_mean_and_gap(rows: Rows, x: Array) -> tuple[Array, Array]:
    """For a start: the gap is rough, and positive even for constant values."""
    mean = rows.sum(x) / rows.weight.sum()
    excess = (x - mean) * (1 / mean)
    rough = jnp.where(jnp.abs(excess) < 0.02, excess**2 / 2, excess - (jnp.log(x) - jnp.log(mean)))
    gap = rows.sum(rough) / rows.weight.sum()
    return mean, jnp.maximum(gap, jnp.finfo(gap.dtype).eps ** 2)
