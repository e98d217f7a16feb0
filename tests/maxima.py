"""A general-purpose optimizer, for likelihoods that are written out with SciPy."""

import numpy as np
from scipy import optimize


def assert_is_maximum(fit, log_likelihood, estimate, slack=2e-3):
    """The fit's value is that of `log_likelihood` at `estimate`, and SciPy finds none higher."""
    estimate = np.concatenate([np.ravel(part) for part in estimate]).astype(float)
    with np.errstate(all="ignore"):
        best = optimize.minimize(lambda p: -log_likelihood(p), estimate, options={"maxiter": 8})
    assert fit.converged
    np.testing.assert_allclose(fit.log_likelihood, log_likelihood(estimate), rtol=0, atol=slack)
    assert -best.fun - log_likelihood(estimate) < slack
