"""The stress study's problems for single families."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, i0e, xlog1py, xlogy

import jaxmle as jm
from benchmarks.stress_reference import (
    CHANCE,
    INVERSE_ROOT,
    LOG,
    MATRIX,
    REAL,
    ROOT,
    SIMPLEX,
    Case,
    Problem,
    full_rank,
    log_rising,
)

TRIALS = 5_000_000


def between(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def unit(rng, size=None):
    return between(rng, 1e-8, 1e8, size)


def place(rng, size=None):
    """A location up to 1,000 scales from zero, and a scale."""
    scale = unit(rng, size)
    return scale * rng.choice([-1, 0, 1], size) * between(rng, 1, 1e3, size), scale


def spoil(rng, z):
    """Round a tenth of the data sets to ties, and give another tenth an outlier."""
    luck = rng.random()
    if luck < 0.1:
        return np.round(z * 4) / 4
    if luck < 0.2:
        z[0] += rng.choice([-1, 1]) * between(rng, 5, 1e3)
    return z


def single(x):
    """Rounded to float32, so that one reference serves both dtypes."""
    return np.asarray(x, np.float32).astype(float)


def positive(x):
    return single(np.clip(x, 1e-30, 1e30))


def located(noise):
    def draw(rng, n):
        loc, scale = place(rng)
        return Problem(single(loc + scale * spoil(rng, noise(rng, n))), [loc, scale])

    return draw


def varies(problem):
    return np.ptp(problem.x, axis=0).all()


def by_moments(problem):
    return [[np.median(problem.x), problem.x.std()]]


def normal(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))


def laplace(x, loc, scale):
    return -np.abs(x - loc) / scale - np.log(2 * scale)


def logistic(x, loc, scale):
    z = np.abs(x - loc) / scale
    return -z - 2 * np.log1p(np.exp(-z)) - np.log(scale)


def gev(x, loc, scale, xi=0):
    y = np.log1p(xi * (x - loc) / scale) / xi if xi else (x - loc) / scale
    return -(1 + xi) * y - np.exp(-y) - np.log(scale)


def spherical_t(squared, df, size):
    fall = squared if df > 1e15 else (df + size) * np.log1p(squared / df)
    return log_rising(df / 2, size / 2) - (fall + size * np.log(2 * np.pi)) / 2


def student(x, df, loc, scale):
    return spherical_t(((x - loc) / scale) ** 2, df, 1) - np.log(scale)


def elliptical(x, df, loc, matrix):
    root = np.linalg.cholesky(matrix)
    squared = np.sum(((x - loc) @ np.linalg.inv(root).T) ** 2, 1)
    return spherical_t(squared, df, len(loc)) - np.log(np.diag(root)).sum()


def gamma(x, a, rate):
    return a * np.log(rate * x) - rate * x - gammaln(a) - np.log(x)


def weibull(x, k, scale):
    t = k * np.log(x / scale)
    return t - np.exp(t) + np.log(k / x)


def dirichlet(x, a):
    return np.log(x / x.sum(1, keepdims=True)) @ (a - 1) + gammaln(a.sum()) - gammaln(a).sum()


def poisson(x, rate):
    return xlogy(x, rate) - rate - gammaln(x + 1)


def negative_binomial(x, mean, size):
    if size > 1e15:
        return poisson(x, mean)
    return poisson(x, mean) + mean + log_rising(size, x) - (size + x) * np.log1p(mean / size)


def binomial(x, p, n=TRIALS):
    ways = gammaln(n + 1) - gammaln(x + 1) - gammaln(n - x + 1)
    return ways + xlogy(x, p) + xlog1py(n - x, -p)


def draw_gev(rng, n):
    (loc, scale), xi = place(rng), rng.uniform(-0.5, 1)
    z = spoil(rng, np.expm1(xi * rng.gumbel(size=n)) / xi)
    return Problem(single(loc + scale * z), [loc, scale, xi])


def gev_starts(problem):
    centre, reach = np.median(problem.x), np.ptp(problem.x)
    return [[centre, reach, xi] for xi in (-0.4, 0.4)]


def gev_is_regular(problem, loc, scale, xi):
    """Neither end of the support rests on a row."""
    return (
        xi > -0.99 and np.min(1 + xi * (problem.x - loc) / scale) > 1e-4 and apart(problem, scale)
    )


def apart(problem, scale):
    """Whether a density of this width is no spike on one value."""
    return scale > 1e-3 * np.diff(np.unique(problem.x)).min()


def draw_student(rng, n):
    (loc, scale), df = place(rng), between(rng, 0.5, 100)
    z = spoil(rng, rng.standard_t(df, n))
    if rng.random() < 0.2:
        z += between(rng, 3, 300) * (rng.random(n) < rng.uniform(0.1, 0.5))
    return Problem(single(loc + scale * z), [df, loc, scale])


def student_starts(problem):
    x, half = np.sort(problem.x), len(problem.x) // 2
    first = np.argmin(x[half:] - x[: len(x) - half])
    shortest = x[first : first + half + 1]
    return [[np.inf, x.mean(), x.std()], [1, np.median(shortest), np.ptp(shortest) / 2]]


def draw_elliptical(rng, n, df=np.inf):
    (loc, scale), mixing = place(rng, 2), np.array([[1, 0], [between(rng, 0.1, 30), 1]])
    stretch = 1 if df == np.inf else np.sqrt(df / rng.chisquare(df, (n, 1)))
    z, root = spoil(rng, rng.normal(size=(n, 2)) * stretch), scale[:, None] * mixing
    return Problem(single(loc + z @ root.T), [df, loc, root @ root.T][int(df == np.inf) :])


def spans(problem):
    return full_rank(np.c_[np.ones(len(problem.x)), problem.x - problem.x.mean(0)])


def ellipse_is_regular(problem, df, loc, matrix):
    """Neither a point nor a line: beside the ellipse, three rows or more are near."""
    z = (problem.x - loc) @ np.linalg.inv(np.linalg.cholesky(matrix)).T
    near = problem.x[np.sum(z**2, 1) < 1e4]
    return len(near) > 2 and spans(Problem(near, []))


def draw_gamma(rng, n):
    a, rate = between(rng, 0.05, 1e4), unit(rng)
    return Problem(positive(rng.gamma(a, 1 / rate, n)), [a, rate])


def draw_weibull(rng, n):
    k, scale = between(rng, 0.2, 300), unit(rng)
    return Problem(positive(scale * np.exp(-spoil(rng, rng.gumbel(size=n)) / k)), [k, scale])


def draw_log_normal(rng, n):
    loc, scale = np.log(unit(rng)), between(rng, 0.01, 5)
    return Problem(positive(rng.lognormal(loc, scale, n)), [loc, scale])


def draw_exponential(rng, n):
    rate = unit(rng)
    return Problem(positive(rng.exponential(1 / rate, n)), [rate])


def draw_beta(rng, n):
    a, b = between(rng, 0.1, 1e4, 2)
    return Problem(positive(rng.beta(a, b, n).clip(max=1 - 1e-7)), [a, b])


def draw_dirichlet(rng, n):
    a = between(rng, 0.1, 1e4, 3)
    return Problem(positive(rng.dirichlet(a, n)), [a])


def draw_von_mises(rng, n):
    loc, k = rng.uniform(-np.pi, np.pi), between(rng, 0.01, 1e5)
    return Problem(single(rng.vonmises(loc, k, n)), [loc, k])


def draw_negative_binomial(rng, n):
    mean, size = between(rng, 0.1, 1e5), between(rng, 0.05, 1e3)
    return Problem(single(rng.poisson(rng.gamma(size, mean / size, n))), [mean, size])


def counted(parameter, counts):
    def draw(rng, n):
        value = parameter(rng)
        return Problem(single(counts(rng, value, n)), [value])

    return draw


def chance(rng):
    return np.clip(rng.beta(0.2, 0.2), 1e-8, 1 - 1e-6)


def faces(rng):
    return rng.dirichlet([0.2] * 4)


class OwnGumbel(jm.Distribution):
    """A family as a user would write it, with no start and no care for rounding."""

    loc: jax.Array | None = jm.parameter(jm.domains.real)
    scale: jax.Array | None = jm.parameter(jm.domains.positive)

    def log_prob(self, x):
        z = (x - self.loc) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)


class OwnNormal(jm.Distribution):
    """As a textbook writes it. The square of the scale spans 32 decades here."""

    loc: jax.Array | None = jm.parameter(jm.domains.real)
    scale: jax.Array | None = jm.parameter(jm.domains.positive)

    def log_prob(self, x):
        variance = self.scale**2
        return -((x - self.loc) ** 2) / (2 * variance) - jnp.log(2 * jnp.pi * variance) / 2


def family(model, links, draw, density, *tests, **options):
    def log_density(problem, *values):
        return density(problem.x, *values)

    return Case(type(model).__name__, model, links, draw, log_density, *tests, **options)


PLACE = {"loc": REAL, "scale": LOG}
LOCATED = [
    (jm.Normal(), lambda rng, n: rng.normal(size=n), normal),
    (jm.Laplace(), lambda rng, n: rng.laplace(size=n), laplace),
    (jm.Logistic(), lambda rng, n: rng.logistic(size=n), logistic),
    (jm.Gumbel(), lambda rng, n: rng.gumbel(size=n), gev),
    (OwnNormal(), lambda rng, n: rng.normal(size=n), normal),
    (OwnGumbel(), lambda rng, n: rng.gumbel(size=n), gev),
]
CASES = [
    *(family(m, PLACE, located(z), f, varies, starts=by_moments) for m, z, f in LOCATED),
    family(
        jm.GEV(),
        PLACE | {"concentration": REAL},
        draw_gev,
        gev,
        varies,
        gev_is_regular,
        gev_starts,
    ),
    family(
        jm.StudentT(),
        {"df": INVERSE_ROOT} | PLACE,
        draw_student,
        student,
        varies,
        lambda problem, df, loc, scale: apart(problem, scale),
        student_starts,
    ),
    family(
        jm.MultivariateNormal(),
        {"loc": REAL, "covariance": MATRIX},
        draw_elliptical,
        lambda x, loc, matrix: elliptical(x, np.inf, loc, matrix),
        spans,
        share=0.5,
    ),
    family(
        jm.MultivariateStudentT(),
        {"df": INVERSE_ROOT, "loc": REAL, "scale_matrix": MATRIX},
        lambda rng, n: draw_elliptical(rng, n, between(rng, 1, 100)),
        elliptical,
        spans,
        ellipse_is_regular,
        lambda problem: [[np.inf, problem.x.mean(0), np.cov(problem.x.T, ddof=0)]],
        share=0.3,
    ),
    family(jm.Gamma(), {"concentration": LOG, "rate": LOG}, draw_gamma, gamma, varies),
    family(jm.Weibull(), {"concentration": LOG, "scale": LOG}, draw_weibull, weibull, varies),
    family(
        jm.LogNormal(),
        PLACE,
        draw_log_normal,
        lambda x, loc, scale: normal(np.log(x), loc, scale) - np.log(x),
        varies,
    ),
    family(jm.Exponential(), {"rate": LOG}, draw_exponential, lambda x, rate: gamma(x, 1, rate)),
    family(
        jm.Beta(),
        {"alpha": LOG, "beta": LOG},
        draw_beta,
        lambda x, a, b: dirichlet(np.c_[x, 1 - x], np.array([a, b])),
        varies,
    ),
    family(jm.Dirichlet(), {"concentration": LOG}, draw_dirichlet, dirichlet),
    family(
        jm.VonMises(),
        {"loc": REAL, "concentration": ROOT},
        draw_von_mises,
        lambda x, loc, k: -2 * k * np.sin((x - loc) / 2) ** 2 - np.log(2 * np.pi * i0e(k)),
        varies,
    ),
    family(
        jm.NegativeBinomial(),
        {"mean": ROOT, "concentration": INVERSE_ROOT},
        draw_negative_binomial,
        negative_binomial,
        lambda problem: problem.x.any(),
    ),
    family(
        jm.Poisson(),
        {"rate": ROOT},
        counted(lambda rng: between(rng, 0.01, 1e7), lambda rng, rate, n: rng.poisson(rate, n)),
        poisson,
    ),
    family(
        jm.Geometric(),
        {"probs": CHANCE},
        counted(lambda rng: between(rng, 1e-6, 1), lambda rng, p, n: rng.geometric(p, n) - 1),
        lambda x, p: np.log(p) + xlog1py(x, -p),
    ),
    family(
        jm.Bernoulli(),
        {"probs": CHANCE},
        counted(chance, lambda rng, p, n: rng.binomial(1, p, n)),
        lambda x, p: binomial(x, p, 1),
    ),
    family(
        jm.Binomial(TRIALS),
        {"probs": CHANCE},
        counted(chance, lambda rng, p, n: rng.binomial(TRIALS, p, n)),
        binomial,
    ),
    family(
        jm.Categorical(num_categories=4),
        {"probs": SIMPLEX},
        counted(faces, lambda rng, p, n: rng.choice(4, n, p=p)),
        lambda x, p: np.log(p[x.astype(int)]),
    ),
    family(
        jm.Multinomial(TRIALS),
        {"probs": SIMPLEX},
        counted(faces, lambda rng, p, n: rng.multinomial(TRIALS, p, n)),
        lambda x, p: gammaln(TRIALS + 1) + np.sum(xlogy(x, p / p.sum()) - gammaln(x + 1), 1),
    ),
]
