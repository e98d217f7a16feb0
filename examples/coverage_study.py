"""A simulation study as one vmap: how often do 95% intervals cover a gamma's concentration?

Each of 2,000 data sets has 15 observations, few enough for the kinds of interval to differ.
"""

import jax
import numpy as np

import jaxmle as jm

TRUTH = 2.0


def covers(x):
    fit = jm.fit(jm.Gamma(), x)
    hits = {}
    for method in ("wald", "profile"):
        lower, upper = jm.confidence_intervals(fit, x, method=method)
        hits[method] = (lower.concentration <= TRUTH) & (upper.concentration >= TRUTH)
    return hits


datasets = np.random.default_rng(0).gamma(TRUTH, 3, (2000, 15))
for method, hits in jax.jit(jax.vmap(covers))(datasets).items():
    print(f"{method} intervals cover the concentration {hits.mean():.1%} of the time")
