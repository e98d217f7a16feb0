"""Likelihood-ratio tests: against χ², and against simulation where χ² does not hold."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._analysis import resampling
from jaxmle._analysis.bootstrap import read_count
from jaxmle._analysis.recall import (
    Recalled,
    Refusal,
    first_of,
    raise_if,
    recall,
    require_fit,
    rounding,
)
from jaxmle._core.rows import Rows
from jaxmle._fitting import priors
from jaxmle._fitting.fit import fit_rows
from jaxmle._fitting.problem import Settings
from jaxmle._fitting.result import Fit
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import Status

_SIMULATE = "Use jaxmle.bootstrap_likelihood_ratio_test."
_TIE = 0.01
"""Log-likelihoods this close may be one maximum, reached by two runs."""


class RatioTest(NamedTuple):
    statistic: Array
    """Twice the gain in log-likelihood."""
    df: Array
    p_value: Array


class SimulatedRatioTest(NamedTuple):
    statistic: Array
    """Twice the gain in log-likelihood."""
    p_value: Array
    resampled: Array
    """The statistic of each simulated data set; NaN, and not counted, where a fit failed."""


def likelihood_ratio_test(null: Fit[Any], alternative: Fit[Any]) -> RatioTest:
    """Wilks's test of a fit against a larger one of the same data, of which it is a special case.

    Raises:
        ValueError: for priors and for differing numbers of components, where χ² does not hold; and
            for fits that cannot be nested, which give NaN in traced code.
    """
    require_fit(null)
    require_fit(alternative)
    if null.has_prior or alternative.has_prior:
        raise ValueError(f"With a prior the statistic is not χ². {_SIMULATE}")
    if getattr(null.model, "num_components", 1) != getattr(alternative.model, "num_components", 1):
        raise ValueError(f"Between numbers of components the statistic is not χ². {_SIMULATE}")
    result, faults = _wilks(null, alternative)
    messages = (
        "Both fits must have converged. See their status.",
        "The fits have different numbers of observations. Fit both to the same data.",
        "The alternative must have more free parameters than the null, which comes first.",
        "The null fits better than the alternative, so they are not nested, or the alternative "
        "is at a local maximum.",
    )
    for message, fault in zip(messages, faults, strict=True):
        if not isinstance(fault, jax.core.Tracer) and not fault.ndim and fault:
            raise ValueError(message)
    return result


def bootstrap_likelihood_ratio_test(
    key: Array,
    null: Fit[Any],
    alternative: Fit[Any],
    x: Any,
    num_resamples: int = 199,
    **keywords: Any,
) -> SimulatedRatioTest:
    """A test for the number of components, or of any two fits, by data simulated from `null`.

    Both models are fitted to each data set with the default search. The least p-value that can
    come out is 1 / (num_resamples + 1).

    Args:
        keywords: the data keywords, `prior=` and `constraints=`, which both fits must share.
    """
    both = [recall(fit, x, **keywords) for fit in (null, alternative)]
    both = [one._replace(rows=resampling.one_row_each(one.rows)) for one in both]
    result, refusal = _simulate(key, both[0], both[1], read_count(num_resamples))
    raise_if(refusal)
    return result


@program()
def _wilks(null: Fit[Any], alternative: Fit[Any]) -> tuple[RatioTest, list[Array]]:
    gain = alternative.log_likelihood - null.log_likelihood
    df = alternative.num_params - null.num_params
    faults = [
        ~(null.converged & alternative.converged),
        ~jnp.isclose(null.num_observations, alternative.num_observations, rtol=1e-5, atol=0),
        df < 1,
        gain < -_TIE - rounding(null),
    ]
    gain = jnp.where(functools.reduce(jnp.logical_or, faults), jnp.nan, gain.clip(0))
    p_value = jax.scipy.special.gammaincc(df.astype(gain.dtype) / 2, gain)
    return RatioTest(2 * gain, df, p_value), faults


@program("count")
def _simulate(
    key: Array, null: Recalled, alternative: Recalled, count: int
) -> tuple[SimulatedRatioTest, Array]:
    both = null, alternative = jax.lax.stop_gradient((null, alternative))

    def refit(rows: Rows) -> list[tuple[Array, Array]]:
        settings = Settings(None, None, None, None)
        fits = (fit_rows(b.template, rows, b.prior, b.constraints, settings, None) for b in both)
        return [
            (
                jnp.where(fit.status <= Status.MAX_STEPS, fit.log_likelihood, jnp.nan),
                priors.log_prior(null.prior, fit.model),
            )
            for fit in fits
        ]

    def draw(key: Array) -> Rows:
        return resampling.simulated(key, opened[0][1], null.rows)

    opened = [one.open() for one in both]
    refits = resampling.repeat(key, draw, refit, null.rows, count)
    refusal = jnp.maximum(opened[0][2], opened[1][2])
    for one, (_, model, _), (log_likelihood, log_prior) in zip(both, opened, refits, strict=True):
        # The statistic is only comparable if the data were searched as well as the resamples.
        given = one.fit.log_likelihood + priors.log_prior(one.prior, model)
        beaten = log_likelihood[0] + log_prior[0] > given + _TIE + rounding(one.fit)
        refusal = first_of(refusal, {Refusal.NOT_BEST: beaten})
    statistic = 2 * (alternative.fit.log_likelihood - null.fit.log_likelihood)
    resampled = 2 * (refits[1][0] - refits[0][0])[1:]
    as_large = jnp.sum(resampled >= statistic - _TIE, dtype=resampled.dtype)
    p_value = (1 + as_large) / (1 + jnp.sum(~jnp.isnan(resampled), dtype=resampled.dtype))
    result = SimulatedRatioTest(statistic, p_value, resampled)
    return jax.tree.map(lambda a: jnp.where(refusal == Refusal.NONE, a, jnp.nan), result), refusal
