"""The sets that parameters and data live in.

A parameter declares its domain once. The domain checks values, counts the free coordinates and
says how to move from one valid value to another by an unconstrained step.

Closed domains are *folded*: they square a coordinate, so that a maximum on the edge is an
ordinary stationary point which every solver can reach. Their `interior` uses logs and logits.
"""

from jaxmle._core.domains.base import Domain, Shape, Shared, real
from jaxmle._core.domains.matrices import PositiveDefinite, positive_definite
from jaxmle._core.domains.scalars import (
    Positive,
    PositiveOrInfinite,
    StandardDeviation,
    binary,
    count,
    extended_real,
    nonnegative,
    open_unit_interval,
    positive,
    positive_or_infinite,
    standard_deviation,
    unit_interval,
)
from jaxmle._core.domains.simplexes import OpenSimplex, open_simplex, simplex

__all__ = [
    "Domain",
    "OpenSimplex",
    "Positive",
    "PositiveDefinite",
    "PositiveOrInfinite",
    "Shape",
    "Shared",
    "StandardDeviation",
    "binary",
    "count",
    "extended_real",
    "nonnegative",
    "open_simplex",
    "open_unit_interval",
    "positive",
    "positive_definite",
    "positive_or_infinite",
    "real",
    "simplex",
    "standard_deviation",
    "unit_interval",
]
