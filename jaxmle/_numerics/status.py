"""How a solve ended, and the exceptions that say so outside traced code."""

import enum

import jax


class Status(enum.IntEnum):
    """The outcome of a fit. Compare a result's `status` with these using `==`."""

    CONVERGED = 0
    """At a maximum."""
    BOUNDARY = 1
    """At a valid maximum on the edge of the domain, such as a probability of zero."""
    MAX_STEPS = 2
    """Out of steps; the result is the best iterate."""
    INVALID_DATA = 3
    """The data hold NaN, values outside the support or bad weights; estimates are NaN."""
    DEGENERATE = 4
    """The likelihood has no finite maximum."""
    FAILED = 5
    """A numerical failure, or constraints that cannot be met."""


class FitError(RuntimeError):
    """A fit has no answer. The message gives the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """A solver ran out of steps."""


def is_converged(status: jax.Array) -> jax.Array:
    return status <= Status.BOUNDARY
