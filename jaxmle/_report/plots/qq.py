"""Q-Q plots: the data's quantiles against the model's."""

import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._models.bisection import first_true
from jaxmle._report.plots import canvas, density, survival
from jaxmle._report.plots.scene import GRID_SIZE, Part, Scene, quantiles, with_trials

_DRAWS_PER_ROW = 512
_MAX_RANKED_ROWS = 2048

_normal_quantile = np.vectorize(statistics.NormalDist().inv_cdf, otypes=[float])


def draw(ax: Any, scene: Scene) -> None:
    if scene.rows.bounds is None and scene.is_conditional:
        scene = scene.thinned(_MAX_RANKED_ROWS)
        levels, observed = _order(_normal_quantile(_levels(scene)), scene.rows.weight)
        expected, names = _normal_quantile(levels), ("normal quantiles", "quantile residuals")
    else:
        if scene.rows.bounds is None:
            levels, observed = _order(density.wrapped(scene), scene.rows.weight)
        else:
            levels, observed = _order_censored(scene)
        expected, names = _model_quantiles(scene, levels), ("model quantiles", scene.name)
    ax.plot(expected, observed, "o", c="C0", ms=3.5, mew=0)
    ax.axline([np.median(observed)] * 2, slope=1, c=canvas.MODEL, lw=1)
    canvas.label(ax, *names)


def _order(x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Plotting positions, and the values there. Many rows keep their extremes."""
    count = max(round(weight.sum(dtype=float)), len(x))
    ranks = np.arange(min(count, GRID_SIZE))
    if count > GRID_SIZE:
        lowest = np.geomspace(1, count / 2, GRID_SIZE // 2).round() - 1
        ranks = np.unique(np.r_[lowest, count - 1 - lowest])
    return (ranks + 0.5) / count, quantiles(x, weight, (ranks + 0.5) / count)


def _order_censored(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each step of the nonparametric estimate."""
    times, left, _ = survival.estimate(scene)
    before = np.r_[1, left[:-1]]
    steps = np.flatnonzero(np.isfinite(times) & (before - left > 0.01 / len(scene.rows)))
    if not len(steps):
        raise ValueError("Every row is right-censored, so the data have no quantiles.")
    steps = steps[:: len(steps) // GRID_SIZE + 1]
    return 1 - (before + left)[steps] / 2, times[steps]


def _model_quantiles(scene: Scene, levels: np.ndarray) -> np.ndarray:
    if scene.is_conditional:
        ends = survival.bounds_of(scene.rows)
        ends = ends[np.isfinite(ends)]
        grid = np.linspace(min(ends.min(), 0), ends.max() + np.ptp(ends), GRID_SIZE)
        return np.interp(levels, 1 - scene.curves(grid, True).sum(0), grid, np.nan, np.nan)
    try:
        padded = np.resize(levels, GRID_SIZE).astype(scene.rows.dtype)
        return np.asarray(_inverse(scene.parts, padded))[: len(levels)]
    except NotImplementedError:
        return _quantiles_on_a_grid(scene, levels)


@jax.jit
def _inverse(parts: list[Part], levels: Array) -> Array:
    def reached(x: Array) -> Array:
        return sum(weight * jnp.exp(model.log_cdf(x)) for weight, model in parts) >= levels

    return first_true(reached, jnp.full_like(levels, -jnp.inf), jnp.full_like(levels, jnp.inf))


def _quantiles_on_a_grid(scene: Scene, levels: np.ndarray) -> np.ndarray:
    """For a model without a distribution function: its density is summed around the data."""
    x = density.wrapped(scene)
    reach = 2 * np.ptp(x) + 8 * scene.is_discrete
    low, high = x.min() - reach, x.max() + reach
    if scene.is_circular:
        low, high = (x.min() + x.max()) / 2 + np.array([-np.pi, np.pi])
    among = quantiles(x, scene.rows.weight, np.linspace(0, 1, 4 * GRID_SIZE))
    grid = np.r_[np.linspace(low, high, 12 * GRID_SIZE), among]
    grid = np.unique(grid.round() if scene.is_discrete else grid)
    mass = np.nan_to_num(scene.curves(grid).sum(0), posinf=0) * np.gradient(grid)
    return grid[np.searchsorted(mass.cumsum(), levels * mass.sum()).clip(max=len(grid) - 1)]


def _levels(scene: Scene) -> np.ndarray:
    """Where each row falls in its own distribution, from 0 to 1. Ties are broken at random."""
    rows = scene.rows
    given = (
        {} if rows.covariates is None else {"covariates": rows.covariates, "offset": rows.offset}
    )
    parts = [Part(weight, with_trials(model, rows.trials)) for weight, model in scene.parts]
    try:
        levels = sum(w * np.exp(np.asarray(m.log_cdf(rows.x, **given), float)) for w, m in parts)
        eps = float(np.finfo(rows.dtype).eps)
        return np.clip(levels, eps, 1 - eps)
    except NotImplementedError:
        chance, below = np.random.default_rng(0).random(len(rows)), np.zeros(len(rows))
    for weight, model in parts:
        draws = np.asarray(model.sample(jax.random.key(0), _DRAWS_PER_ROW, **given))
        below += weight * ((draws < rows.x).sum(0) + chance * ((draws == rows.x).sum(0) + 1))
    return below / (_DRAWS_PER_ROW + 1)
