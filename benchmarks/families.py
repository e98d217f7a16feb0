"""Each family beside SciPy or statsmodels: one large fit, and thousands of small ones."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from benchmarks.case import Case, Run

_LARGE, _NUM_SMALL, _SMALL, _NUM_LOOPED = 200_000, 10_000, 100, 10
_ONE_LINERS = (
    "MultivariateNormal",
    "Exponential",
    "Gamma",
    "Beta",
    "LogNormal",
    "Laplace",
    "VonMises",
)
_LARGER = {"Normal": 20_000_000} | dict.fromkeys(_ONE_LINERS, 5_000_000)
"""Where SciPy needs only a few sums, it takes more rows to make a large input."""
_TARGETS = {"large Normal": 4, "small Gamma": 100}
_TARGETS |= {f"small {name}": 1000 for name in ("Weibull", "StudentT", "GEV")}


class Family(NamedTuple):
    truth: Any
    """SciPy's distribution, which makes the data."""
    peer: Callable[[np.ndarray], tuple[Any, ...]]
    """Returns the estimates in the order of jaxmle's parameters."""
    constants: dict[str, int] = {}  # noqa: RUF012


def _scipy(name: str, order: Callable[..., Any], **fixed: float) -> Any:
    return lambda x: order(*getattr(stats, name).fit(x, **fixed))


def _intercept(model: str, x: np.ndarray, **options: Any) -> np.ndarray:
    import statsmodels.api as sm

    return np.ravel(getattr(sm, model)(x, np.ones((len(x), 1)), **options).fit(disp=0).params)


def _shares(logits: np.ndarray) -> np.ndarray:
    return np.exp(np.r_[0, logits]) / np.exp(np.r_[0, logits]).sum()


def _binomial(x: np.ndarray) -> tuple[Any]:
    from statsmodels.api import families

    return (_shares(_intercept("GLM", np.c_[x, 20 - x], family=families.Binomial()))[1],)


def _negative_binomial(x: np.ndarray) -> tuple[Any, Any]:
    log_mean, dispersion = _intercept("NegativeBinomial", x)
    return np.exp(log_mean), 1 / dispersion


def _geometric(x: np.ndarray) -> tuple[Any]:
    return (_shares(_intercept("NegativeBinomial", x, loglike_method="geometric"))[0],)


def _by_minimize(
    name: str, build: Callable[[np.ndarray], Any], size: int, order: Any = None
) -> Any:
    """For the distributions that SciPy can evaluate but not fit."""

    def fit(x: np.ndarray) -> Any:
        x = x.astype(float)
        x = (x / x.sum(1, keepdims=True)).T if name == "dirichlet" else x

        def loss(vector: np.ndarray) -> float:
            one = getattr(stats, name)(*(order or (lambda *a: a))(*build(vector)))
            return -np.mean(one.logpmf(x) if hasattr(one, "logpmf") else one.logpdf(x))

        return build(optimize.minimize(loss, np.zeros(size), method="L-BFGS-B").x)

    return fit


def _student_parameters(vector: np.ndarray) -> tuple[Any, ...]:
    root = np.array([[np.exp(vector[3]), 0], [vector[4], np.exp(vector[5])]])
    return 5 * np.exp(vector[0]), vector[1:3], root @ root.T


_PROBS, _MATRIX = [0.2, 0.3, 0.5], [[2, 1], [1, 3]]
FAMILIES = {
    "Bernoulli": Family(stats.bernoulli(0.3), lambda x: (_shares(_intercept("Logit", x))[1],)),
    "Categorical": Family(
        stats.randint(0, 6), lambda x: (_shares(_intercept("MNLogit", x)),), {"num_categories": 6}
    ),
    "Binomial": Family(stats.binom(20, 0.3), _binomial, {"total_count": 20}),
    "Multinomial": Family(
        stats.multinomial(20, _PROBS),
        _by_minimize("multinomial", lambda v: (_shares(v),), 2, lambda probs: (20, probs)),
        {"total_count": 20},
    ),
    "Poisson": Family(stats.poisson(4), lambda x: tuple(np.exp(_intercept("Poisson", x)))),
    "Geometric": Family(stats.geom(0.3, loc=-1), _geometric),
    "NegativeBinomial": Family(stats.nbinom(2, 0.3), _negative_binomial),
    "Normal": Family(stats.norm(3, 2), stats.norm.fit),
    "MultivariateNormal": Family(
        stats.multivariate_normal([1, 2], _MATRIX), stats.multivariate_normal.fit
    ),
    "Exponential": Family(stats.expon(0, 2), _scipy("expon", lambda _, s: (1 / s,), floc=0)),
    "Gamma": Family(stats.gamma(2, 0, 3), _scipy("gamma", lambda a, _, s: (a, 1 / s), floc=0)),
    "Beta": Family(stats.beta(2, 5), _scipy("beta", lambda a, b, *_: (a, b), floc=0, fscale=1)),
    "Dirichlet": Family(
        stats.dirichlet([2, 3, 5]), _by_minimize("dirichlet", lambda v: (np.exp(v),), 3)
    ),
    "LogNormal": Family(
        stats.lognorm(0.5, 0, 3), _scipy("lognorm", lambda s, _, m: (np.log(m), s), floc=0)
    ),
    "Weibull": Family(
        stats.weibull_min(1.5, 0, 3), _scipy("weibull_min", lambda c, _, s: (c, s), floc=0)
    ),
    "Laplace": Family(stats.laplace(3, 2), stats.laplace.fit),
    "Logistic": Family(stats.logistic(3, 2), stats.logistic.fit),
    "Gumbel": Family(stats.gumbel_r(3, 2), stats.gumbel_r.fit),
    "GEV": Family(stats.genextreme(-0.1, 3, 2), _scipy("genextreme", lambda c, m, s: (m, s, -c))),
    "StudentT": Family(stats.t(4, 3, 2), stats.t.fit),
    "MultivariateStudentT": Family(
        stats.multivariate_t([1, 2], _MATRIX, 4),
        _by_minimize("multivariate_t", _student_parameters, 6, lambda df, m, s: (m, s, df)),
    ),
    "VonMises": Family(stats.vonmises(2, 1), _scipy("vonmises", lambda k, m, _: (m, k), fscale=1)),
}


def _data(name: str, sets: int, rows: int) -> np.ndarray:
    x = FAMILIES[name].truth.rvs(size=sets * rows, random_state=np.random.default_rng(0))
    return x.astype(np.float32).reshape(sets, rows, *x.shape[1:])


def _ours(name: str, x: np.ndarray) -> Run:
    import jax

    import jaxmle as jm

    fit = functools.partial(jm.fit, getattr(jm, name)(**FAMILIES[name].constants))
    many, data = len(x) > 1, jax.device_put(x if len(x) > 1 else x[0])
    function = jax.jit(jax.vmap(fit)) if many else fit

    def run(_: int) -> Any:
        values = jax.device_get(jax.tree.leaves(function(data).model))
        values = values["total_count" in FAMILIES[name].constants :]
        return list(zip(*(v[:_NUM_LOOPED] for v in values), strict=True)) if many else [values]

    return run


def _theirs(name: str, x: np.ndarray) -> Run:
    return lambda _: [FAMILIES[name].peer(one) for one in x[:_NUM_LOOPED]]


def _score(name: str, x: np.ndarray, answers: Any) -> float:
    import jax

    import jaxmle as jm

    counts = [
        FAMILIES[name].constants[key] for key in FAMILIES[name].constants if key == "total_count"
    ]
    with jax.enable_x64(True):
        models = [getattr(jm, name)(*counts, *(np.float64(v) for v in one)) for one in answers]
        pairs = zip(models, x.astype(float), strict=False)
        return float(np.mean([jm.log_likelihood(model, rows) / len(rows) for model, rows in pairs]))


def _case(name: str, title: str, sets: int, rows: int) -> Case:
    truth = FAMILIES[name].truth
    peer = "statsmodels" if hasattr(truth, "dist") and hasattr(truth, "pmf") else "SciPy"
    return Case(
        f"{title} {name}",
        functools.partial(_data, name, sets, rows),
        {"jaxmle": functools.partial(_ours, name), peer: functools.partial(_theirs, name)},
        functools.partial(_score, name),
        threads=(1,),
        peer_share=min(sets, _NUM_LOOPED) / sets,
        target=_TARGETS.get(f"{title} {name}", 2),
        same_answer=False,
    )


CASES = [_case(name, "large", 1, _LARGER.get(name, _LARGE)) for name in FAMILIES]
CASES += [_case(name, "small", _NUM_SMALL, _SMALL) for name in FAMILIES]
