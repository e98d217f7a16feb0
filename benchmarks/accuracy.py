"""Float32 estimates against float64 ones on the same rows, and densities against mpmath.

python -m benchmarks.accuracy estimates [ROWS ...]
python -m benchmarks.accuracy densities
"""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxmle as jm

_PILOT_ROWS = 10_000


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def uniform(rng, n):
    return rng.random(n, np.float32)


def draw_logistic(rng, n):
    covariates = normal(rng, n, 2) + 3
    chance = 1 / (1 + np.exp(1 - covariates @ np.float32([0.8, -0.5])))
    return {"x": uniform(rng, n) < chance, "covariates": covariates}


CASES = {
    "Normal, 100 scales from 0": (jm.Normal(), lambda rng, n: {"x": 100 + normal(rng, n)}),
    "Normal, weighted": (
        jm.Normal(),
        lambda rng, n: {"x": normal(rng, n), "sample_weight": uniform(rng, n) + 0.5},
    ),
    "MultivariateNormal": (
        jm.MultivariateNormal(),
        lambda rng, n: {"x": normal(rng, n, 2) @ np.float32([[1, 3], [0, 1]])},
    ),
    "Gamma": (jm.Gamma(), lambda rng, n: {"x": rng.standard_gamma(2.5, n, np.float32)}),
    "Poisson": (jm.Poisson(), lambda rng, n: {"x": rng.poisson(3.5, n)}),
    "Categorical, 50 faces": (
        jm.Categorical(num_categories=50),
        lambda rng, n: {"x": np.floor(50 * uniform(rng, n) ** 2)},
    ),
    "Gumbel": (jm.Gumbel(), lambda rng, n: {"x": rng.gumbel(size=n)}),
    "Regression(Bernoulli)": (jm.Regression(jm.Bernoulli()), draw_logistic),
    "Mixture(Normal, 2)": (
        jm.Mixture(jm.Normal(), 2),
        lambda rng, n: {"x": normal(rng, n) + np.float32(4) * (uniform(rng, n) < 0.3)},
    ),
}


def in_dtype(data, dtype):
    return {name: np.asarray(np.asarray(value, np.float32), dtype) for name, value in data.items()}


def estimate(model, data, dtype):
    with jax.enable_x64(dtype is np.float64):
        fit = jm.fit(model, **in_dtype(data, dtype))
        assert fit.converged
        return np.asarray(ravel_pytree(fit.model)[0], float)


def errors_of_one_row(model, draw):
    """From a pilot sample, since the standard errors of the largest take longer than its fit."""
    data = in_dtype(draw(np.random.default_rng(1), _PILOT_ROWS), np.float32)
    errors = jm.standard_errors(jm.fit(model, **data), **data)
    return np.asarray(ravel_pytree(errors)[0], float) * _PILOT_ROWS**0.5


def distance(model, data, errors):
    """The worst parameter's, in standard errors, and in ulps where that is the coarser unit."""
    single, double = (estimate(model, data, dtype) for dtype in (np.float32, np.float64))
    gaps, ulps = np.abs(single - double), np.spacing(np.abs(single).astype(np.float32))
    worst = np.argmax(gaps / np.maximum(0.05 * errors, ulps))
    coarse = f" ({gaps[worst] / ulps[worst]:.1f} ulp)" if ulps[worst] > 0.05 * errors[worst] else ""
    return f"{gaps[worst] / errors[worst]:.2g}{coarse}"


def estimates(sizes):
    print(f"| Model | {' | '.join(f'{size:,} rows' for size in sizes)} |")
    for name, (model, draw) in CASES.items():
        errors, rng = errors_of_one_row(model, draw), np.random.default_rng(0)
        cells = (distance(model, draw(rng, size), errors / size**0.5) for size in sizes)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def densities():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import accuracy
    from families import FAMILIES

    print("| Family | Points | Value | Gradient | Hessian |")
    for family in FAMILIES:
        worst, count = [], len(family.points[0]) - family.num_data
        for dtype in (np.float32, np.float64):
            with jax.enable_x64(dtype is np.float64):
                found = accuracy.errors(family.at, family.density, family.points, count, dtype, 1)
            worst.append(found.max(0) / np.finfo(dtype).eps)
        cells = (f"{single:.0f} / {double:.0f}" for single, double in zip(*worst, strict=True))
        print(f"| {family.name} | {len(family.points)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["estimates", "densities"])
    parser.add_argument("rows", nargs="*", type=int, default=[_PILOT_ROWS, 10**8])
    options = parser.parse_args()
    estimates(options.rows) if options.study == "estimates" else densities()
