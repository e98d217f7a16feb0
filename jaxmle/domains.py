"""Domains for `jaxmle.parameter`, `jaxmle.constant` and a family's `support`.

`nonnegative`, `unit_interval`, `simplex` and `positive_or_infinite` include their edges, where a
fit may end with `Status.BOUNDARY`. `count` and `binary` are for data and constants only.
"""

from jaxmle._core.domains import (
    binary,
    count,
    nonnegative,
    open_simplex,
    open_unit_interval,
    positive,
    positive_definite,
    positive_or_infinite,
    real,
    simplex,
    unit_interval,
)

__all__ = [
    "binary",
    "count",
    "nonnegative",
    "open_simplex",
    "open_unit_interval",
    "positive",
    "positive_definite",
    "positive_or_infinite",
    "real",
    "simplex",
    "unit_interval",
]
