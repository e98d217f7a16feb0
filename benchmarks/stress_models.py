"""The stress study's problems for regressions, incomplete data and mixtures."""

import jax.numpy as jnp
import numpy as np
from scipy.special import expit, log_expit, log_ndtr, ndtr, ndtri

import jaxmle as jm
from benchmarks import stress_families as families
from benchmarks.stress_families import between, place, positive, single, spoil, unit
from benchmarks.stress_reference import (
    INVERSE_ROOT,
    LOG,
    REAL,
    ROOT,
    SIMPLEX,
    Case,
    Problem,
    full_rank,
    separated,
)


def draw_design(rng, n):
    """A column in any units, and a dummy or a year; with a line that gives predictors near 0."""
    loc, scale = place(rng)
    second, centre, spread = (rng.random(n) < 0.4, 0, 1)
    if rng.random() < 0.5:
        second, centre, spread = (rng.integers(1990, 2025, n), 2007, 10)
    slopes = rng.normal(0, 0.7, 2) / [scale, spread]
    covariates = single(np.c_[loc / 10 + scale * rng.normal(size=n), second])
    return covariates, -slopes @ [loc / 10, centre], slopes


def orthonormal(problem):
    centred = problem.covariates - problem.covariates.mean(0)
    return np.linalg.qr(np.c_[np.ones(len(centred)), centred])[0]


def identified(problem):
    return full_rank(np.c_[np.ones(len(problem.x)), problem.covariates])


def leaves_residuals(transform):
    def exists(problem):
        return full_rank(np.c_[np.ones(len(problem.x)), problem.covariates, transform(problem.x)])

    return exists


def outcomes_overlap(problem):
    signs = 2 * problem.x[:, None] - 1
    return identified(problem) and not separated(orthonormal(problem) * signs)


def zeros_overlap(problem):
    design, zero = orthonormal(problem), problem.x == 0
    return identified(problem) and not separated(-design[zero], design[~zero])


def regression(family, links, respond, density, exists, link=None, **options):
    """`respond` gives y, a factor and a shift for the line, and the family's other parameters."""

    def draw(rng, n):
        covariates, intercept, slopes = draw_design(rng, n)
        y, factor, shift, *others = respond(rng, intercept + covariates @ slopes)
        return Problem(
            single(y), [factor * intercept + shift, factor * slopes, *others], covariates
        )

    def log_density(problem, intercept, slopes, *others):
        return density(problem.x, intercept + problem.covariates @ slopes, *others)

    links = {"intercept": REAL, "coefficients": REAL} | {f"family.{k}": v for k, v in links.items()}
    model = jm.Regression(family, link=link)
    name = f"Regression({type(family).__name__}, {model.link})"
    return Case(name, model, links, draw, log_density, exists, **{"share": 0.6} | options)


def additive(noise, *shape):
    def respond(rng, eta):
        loc, scale = place(rng)
        y = loc / 10 + scale * (eta + spoil(rng, noise(rng, len(eta))))
        return y, scale, loc / 10, *shape, scale

    return respond


def gamma_response(rng, eta):
    a, scale = between(rng, 0.3, 1e6), unit(rng)
    return positive(rng.gamma(a, scale * np.exp(eta) / a)), 1, np.log(scale), a


def inverse_gamma_response(rng, eta):
    a, rate, lift = between(rng, 0.3, 1e6), unit(rng), between(rng, 0.3, 10) - eta.min()
    return positive(rng.gamma(a, 1 / (a * rate * (eta + lift)))), rate, rate * lift, a


def weibull_response(rng, eta):
    k, scale = between(rng, 0.5, 300), unit(rng)
    return positive(scale * np.exp(eta) * rng.weibull(k, len(eta))), 1, np.log(scale), k


def poisson_response(rng, eta):
    mean = between(rng, 0.3, 1e4)
    return rng.poisson(mean * np.exp(eta)), 1, np.log(mean)


def negative_binomial_response(rng, eta):
    mean, size = between(rng, 0.5, 1e3), between(rng, 0.3, 100)
    return rng.poisson(rng.gamma(size, mean * np.exp(eta) / size)), 1, np.log(mean), size


def binary_response(rng, eta):
    return rng.random(len(eta)) < expit(eta), 1, 0


def draw_censored(rng, n):
    """Lifetimes, in columns of lower and upper bounds."""
    k, scale = between(rng, 0.3, 30), unit(rng)
    life, watched = positive(scale * rng.weibull(k, (2, n)))
    bounds = np.c_[np.minimum(life, watched), np.where(life <= watched, life, np.inf)]
    return Problem(bounds, [k, scale])


def censored_weibull(problem, k, scale):
    lower, upper = problem.x.T
    return np.where(lower == upper, families.weibull(lower, k, scale), -((lower / scale) ** k))


def draw_two_normals(rng, n):
    (loc, scale), share = place(rng), rng.uniform(0.2, 0.8)
    locs, scales = np.array([0, rng.uniform(3, 10)]), between(rng, 0.5, 2, 2)
    labels = (rng.random(n) < share).astype(int)
    x = loc + scale * rng.normal(locs[labels], scales[labels])
    return Problem(single(x), [[1 - share, share], loc + scale * locs, scale * scales])


def draw_two_poissons(rng, n):
    share, rates = rng.uniform(0.2, 0.8), between(rng, 0.1, 1e3, 2)
    x = rng.poisson(rates[(rng.random(n) < share).astype(int)])
    return Problem(single(x), [[1 - share, share], rates])


def draw_two_exponentials(rng, n):
    share, rates = rng.uniform(0.2, 0.8), unit(rng) * np.array([1, between(rng, 3, 100)])
    x = rng.exponential(1 / rates[(rng.random(n) < share).astype(int)])
    return Problem(positive(x), [[1 - share, share], rates])


def mixed(density):
    def log_density(problem, weights, *values):
        terms = np.log(weights / weights.sum()) + density(problem.x[:, None], *values)
        return np.logaddexp(*terms.T)

    return log_density


def split(describe):
    """A start from the two sides of the widest gap in the data."""

    def starts(problem):
        x = np.sort(problem.x)
        parts = np.split(x, [np.argmax(np.diff(x)) + 1])
        return [[[len(part) / len(x) for part in parts], *np.array([*map(describe, parts)]).T]]

    return starts


def is_not_spurious(problem, weights, locs, scales):
    """The rule in docs/mixtures.md, for one column."""
    fewest, ratio = weights.min() * len(problem.x), scales.min() / scales.max()
    return fewest >= 2.5 and (fewest >= 10 or ratio >= 0.1) and ratio > 1e-6


def mixture(family, links, draw, density, describe, **options):
    links = {"weights": SIMPLEX} | {f"components.{name}": link for name, link in links.items()}
    name, model = f"Mixture({type(family).__name__}, 2)", jm.Mixture(family, 2)
    options |= {"starts": split(describe), "share": 0.5}
    return Case(name, model, links, draw, mixed(density), families.varies, **options)


def draw_truncated(rng, n):
    scale, loc = unit(rng), rng.uniform(-1, 3)
    z = loc - ndtri(rng.random(n) * ndtr(loc))
    return Problem(positive(scale * z), [scale * loc, scale])


def own_likelihood(params, x):
    return -(((x - params[0]) / jnp.exp(params[1])) ** 2) / 2 - params[1]


def draw_own(rng, n):
    x, (loc, scale), _ = families.located(lambda rng, n: rng.normal(size=n))(rng, n)
    return Problem(x, [[loc, np.log(scale)]])


SHAPE = {"concentration": LOG}
CASES = [
    regression(
        jm.Normal(),
        {"scale": LOG},
        additive(lambda rng, n: rng.normal(size=n)),
        families.normal,
        leaves_residuals(np.asarray),
    ),
    regression(
        jm.Bernoulli(),
        {},
        binary_response,
        lambda y, eta: log_expit((2 * y - 1) * eta),
        outcomes_overlap,
    ),
    regression(
        jm.Bernoulli(),
        {},
        binary_response,
        lambda y, eta: log_ndtr((2 * y - 1) * eta),
        outcomes_overlap,
        "probit",
    ),
    regression(
        jm.Poisson(),
        {},
        poisson_response,
        lambda y, eta: families.poisson(y, np.exp(eta)),
        zeros_overlap,
    ),
    regression(
        jm.NegativeBinomial(),
        {"concentration": INVERSE_ROOT},
        negative_binomial_response,
        lambda y, eta, size: families.negative_binomial(y, np.exp(eta), size),
        zeros_overlap,
    ),
    regression(
        jm.Gamma(),
        SHAPE,
        gamma_response,
        lambda y, eta, a: families.gamma(y, a, a * np.exp(-eta)),
        leaves_residuals(np.log),
        "log",
    ),
    regression(
        jm.Gamma(),
        SHAPE,
        inverse_gamma_response,
        lambda y, eta, a: families.gamma(y, a, a * eta),
        leaves_residuals(np.reciprocal),
    ),
    regression(
        jm.Weibull(),
        SHAPE,
        weibull_response,
        lambda y, eta, k: families.weibull(y, k, np.exp(eta)),
        leaves_residuals(np.log),
    ),
    regression(
        jm.Logistic(),
        {"scale": LOG},
        additive(lambda rng, n: rng.logistic(size=n)),
        families.logistic,
        leaves_residuals(np.asarray),
    ),
    Case(
        "Likelihood, from zeros",
        jm.Likelihood(own_likelihood),
        {"params": REAL},
        draw_own,
        lambda problem, p: families.normal(problem.x, p[0], np.exp(p[1])) + np.log(2 * np.pi) / 2,
        families.varies,
        start=np.zeros(2),
    ),
    Case(
        "Truncated(Normal)",
        jm.Truncated(jm.Normal(), lower=0),
        {"family.loc": REAL, "family.scale": LOG},
        draw_truncated,
        lambda problem, loc, scale: families.normal(problem.x, loc, scale) - log_ndtr(loc / scale),
        lambda problem: 0 < problem.x.std() < problem.x.mean(),
    ),
    Case(
        "Weibull, censored",
        jm.Weibull(),
        SHAPE | {"scale": LOG},
        draw_censored,
        censored_weibull,
        lambda problem: problem.x[:, 1].min() < problem.x[:, 0].max(),
        pack=lambda x: jm.Censored(*x.T),
    ),
    mixture(
        jm.Normal(),
        families.PLACE,
        draw_two_normals,
        families.normal,
        lambda x: (x.mean(), x.std()),
        regular=is_not_spurious,
    ),
    mixture(
        jm.Poisson(), {"rate": ROOT}, draw_two_poissons, families.poisson, lambda x: [x.mean()]
    ),
    mixture(
        jm.Exponential(),
        {"rate": LOG},
        draw_two_exponentials,
        lambda x, rate: np.log(rate) - rate * x,
        lambda x: [1 / x.mean()],
    ),
]
