"""What is drawn is checked against SciPy. Models are built by hand, since fits cost compilation."""

import dataclasses
import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import optimize, stats
from stored import by_hand

import jaxmle as jm

RNG = np.random.default_rng(0)
X = RNG.normal(size=100)
TIMES = 3 * RNG.weibull(1.5, 100)
POINTS = RNG.normal(size=(100, 3))
MATRIX = np.array([[2.0, 1.0, 0.0], [1.0, 3.0, 0.5], [0.0, 0.5, 1.0]])
NORMAL, WEIBULL = jm.Normal(0.0, 1.0), jm.Weibull(1.5, 3.0)
MIXTURE = jm.Mixture(jm.Normal([0.0, 500.0], [1.0, 0.1]), weights=[0.98, 0.02])


class Banana(jm.Distribution):
    bend: jax.Array | None = jm.parameter(jm.domains.real)
    event_ndim = 1

    def log_prob(self, x):
        return -jnp.sum((x - self.bend * x[..., :1] ** 2) ** 2, -1)


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def curve(ax, label="model"):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return np.array(line.get_data(), float)


def test_density_of_each_component():
    x = np.r_[X[:98], 500, 500.1]
    ax = jm.plot(MIXTURE, x)
    grid, total = curve(ax)
    parts = 0.98 * stats.norm.pdf(grid), 0.02 * stats.norm.pdf(grid, 500, 0.1)
    for index, expected in enumerate(parts):
        np.testing.assert_allclose(curve(ax, f"component {index}")[1], expected, 1e-3, 1e-6)
    np.testing.assert_allclose(total, sum(parts), 1e-3, 1e-6)
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == pytest.approx(1)


def test_mass_with_weights_and_hidden_rows():
    ax = jm.plot(jm.Poisson(1.0), [0, 1, 2, np.nan], sample_weight=[5, 3, 2, 0])
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.5, 0.3, 0.2])
    assert curve(ax)[1] == pytest.approx(stats.poisson.pmf([0, 1, 2], 1), rel=1e-5)
    assert "1% lie outside" in jm.plot(NORMAL, np.r_[X[1:], 1e6]).get_xlabel()


def test_qq():
    levels = (np.arange(100) + 0.5) / 100
    expected, observed = jm.plot(NORMAL, X, kind="qq").lines[0].get_data()
    np.testing.assert_allclose(expected, stats.norm.ppf(levels), atol=1e-4)
    np.testing.assert_allclose(observed, np.sort(X), 1e-6)
    expected, _ = jm.plot(jm.Poisson(1.0), np.arange(4), kind="qq").lines[0].get_data()
    assert list(expected) == list(stats.poisson.ppf((np.arange(4) + 0.5) / 4, 1))


def test_pairs_and_plain_names():
    names = ["_a", "$b^$", "<c>"]
    table, model = pd.DataFrame(POINTS, columns=names), jm.MultivariateNormal([0, 1, 2], MATRIX)
    axes = jm.plot(model, table)
    assert axes.shape == (3, 3) and [ax.get_xlabel() for ax in axes[-1]] == names
    axes[0, 0].figure.savefig(io.BytesIO(), dpi=20)
    grid, density = curve(axes[1, 1])
    np.testing.assert_allclose(density, stats.norm.pdf(grid, 1, 3**0.5), 1e-4)

    ax = plt.subplots()[1]
    assert jm.plot(model, table, ax=ax, columns=["$b^$", 0]) is ax
    for ellipse, level in zip(ax.patches, (0.5, 0.95), strict=True):
        edge = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - [1, 0]
        squares = np.sum(edge @ np.linalg.inv([[3, 1], [1, 2]]) * edge, 1)
        np.testing.assert_allclose(stats.chi2.cdf(squares, 2), level, 1e-5)
    assert jm.plot(model, table, ax=ax) is ax and len(ax.child_axes) == 9
    with pytest.raises(ValueError, match="9 panels"):
        jm.plot(model, table, ax=[ax, ax])
    with pytest.raises(ValueError, match="columns must be"):
        jm.plot(model, table, columns="d")


def test_other_models_of_several_columns():
    gaps = np.where(POINTS > 1.5, np.nan, POINTS > 0)
    classes = jm.Mixture(jm.Independent(jm.Bernoulli([[0.1] * 3, [0.7] * 3])), weights=[0.5, 0.5])
    ax = jm.plot(classes, gaps, missing="marginalize")
    assert [bar.get_height() for bar in ax.patches] == pytest.approx(np.nanmean(gaps, 0))
    assert curve(ax, "component 1")[1] == pytest.approx(0.7)
    assert len(jm.plot(Banana(0.5), POINTS[:, :2]).collections) == 2
    assert jm.plot(Banana(0.5), POINTS).shape == (3, 3)


def test_survival():
    event = np.arange(100) % 3 > 0
    ax = jm.plot(WEIBULL, jm.Censored(TIMES, np.where(event, TIMES, np.inf)))
    grid, survival = curve(ax)
    np.testing.assert_allclose(survival, stats.weibull_min.sf(grid, 1.5, scale=3), 1e-4)
    estimate = stats.ecdf(stats.CensoredData.right_censored(TIMES, ~event)).sf
    times, steps = curve(ax, "Kaplan–Meier")
    np.testing.assert_allclose(steps, estimate.evaluate(times * (1 + 1e-6)), 1e-5)

    # Of rows that tell only whether the event has happened, the estimate is an isotonic regression.
    visits = np.linspace(0.5, 5, 100, dtype=np.float32)
    over = visits >= TIMES
    ax = jm.plot(WEIBULL, jm.Censored(np.where(over, 0, visits), np.where(over, visits, np.inf)))
    times, steps = curve(ax, "Turnbull")
    at_visits = steps[np.searchsorted(times, visits, "right") - 1]
    np.testing.assert_allclose(1 - at_visits, optimize.isotonic_regression(over).x, atol=1e-3)


def test_regression():
    model = jm.Regression(jm.Normal(scale=2.0), intercept=1.0, coefficients=[3.0])
    dose, y = pd.Series(TIMES, name="dose"), 1 + 3 * TIMES + 2 * X
    ax = jm.plot(model, y, covariates=dose)
    grid, mean = curve(ax)
    assert ax.get_xlabel() == "dose" and mean == pytest.approx(1 + 3 * grid, rel=1e-5)
    residuals = jm.plot(model, y, covariates=dose, kind="qq").lines[0].get_ydata()
    np.testing.assert_allclose(residuals, np.sort(X), atol=1e-3)


def test_trials_for_each_row():
    trials = np.tile([2, 6], 50)
    model, x = jm.Binomial(trials, 0.3), stats.binom.rvs(trials, 0.3, random_state=0)
    grid, mass = curve(jm.plot(model, x))
    np.testing.assert_allclose(mass, stats.binom.pmf(grid, [[2], [6]], 0.3).mean(0), 1e-4)


def test_fits_and_profiles():
    fit = jm.fit(jm.Normal(scale=1.0), X)
    assert not jm.plot(fit, X).get_title()
    unfinished = dataclasses.replace(fit, status=fit.status + jm.Status.MAX_STEPS.value)
    assert "MAX_STEPS" in jm.plot(unfinished, X).get_title()
    with pytest.raises(ValueError, match="Pass the x that was fitted"):
        jm.plot(fit, X + 1)
    grid = np.linspace(-1, 1, 5) + X.mean()
    fits = jax.vmap(lambda loc: jm.fit(jm.Normal(loc=loc), X))(grid)
    heights = jm.plot(fits).lines[0].get_ydata()
    np.testing.assert_allclose(heights, -50 * np.log1p((grid - X.mean()) ** 2 / X.var()), atol=1e-3)
    locs, heights = jm.plot(fit, X, kind="profile").lines[0].get_data()
    np.testing.assert_allclose(heights, -50 * (locs - X.mean()) ** 2, atol=1e-2)


def test_selections():
    def selection(*models):
        return jm.Selection([by_hand(m, m) for m in models], "bic", np.array([3, 1, np.inf]))

    ax = jm.plot(selection(*(jm.GaussianMixture(k) for k in (2, 1, 3))))
    np.testing.assert_array_equal(curve(ax, "full"), [[1, 2, 3], [1, 3, np.nan]])
    ax = jm.plot(selection(jm.Gamma(), type("$^$", (jm.Normal,), {})(), jm.Weibull()))
    assert ax.get_yticklabels()[0].get_text() == "Weibull(): no maximum"
    ax.figure.savefig(io.BytesIO(), dpi=20)


def test_bad_calls(monkeypatch):
    with pytest.raises(TypeError, match=r"plot\(fit, x\)"):
        jm.plot(NORMAL)
    with pytest.raises(ValueError, match="no value for loc"):
        jm.plot(jm.Normal(), X)
    with pytest.raises(ValueError, match="kind must be"):
        jm.plot(NORMAL, X, kind="pp")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(jm.plot)(NORMAL, X)
    assert not plt.get_fignums()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"jaxmle\[plot\]"):
        jm.plot(NORMAL, X)
