"""Fits, standard errors and bootstraps with many factorizations, which can deadlock JAX 0.10.2.

python tests/wide_models.py REPEATS [NAME ...]
"""

import sys

import jax
import numpy as np

import jaxmle as jm

RNG, KEY = np.random.default_rng(0), jax.random.key(0)


def clusters(rows, columns, count=1):
    return RNG.normal(size=(rows, columns)) + 5 * (np.arange(rows) % count)[:, None]


def with_gaps(x):
    return np.where(RNG.random(x.shape) < 0.01, np.nan, x)


MODELS = {
    "normal": (jm.MultivariateNormal(), {"x": clusters(600, 100)}),
    "gaps": (
        jm.MultivariateNormal(),
        {"x": with_gaps(clusters(600, 100)), "missing": "marginalize"},
    ),
    "full": (jm.GaussianMixture(2), {"x": clusters(2400, 100, 2)}),
    "rotated": (jm.GaussianMixture(4, "VEV"), {"x": clusters(2400, 64, 4)}),
    "diagonal": (jm.GaussianMixture(2, "diag"), {"x": clusters(600, 32, 2)}),
    "regression": (
        jm.Regression(jm.Poisson()),
        {"x": RNG.poisson(3, 300), "covariates": clusters(300, 64)},
    ),
}
WITH_ERRORS = ("diagonal", "regression")
"""The others have thousands of parameters."""


def run(name, repeats):
    model, data = MODELS[name]
    for _ in range(repeats):
        fit = jm.fit(model, **data)
        assert jm.bootstrap(KEY, fit, num_resamples=4, **data).converged.all()
        if name in WITH_ERRORS:
            errors = jm.standard_errors(fit, kind="sandwich", **data)
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(errors))


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        run(name, int(sys.argv[1]))
        print(name, flush=True)
