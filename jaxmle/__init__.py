"""Maximum-likelihood estimation as pure JAX functions."""

from jaxmle._numerics.status import ConvergenceWarning, FitError, Status

__all__ = ["ConvergenceWarning", "FitError", "Status"]
