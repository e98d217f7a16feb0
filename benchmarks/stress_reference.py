"""The stress study's independent answers: SciPy's BFGS on likelihoods written in NumPy."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_ROUNDS = 6


class Link(NamedTuple):
    """A parameter's unconstrained coordinates."""

    encode: Callable
    decode: Callable


def _normalized(values):
    return values / values.sum(-1, keepdims=True)


REAL = Link(lambda v: v, lambda t: t)
LOG = Link(np.log, np.exp)
# An edge is always stationary in these two, so a search begins beside it.
ROOT = Link(lambda v: np.sqrt(v + 1e-4), np.square)
INVERSE_ROOT = Link(lambda v: np.sqrt(1 / v + 1e-4), lambda t: 1 / t**2)
CHANCE = Link(lambda p: np.arcsin(np.sqrt(p)), lambda t: np.sin(t) ** 2)
SIMPLEX = Link(np.sqrt, lambda t: _normalized(t**2))
MATRIX = Link(np.linalg.cholesky, lambda t: np.tril(t) @ np.tril(t).mT)


class Problem(NamedTuple):
    x: np.ndarray
    truth: list
    """The parameters behind `x`, in the order of the case's links."""
    covariates: np.ndarray | None = None


@dataclasses.dataclass
class Case:
    name: str
    model: object
    links: dict
    """By each parameter's attribute in a fitted model."""
    draw: Callable
    """A `Problem` from a generator and a number of rows."""
    log_density: Callable
    """Of each row, from a problem and the parameters."""
    exists: Callable = lambda problem: True
    """Whether the data allow a finite maximum."""
    regular: Callable = lambda problem, *values: True
    """Whether a local maximum counts, where the likelihood is unbounded elsewhere."""
    starts: Callable = lambda problem: []
    """Besides the truth."""
    pack: Callable = lambda x: x
    """The data as jaxmle takes them."""
    start: object = None
    """For a model that needs one."""
    share: float = 1
    """Of the usual number of problems."""

    def log_likelihood(self, problem, values):
        try:
            total = np.sum(self.log_density(problem, *values))
        except np.linalg.LinAlgError:
            return -np.inf
        return total if np.isfinite(total) else -np.inf


class Maximum(NamedTuple):
    value: float
    values: list


def best_maximum(case, problem):
    """The highest regular maximum from the truth and the case's other starts, or `None`."""
    if not case.exists(problem):
        return None
    found = (climb(case, problem, start) for start in [problem.truth, *case.starts(problem)])
    return max(filter(None, found), key=lambda maximum: maximum.value, default=None)


def climb(case, problem, start):
    """The maximum above `start`, or `None` if the way up leads to no regular one."""
    links, start = list(case.links.values()), [np.asarray(value, float) for value in start]
    ends = np.cumsum([0, *(value.size for value in start)])
    parts = list(zip(links, itertools.pairwise(ends), start, strict=True))

    def decode(point):
        return [link.decode(point[a:b].reshape(like.shape)) for link, (a, b), like in parts]

    def loss(point):
        return min(-case.log_likelihood(problem, decode(point)), 1e100)

    if case.log_likelihood(problem, start) == -np.inf:
        return None
    point = np.concatenate([np.ravel(link.encode(value)) for link, _, value in parts])
    for _ in range(_ROUNDS):
        point, gain = _descend(loss, point)
        if not case.regular(problem, *decode(point)):
            return None
        if gain < 1e-6 and loss(point) < 1e20:
            return Maximum(-loss(point), decode(point))
    return None


def _descend(loss, point):
    """BFGS in coordinates that whiten the Hessian, so that no scale or correlation matters."""
    base, axes = loss(point), _whitening(loss, point)
    probes = 1e-4 * np.eye(len(point))

    def moved(step):
        return loss(point + axes @ step) - base

    def slope(step):
        return np.array([moved(step + probe) - moved(step - probe) for probe in probes]) / 2e-4

    options = {"gtol": 1e-4, "maxiter": 25}
    result = optimize.minimize(moved, np.zeros(len(point)), jac=slope, options=options)
    if not np.abs(result.jac).max() < 0.01:
        # Stopped by a kink or by an end of the support.
        simplex = result.x + 0.1 * np.eye(len(point) + 1, len(point))
        options = {"initial_simplex": simplex, "fatol": 1e-7, "xatol": 1, "maxfev": 200}
        result = optimize.minimize(moved, result.x, method="Nelder-Mead", options=options)
    return point + axes @ result.x, -result.fun


def _whitening(loss, point):
    base, bend = loss(point), 1e-3

    def second_difference(step):
        return loss(point + step) + loss(point - step) - 2 * base

    def short_step(unit):
        step = unit * (1e-3 * abs(point @ unit) or 1e-3)
        for _ in range(8):
            ratio = abs(second_difference(step)) / bend
            if (ratio < 1e-9 and point @ unit == 0) or 0.2 < ratio < 5:
                break
            step = step / np.sqrt(np.clip(ratio, 1e-2, 1e4))
        return step

    steps = np.array([short_step(unit) for unit in np.eye(len(point))])
    hessian = np.diag([second_difference(step) for step in steps])
    for i, j in itertools.combinations(range(len(point)), 2):
        mixed = second_difference(steps[i] + steps[j]) - hessian[i, i] - hessian[j, j]
        hessian[i, j] = hessian[j, i] = mixed / 2
    curvatures, vectors = np.linalg.eigh((hessian / bend).clip(-10, 10))
    return steps.T @ vectors / np.sqrt(bend * np.abs(curvatures).clip(1e-6))


def full_rank(design):
    return np.linalg.matrix_rank(design / np.abs(design).max(0).clip(1e-300), 1e-9) == len(design.T)


def separated(rising, level=None):
    """Whether some direction raises an entry of `rising @ d`, lowers none, and keeps `level`'s."""
    if not len(rising):
        return False
    fixed = {} if level is None else {"A_eq": level, "b_eq": np.zeros(len(level))}
    best = optimize.linprog(-rising.sum(0), -rising, np.zeros(len(rising)), bounds=(-1, 1), **fixed)
    return best.fun < -1e-6


def log_rising(a, step):
    """log(Γ(a + step) / (Γ(a) a^step)), which tends to 0 as `a` grows."""
    if a < 1e5:
        return special.gammaln(a + step) - special.gammaln(a) - step * np.log(a)
    return 0 * step if a > 1e15 else (a + step - 0.5) * np.log1p(step / a) - step
