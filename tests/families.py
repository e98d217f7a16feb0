"""The table that drives every family's tests. A new family needs one row here."""

import dataclasses
from collections.abc import Callable

import accuracy
import mpmath as mp
import numpy as np
from accuracy import grid
from scipy import stats

import jaxmle as jm


@dataclasses.dataclass
class Family:
    kind: type
    truth: dict
    """Ordinary values for the parameters."""
    scipy: Callable
    """SciPy's distribution, from the parameters and the constants."""
    density: Callable
    """The log-density in mpmath, of the numbers in a point."""
    points: list
    """Parameters and then data, over the whole useful range."""
    constants: dict = dataclasses.field(default_factory=dict)
    outside: list = dataclasses.field(default_factory=list)
    """Values that `truth` cannot give."""
    edges: list = dataclasses.field(default_factory=list)
    """Pairs of parameters on an edge of their domain and the limit there, from SciPy."""
    log_prob: Callable | None = None
    """jaxmle's answer for a point, where that is not simply the parameters and one value."""
    num_data: int = 1
    """How many numbers at the end of a point are not differentiated."""
    tolerance: float = 64
    """For `log_prob` and its two derivatives at `points`, in units of the dtype's epsilon."""

    @property
    def name(self):
        return self.kind.__name__

    @property
    def oracle(self):
        return self.scipy(**self.truth, **self.constants)

    def template(self, **held):
        return self.kind(**self.constants, **held)

    def model(self, **changes):
        return self.template(**self.truth | changes)

    def data(self, size, dtype=np.float64, seed=0):
        """Draws from `truth`, made by SciPy."""
        return self.oracle.rvs(size=size, random_state=np.random.default_rng(seed)).astype(dtype)

    def at(self, *point):
        if self.log_prob is not None:
            return self.log_prob(*point)
        return self.kind(*point[:-1]).log_prob(point[-1])


def log_density(distribution, x):
    """Of a SciPy distribution, discrete or not, for rows of `x`."""
    x = np.asarray(x, float)
    if hasattr(distribution, "logpmf"):
        return distribution.logpmf(x)
    if hasattr(distribution, "alpha"):
        return distribution.logpdf((x / x.sum(-1, keepdims=True)).T)
    return distribution.logpdf(x)


def around(mean, deviation, low=0, high=np.inf):
    """Values near the middle and far into both tails."""
    values = [mean + spread * deviation for spread in (-30, -2, 0.4, 3, 30)]
    return [value for value in (*values, mean * 1e-4, mean * 50) if low < value < high]


def counts(mean, deviation, most=np.inf):
    return sorted({0, 1, *np.round(around(mean, deviation, high=most))})


def shifted(*zs):
    return [(loc, scale, loc + scale * z) for loc, scale in PLACES for z in zs]


def log_choose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def normal(loc, scale, x):
    return -(((x - loc) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi))


def student(df, squared, size):
    peak = mp.loggamma((df + size) / 2) - mp.loggamma(df / 2) - size * mp.log(df * mp.pi) / 2
    return peak - (df + size) / 2 * mp.log1p(squared / df)


def gev(loc, scale, xi, x):
    z = (x - loc) / scale
    y = mp.log1p(xi * z) / xi if xi else z
    return -(1 + xi) * y - mp.exp(-y) - mp.log(scale)


def dirichlet(a, b, c, *x):
    terms = zip((a, b, c), x, strict=True)
    return mp.loggamma(a + b + c) + sum(
        (k - 1) * mp.log(value / sum(x)) - mp.loggamma(k) for k, value in terms
    )


def pair(loc, variance, covariance):
    """The mean and matrix of two columns, from the three numbers that a point varies."""
    return [loc, 0.0], [[variance, covariance], [covariance, 2.0]]


def pair_terms(loc, variance, covariance, x, y):
    """The squared distance of (x, y) under `pair`, and half the log-determinant."""
    determinant = 2 * variance - covariance**2
    squared = 2 * (x - loc) ** 2 - 2 * covariance * (x - loc) * y + variance * y**2
    return squared / determinant, mp.log(determinant) / 2


def bivariate_normal(*point):
    squared, log_root = pair_terms(*point)
    return -squared / 2 - log_root - mp.log(2 * mp.pi)


def bivariate_student(df, *point):
    squared, log_root = pair_terms(*point)
    return student(df, squared, 2) - log_root


PLACES = [(0.0, 1.0), (3e-8, 1e-8), (-2e8, 1e8)]
SIZES = [1e-3, 0.7, 4, 300, 1e7]
DFS = [0.1, 1, 5, 300, 1e7]
PROBS = [1e-7, 0.01, 0.3, 0.999, 1 - 1e-7]
PAIRS = [(1.0, 3.0, 1.5, 0.5, -1.0), (2e6, 1e12, -1e6, -3e7, 20.0)]
PAIRS += [(1e-8, 1e-16, 1e-8, -3e-8, 0.3), (0.0, 2.0, 1.9, 1.0, -1.0)]
LOC = np.array([1.0, -2.0, 0.5])
MATRIX = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
FACES = np.array([0.2, 0.5, 0.3])
COUNTS_OUTSIDE = [-1, 0.5, np.inf]
HALF_LINE_OUTSIDE = [-1, np.inf]
LINE_OUTSIDE = [-np.inf, np.inf]

FAMILIES = [
    Family(
        jm.Bernoulli,
        {"probs": 0.3},
        lambda probs: stats.bernoulli(probs),
        lambda p, x: mp.log(p if x else 1 - p),
        grid(PROBS, [0, 1]),
        outside=[2, *COUNTS_OUTSIDE],
        edges=[({"probs": p}, stats.bernoulli(p)) for p in (0.0, 1.0)],
    ),
    Family(
        jm.Categorical,
        {"probs": FACES},
        lambda probs, num_categories: stats.rv_discrete(values=(range(num_categories), probs)),
        lambda p, x: mp.log([p, (1 - p) / 4, 3 * (1 - p) / 4][int(x)]),
        grid(PROBS, [0, 2]),
        constants={"num_categories": 3},
        outside=[3, *COUNTS_OUTSIDE],
        edges=[({"probs": [0.4, 0.6, 0.0]}, stats.bernoulli(0.6))],
        log_prob=lambda p, x: jm.Categorical([p, (1 - p) / 4, 3 * (1 - p) / 4]).log_prob(x),
    ),
    Family(
        jm.Binomial,
        {"probs": 0.3},
        lambda probs, total_count: stats.binom(total_count, probs),
        lambda p, n, x: log_choose(n, x) + x * mp.log(p) + (n - x) * mp.log1p(-p),
        [
            (p, n, x)
            for p, n in grid(PROBS, [1, 12, 1e7])
            for x in [*counts(n * p, (n * p * (1 - p)) ** 0.5, n), n]
        ],
        constants={"total_count": 12},
        outside=[13, *COUNTS_OUTSIDE],
        edges=[({"probs": p}, stats.binom(12, p)) for p in (0.0, 1.0)],
        log_prob=lambda p, n, x: jm.Binomial(n, p).log_prob(x),
        num_data=2,
        tolerance=2000,
    ),
    Family(
        jm.Multinomial,
        {"probs": FACES},
        lambda probs, total_count: stats.multinomial(total_count, probs / probs.sum()),
        lambda p, n, x: (
            log_choose(n, x) + x * mp.log(p) + (n - x) * mp.log((1 - p) / 2) + mp.log(n - x)
        ),
        [
            (p, n, x)
            for p, n in grid(PROBS, [12, 1e7])
            for x in counts(n * p, (n * p * (1 - p)) ** 0.5, n - 1)
        ],
        constants={"total_count": 12},
        outside=[[1, 1, 1], [-1, 6, 7], [0.5, 0.5, 11]],
        edges=[({"probs": [0.4, 0.6, 0.0]}, stats.multinomial(12, [0.4, 0.6, 0.0]))],
        log_prob=lambda p, n, x: jm.Multinomial(n, [p, (1 - p) / 2, (1 - p) / 2]).log_prob(
            [x, 1 + 0 * x, n - x - 1]
        ),
        num_data=2,
        tolerance=2000,
    ),
    Family(
        jm.Poisson,
        {"rate": 3.5},
        lambda rate: stats.poisson(rate),
        lambda rate, x: x * mp.log(rate) - rate - mp.loggamma(x + 1),
        [(rate, x) for rate in SIZES for x in counts(rate, rate**0.5)],
        outside=COUNTS_OUTSIDE,
        edges=[({"rate": 0.0}, stats.poisson(0))],
    ),
    Family(
        jm.Geometric,
        {"probs": 0.3},
        lambda probs: stats.geom(probs, loc=-1),
        lambda p, x: mp.log(p) + x * mp.log1p(-p),
        grid(PROBS, [0, 3, 1e7]),
        outside=COUNTS_OUTSIDE,
        edges=[({"probs": 1.0}, stats.poisson(0))],
    ),
    Family(
        jm.NegativeBinomial,
        {"mean": 6.0, "concentration": 1.5},
        lambda mean, concentration: stats.nbinom(
            concentration, concentration / (concentration + mean)
        ),
        lambda m, r, x: log_choose(x + r - 1, x) - r * mp.log1p(m / r) - x * mp.log1p(r / m),
        [(m, r, x) for m, r in grid(SIZES, SIZES) for x in counts(m, (m + m * m / r) ** 0.5)],
        outside=COUNTS_OUTSIDE,
        edges=[({"concentration": np.inf}, stats.poisson(6)), ({"mean": 0.0}, stats.poisson(0))],
        tolerance=10000,  # at x = 1 and a small mean, the slope in concentration nearly vanishes
    ),
    Family(
        jm.Normal,
        {"loc": 1.0, "scale": 2.0},
        stats.norm,
        normal,
        shifted(-1e4, -0.5, 0, 3),
        outside=LINE_OUTSIDE,
    ),
    Family(
        jm.LogNormal,
        {"loc": 1.0, "scale": 0.5},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
        lambda loc, scale, x: normal(loc, scale, mp.log(x)) - mp.log(x),
        [(m, s, np.exp(m + s * z)) for m, s, z in grid([-18, 0, 18], [0.5, 2], [-20, 0.5, 3])]
        + [(0, s, np.exp(s * z)) for s, z in grid([1e-5, 20], [-4, 0.5])],
        outside=[0, *HALF_LINE_OUTSIDE],
    ),
    Family(
        jm.Exponential,
        {"rate": 0.4},
        lambda rate: stats.expon(scale=1 / rate),
        lambda rate, x: mp.log(rate) - rate * x,
        [(rate, y / rate) for rate, y in grid([1e-8, 1, 1e8], [0, 1e-6, 2, 1e4])],
        outside=HALF_LINE_OUTSIDE,
    ),
    Family(
        jm.Gamma,
        {"concentration": 2.5, "rate": 0.4},
        lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
        lambda a, rate, x: a * mp.log(rate * x) - rate * x - mp.loggamma(a) - mp.log(x),
        [(a, r, y / r) for a, r in grid(SIZES, [1e-8, 1, 1e8]) for y in around(a, a**0.5)],
        outside=[0, *HALF_LINE_OUTSIDE],
        tolerance=2000,
    ),
    Family(
        jm.Weibull,
        {"concentration": 1.7, "scale": 3.0},
        lambda concentration, scale: stats.weibull_min(concentration, scale=scale),
        lambda k, scale, x: mp.log(k / x) + k * mp.log(x / scale) - (x / scale) ** k,
        [
            (k, scale, scale * np.exp(t / k))
            for k, scale, t in grid([0.5, 4, 300, 1e7], [1e-8, 1, 1e8], [-20, -1, 0.5, 8])
        ],
        outside=[0, *HALF_LINE_OUTSIDE],
    ),
    Family(
        jm.Beta,
        {"alpha": 2.0, "beta": 5.0},
        lambda alpha, beta: stats.beta(alpha, beta),
        lambda a, b, x: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - accuracy.log_beta(a, b),
        [
            (a, b, x)
            for a, b in grid(SIZES, SIZES)
            for x in around(a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b), high=1 - 1e-7)
        ],
        outside=[-1, 0, 1, 2],
        tolerance=2000,
    ),
    Family(
        jm.Dirichlet,
        {"concentration": np.array([2.0, 5.0, 0.8])},
        lambda concentration: stats.dirichlet(concentration),
        dirichlet,
        [
            (*alpha, *(tilt * np.array(alpha) / np.dot(tilt, alpha)))
            for alpha in [(2, 2, 2), (1e-3, 0.7, 4), (1e7, 4, 0.7), (300, 4, 1e7), (1e7, 2e7, 1e7)]
            for tilt in [(1.001, 1, 0.999), (1e-3, 1, 5)]
        ],
        outside=[[0, 0.5, 0.5], [0.5, 0.5, 0.5]],
        log_prob=lambda a, b, c, *x: jm.Dirichlet([a, b, c]).log_prob(x),
        num_data=3,
        tolerance=2000,
    ),
    Family(
        jm.Laplace,
        {"loc": 1.0, "scale": 2.0},
        stats.laplace,
        lambda loc, scale, x: -abs(x - loc) / scale - mp.log(2 * scale),
        shifted(-1e4, -0.7, 3),
        outside=LINE_OUTSIDE,
    ),
    Family(
        jm.Logistic,
        {"loc": 1.0, "scale": 2.0},
        stats.logistic,
        lambda loc, scale, x: -mp.log(4 * scale * mp.cosh((x - loc) / scale / 2) ** 2),
        shifted(-1e4, -0.5, 0, 3, 20),
        outside=LINE_OUTSIDE,
    ),
    Family(
        jm.Gumbel,
        {"loc": 1.0, "scale": 2.0},
        stats.gumbel_r,
        lambda loc, scale, x: gev(loc, scale, 0, x),
        shifted(-15, -0.5, 0, 3, 1e4),
        outside=LINE_OUTSIDE,
    ),
    Family(
        jm.GEV,
        {"loc": 1.0, "scale": 2.0, "concentration": 0.1},
        lambda loc, scale, concentration: stats.genextreme(-concentration, loc, scale),
        gev,
        [
            (loc, scale, xi, x)
            for xi in (-0.6, -1e-3, 0, 1e-7, 0.1, 2)
            for loc, scale, x in shifted(-8, -0.47, -0.4, 1.5, 30, 1e4)
            if xi * (x - loc) / scale > -0.95
        ],
        outside=[-1e4, *LINE_OUTSIDE],
        edges=[({"concentration": 0.0}, stats.gumbel_r(1, 2))],
    ),
    Family(
        jm.StudentT,
        {"df": 2.5, "loc": 1.0, "scale": 2.0},
        stats.t,
        lambda df, loc, scale, x: student(df, ((x - loc) / scale) ** 2, 1) - mp.log(scale),
        [(df, *point) for df in DFS for point in [*shifted(-1e4, -0.5, 0, 3), (0, 1, 1e11)]],
        outside=LINE_OUTSIDE,
        edges=[({"df": np.inf}, stats.norm(1, 2))],
    ),
    Family(
        jm.VonMises,
        {"loc": 2.5, "concentration": 3.0},
        lambda loc, concentration: stats.vonmises(concentration, loc),
        lambda loc, k, x: k * mp.cos(x - loc) - mp.log(2 * mp.pi * mp.besseli(0, k)),
        [(0.5, k, 0.5 + z / (1 + k) ** 0.5) for k in SIZES for z in (-3, 0.1, 1.2, 30)],
        outside=LINE_OUTSIDE,
        edges=[({"concentration": 0.0}, stats.uniform(-np.pi, 2 * np.pi))],
    ),
    Family(
        jm.MultivariateNormal,
        {"loc": LOC, "covariance": MATRIX},
        lambda loc, covariance: stats.multivariate_normal(loc, covariance),
        bivariate_normal,
        PAIRS,
        outside=[[np.inf, 0, 0]],
        log_prob=lambda *point: jm.MultivariateNormal(*pair(*point[:3])).log_prob(point[3:]),
        num_data=2,
    ),
    Family(
        jm.MultivariateStudentT,
        {"df": 5.0, "loc": LOC, "scale_matrix": MATRIX},
        lambda df, loc, scale_matrix: stats.multivariate_t(loc, scale_matrix, df),
        bivariate_student,
        [(df, *point) for df in DFS for point in PAIRS],
        outside=[[np.inf, 0, 0]],
        edges=[({"df": np.inf}, stats.multivariate_normal(LOC, MATRIX))],
        log_prob=lambda df, *point: jm.MultivariateStudentT(df, *pair(*point[:3])).log_prob(
            point[3:]
        ),
        num_data=2,
    ),
]
