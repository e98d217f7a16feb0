"""Maximum-likelihood estimation as pure JAX functions."""

from jaxmle import domains
from jaxmle._core.distribution import Distribution
from jaxmle._core.node import constant, parameter, static
from jaxmle._families.bernoulli import Bernoulli
from jaxmle._families.categorical import Categorical
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.normal import Normal
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart
from jaxmle._numerics.status import ConvergenceWarning, FitError, Status

__all__ = [
    "Bernoulli",
    "Categorical",
    "ConvergenceWarning",
    "Distribution",
    "FitError",
    "MultivariateNormal",
    "Normal",
    "NormalInverseWishart",
    "Status",
    "constant",
    "domains",
    "parameter",
    "static",
]
