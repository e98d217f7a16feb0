import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from maxima import assert_is_maximum
from scipy import stats

import jaxmle as jm

ROWS = 200
RNG = np.random.default_rng(0)
RADII, NOISE = RNG.rayleigh(size=ROWS), RNG.normal(size=ROWS)


class Rayleigh(jm.Distribution):
    scale: jax.Array | None = jm.parameter(jm.domains.positive)

    def log_prob(self, x):
        z = x / self.scale
        return jnp.log(z / self.scale) - z**2 / 2


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e15])
def test_a_family_with_only_a_density_fits_in_any_unit(unit):
    fit = jm.fit(Rayleigh(), RADII * unit)
    np.testing.assert_allclose(fit.model.scale / unit, np.sqrt(np.mean(RADII**2) / 2), 1e-5)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_it_is_a_mixture_component(unit):
    x = RADII * np.where(np.arange(ROWS) < 60, 8, 1)
    fit = jm.fit(jm.Mixture(Rayleigh(), 2), x * unit)

    def log_likelihood(p):
        return np.log(stats.rayleigh.pdf(x[:, None], 0, p[:2]) @ [p[2], 1 - p[2]] / unit).sum()

    assert_is_maximum(
        fit, log_likelihood, (fit.model.components.scale / unit, fit.model.weights[0])
    )
    np.testing.assert_allclose(fit.model.components.scale / unit, [1, 8], 0.1)


def test_what_needs_a_missing_method_says_so():
    with pytest.raises(NotImplementedError, match="needs log_cdf"):
        jm.Truncated(Rayleigh(1.0), 1.0).log_prob(2.0)


def grouped(scale, params, row):
    mean = params["levels"][row["group"]] + params["slope"] * row["year"]
    return jm.Normal(mean, scale).log_prob(row["y"])


GROUP, YEAR = np.arange(ROWS) % 3, RNG.integers(1990, 2020, ROWS).astype(float)
DATA = {"group": GROUP, "year": YEAR, "y": GROUP + (YEAR - 2000) / 10 + NOISE}
START = {"levels": np.zeros(3), "slope": 0}


def test_a_likelihood_over_pytrees_with_a_traced_value():
    def fit(scale):
        return jm.fit(jm.Likelihood(jax.tree_util.Partial(grouped, scale)), DATA, start=START)

    scales, design = np.array([1.0, 3.0]), np.c_[np.eye(3)[GROUP], YEAR]
    fits, expected = jax.vmap(fit)(scales), np.linalg.lstsq(design, DATA["y"])[0]
    log_probs = stats.norm.logpdf(DATA["y"], design @ expected, scales[:, None])
    np.testing.assert_allclose(fits.model.params["slope"], expected[-1], 1e-4)
    np.testing.assert_allclose(fits.log_likelihood, log_probs.sum(1), 1e-5)
    np.testing.assert_array_equal(fits.num_params, 4)
    first = jax.tree.map(lambda leaf: leaf[0], fits.model)
    np.testing.assert_allclose(first.log_prob(DATA), log_probs[0], atol=1e-3)


def network(layers, row):
    hidden, y = row
    for weights, biases in layers[:-1]:
        hidden = jnp.tanh(hidden @ weights + biases)
    loc, log_scale = hidden @ layers[-1][0] + layers[-1][1]
    return jm.Normal(loc, jnp.exp(log_scale)).log_prob(y)


def layers(width):
    rng, sizes = np.random.default_rng(1), [(1, width), (width, width), (width, 2)]
    return [(rng.normal(size=size) / size[0] ** 0.5 / 2, np.zeros(size[1])) for size in sizes]


@pytest.mark.parametrize(
    ("width", "solver", "steps"),
    [
        (16, None, 150),
        (316, jm.Minibatch(optax.adam(optax.cosine_decay_schedule(3e-3, 600)), 64), 600),
    ],
    ids=["L-BFGS", "100,000 parameters in minibatches"],
)
def test_a_network_comes_near_the_true_likelihood(width, solver, steps):
    x = np.linspace(-2, 2, ROWS)
    data = x[:, None], np.sin(2 * x) + 0.3 * NOISE
    with pytest.warns(jm.ConvergenceWarning):
        fit = jm.fit(
            jm.Likelihood(network), data, start=layers(width), solver=solver, max_steps=steps
        )
    assert fit.num_params == width * (width + 5) + 2
    assert fit.log_likelihood / ROWS > stats.norm.logpdf(0.3 * NOISE, 0, 0.3).mean() - 0.1


def squares(params, row):
    return -((row - params) ** 2)


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        (NOISE, {}, "needs start="),
        (NOISE, {"start": np.zeros(2)}, "one number for one row"),
        (NOISE, {"start": np.nan}, "start must be a finite number"),
        ((NOISE, 1.0), {"start": 0.0}, "rows on axis 0"),
        ((NOISE, NOISE[1:]), {"start": 0.0}, "199 rows"),
        (NOISE, {"start": 0.0, "missing": "marginalize"}, "pass a mask"),
    ],
)
def test_misuse_is_explained(x, keywords, message):
    with pytest.raises(ValueError, match=message):
        jm.fit(jm.Likelihood(squares), x, **keywords)
