"""Data that are known only to lie in intervals."""

import dataclasses
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Censored:
    """Data, not a model: each value lies in (lower, upper], and is exact where they are equal.

    Use `upper=inf` for a right-censored row and `lower=-inf` for a left-censored one:

        jm.fit(jm.Weibull(), jm.Censored(time, np.where(event, time, np.inf)))
    """

    lower: Any
    upper: Any
