"""Maximum-likelihood estimation as pure JAX functions."""

from jaxmle import domains
from jaxmle._analysis.bootstrap import bootstrap
from jaxmle._analysis.identifiability import diagnose, equivalent, simplify
from jaxmle._analysis.labelling import align, canonicalize
from jaxmle._analysis.ratio_tests import bootstrap_likelihood_ratio_test, likelihood_ratio_test
from jaxmle._analysis.selection import Selection, select
from jaxmle._analysis.uncertainty import confidence_intervals, parameter_covariance, standard_errors
from jaxmle._core.censored import Censored
from jaxmle._core.chart import unconstrain
from jaxmle._core.distribution import Distribution
from jaxmle._core.likelihood import log_likelihood, nll
from jaxmle._core.node import constant, parameter, static
from jaxmle._families.bernoulli import Bernoulli
from jaxmle._families.beta import Beta
from jaxmle._families.binomial import Binomial
from jaxmle._families.categorical import Categorical
from jaxmle._families.dirichlet import Dirichlet
from jaxmle._families.exponential import Exponential
from jaxmle._families.gamma import Gamma
from jaxmle._families.geometric import Geometric
from jaxmle._families.gev import GEV
from jaxmle._families.gumbel import Gumbel
from jaxmle._families.laplace import Laplace
from jaxmle._families.log_normal import LogNormal
from jaxmle._families.logistic import Logistic
from jaxmle._families.multinomial import Multinomial
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.multivariate_student_t import MultivariateStudentT
from jaxmle._families.negative_binomial import NegativeBinomial
from jaxmle._families.normal import Normal
from jaxmle._families.normal_inverse_wishart import NormalInverseWishart
from jaxmle._families.poisson import Poisson
from jaxmle._families.student_t import StudentT
from jaxmle._families.von_mises import VonMises
from jaxmle._families.weibull import Weibull
from jaxmle._fitting.fit import fit
from jaxmle._fitting.priors import l2
from jaxmle._fitting.result import Fit
from jaxmle._fitting.solvers import EM, Lagrangian, Minibatch, Newton
from jaxmle._fitting.streaming.fit_stream import fit_stream
from jaxmle._models.gaussian_mixture import GaussianMixture
from jaxmle._models.independent import Independent
from jaxmle._models.likelihood import Likelihood
from jaxmle._models.mixture import Mixture
from jaxmle._models.regression import Regression
from jaxmle._models.truncated import Truncated
from jaxmle._numerics.solve_lagrangian import solve_lagrangian
from jaxmle._numerics.status import ConvergenceWarning, FitError, Status
from jaxmle._report.files import load, save
from jaxmle._report.plot import plot
from jaxmle._report.summary import summary

__all__ = [
    "EM",
    "GEV",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "ConvergenceWarning",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Fit",
    "FitError",
    "Gamma",
    "GaussianMixture",
    "Geometric",
    "Gumbel",
    "Independent",
    "Lagrangian",
    "Laplace",
    "Likelihood",
    "LogNormal",
    "Logistic",
    "Minibatch",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Newton",
    "Normal",
    "NormalInverseWishart",
    "Poisson",
    "Regression",
    "Selection",
    "Status",
    "StudentT",
    "Truncated",
    "VonMises",
    "Weibull",
    "align",
    "bootstrap",
    "bootstrap_likelihood_ratio_test",
    "canonicalize",
    "confidence_intervals",
    "constant",
    "diagnose",
    "domains",
    "equivalent",
    "fit",
    "fit_stream",
    "l2",
    "likelihood_ratio_test",
    "load",
    "log_likelihood",
    "nll",
    "parameter",
    "parameter_covariance",
    "plot",
    "save",
    "select",
    "simplify",
    "solve_lagrangian",
    "standard_errors",
    "static",
    "summary",
    "unconstrain",
]
