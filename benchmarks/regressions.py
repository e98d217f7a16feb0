"""Regressions on 1,000,000 rows of 20 correlated covariates."""

import functools
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Case, Run


class Data(NamedTuple):
    family: str
    x: np.ndarray
    y: np.ndarray


def _data(family: str, rows: int = 1_000_000, columns: int = 20) -> Data:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    x += rng.standard_normal((rows, 1), np.float32) / 2
    predictor = 0.3 + x @ rng.normal(0, 0.15, columns)
    y = {
        "Bernoulli": lambda: rng.random(rows) < 1 / (1 + np.exp(-2 * predictor)),
        "Poisson": lambda: rng.poisson(np.exp(predictor)),
        "Normal": lambda: rng.normal(predictor),
    }[family]()
    return Data(family, x, y.astype(np.float32))


def _score(data: Data, answer: Any) -> float:
    """Without the terms that no coefficient changes."""
    predictor = answer[0] + data.x @ np.asarray(answer[1:], float)
    cumulants = {"Bernoulli": lambda t: np.logaddexp(0, t), "Poisson": np.exp}
    cumulant = cumulants.get(data.family, lambda t: t**2 / 2)
    return float(np.mean(data.y * predictor - cumulant(predictor)))


def _jaxmle(data: Data) -> Run:
    import jax

    import jaxmle as jm

    template, (x, y) = jm.Regression(getattr(jm, data.family)()), jax.device_put((data.x, data.y))

    def run(_: int) -> Any:
        model = jm.fit(template, y, covariates=x).model
        return np.r_[model.intercept, model.coefficients]

    return run


def _sklearn(solver: str, data: Data) -> Run:
    from sklearn import linear_model

    model = {
        "Bernoulli": linear_model.LogisticRegression(C=np.inf, solver=solver),
        "Poisson": linear_model.PoissonRegressor(alpha=0, solver=solver),
        "Normal": linear_model.Ridge(0) if solver != "lbfgs" else linear_model.LinearRegression(),
    }[data.family]
    return lambda _: np.r_[model.fit(data.x, data.y).intercept_, model.coef_.ravel()]


def _statsmodels(data: Data) -> Run:
    import statsmodels.api as sm

    design = sm.add_constant(data.x).astype(float)
    if data.family == "Normal":
        return lambda _: sm.OLS(data.y, design).fit().params
    model = sm.Logit if data.family == "Bernoulli" else sm.Poisson
    return lambda _: model(data.y, design).fit(disp=0).params


_CONTENDERS = {
    "jaxmle": _jaxmle,
    "scikit-learn": functools.partial(_sklearn, "lbfgs"),
    "its Cholesky": functools.partial(_sklearn, "newton-cholesky"),
    "statsmodels": _statsmodels,
}
CASES = [
    Case(f"regression {name}", functools.partial(_data, name), _CONTENDERS, _score, target=target)
    for name, target in {"Bernoulli": 3, "Poisson": 3, "Normal": 2}.items()
]
