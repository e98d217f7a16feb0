"""What `data/version-1.npz` holds. The file is never written again: every release must read it."""

import jax
import numpy as np

import jaxmle as jm


def by_hand(model, template, dtype=np.float32, has_prior=False):
    """A `Fit` that costs no compilation."""
    numbers = dtype(-12.5), np.int32(0), np.int32(7), np.int32(2), dtype(100), None
    return jm.Fit(model, template, *jax.device_put(numbers), has_prior)


def version_1():
    """One fit whose model holds every built-in class, which no constructor would allow."""
    with jax.enable_x64(False):
        matrix, pair = [[2.0, 0.5], [0.5, 1.0]], [0.25, 0.75]
        models = (
            jm.Bernoulli(0.25),
            jm.Beta(2.0, 3.0),
            jm.Binomial([3, 4], 0.25),
            jm.Categorical(pair),
            jm.Dirichlet([1.0, 2.0]),
            jm.Exponential(2.0),
            jm.Gamma(2.0, 3.0),
            jm.Geometric(0.25),
            jm.GEV(1.0, 2.0, 0.1),
            jm.Gumbel(1.0, 2.0),
            jm.Laplace(1.0, 2.0),
            jm.Logistic(1.0, 2.0),
            jm.LogNormal(1.0, 2.0),
            jm.Multinomial(5, pair),
            jm.MultivariateNormal(pair, matrix),
            jm.MultivariateNormal(pair, np.diag(pair), covariance_type="diag"),
            jm.MultivariateStudentT(np.inf, pair, matrix),
            jm.NegativeBinomial(2.0, 3.0),
            jm.Normal(0.1, 2.0),
            jm.Poisson(2.0),
            jm.StudentT(3.0, 1.0, 2.0),
            jm.VonMises(1.0, 2.0),
            jm.Weibull(2.0, 3.0),
            jm.Mixture(jm.Normal([0.0, 1.0], 2.0), weights=pair, shared=("scale",)),
            jm.GaussianMixture(2, "EII", weights=pair, loc=matrix, covariance=np.eye(2)),
            jm.GaussianMixture(2, "VEV", weights=pair, loc=matrix, covariance=matrix),
            jm.Independent([jm.Normal(1.0, 2.0), jm.Poisson(3.0)]),
            jm.Regression(jm.Bernoulli(), intercept=0.5, coefficients=pair, link="probit"),
            jm.Truncated(jm.Normal(1.0, 2.0), lower=0.0),
        )
        template = jm.Mixture([jm.Normal(loc=0.0), jm.Exponential()])
        return by_hand(template._replace(components=models), template, has_prior=True)
