"""Maximum-likelihood estimation as pure JAX functions."""

from jaxmle import domains
from jaxmle._core.censored import Censored
from jaxmle._core.chart import unconstrain
from jaxmle._core.distribution import Distribution
from jaxmle._core.likelihood import log_likelihood, nll
from jaxmle._core.node import constant, parameter, static
from jaxmle._families.bernoulli import Bernoulli
from jaxmle._families.categorical import Categorical
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.normal import Normal
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart
from jaxmle._fitting.fit import fit
from jaxmle._fitting.priors import l2
from jaxmle._fitting.result import Fit
from jaxmle._fitting.solvers import EM, Lagrangian, Minibatch, Newton
from jaxmle._models.gaussian_mixture import GaussianMixture
from jaxmle._models.independent import Independent
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.solve_lagrangian import solve_lagrangian
from jaxmle._numerics.status import ConvergenceWarning, FitError, Status

__all__ = [
    "EM",
    "Bernoulli",
    "Categorical",
    "Censored",
    "ConvergenceWarning",
    "Distribution",
    "Fit",
    "FitError",
    "GaussianMixture",
    "Independent",
    "Lagrangian",
    "Minibatch",
    "Mixture",
    "MultivariateNormal",
    "Newton",
    "Normal",
    "NormalInverseWishart",
    "Status",
    "constant",
    "domains",
    "fit",
    "l2",
    "log_likelihood",
    "nll",
    "parameter",
    "solve_lagrangian",
    "static",
    "unconstrain",
]
