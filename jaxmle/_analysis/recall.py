"""A fit holds no data, so it is given them again. This checks that they are the same."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core import intake
from jaxmle._core.rows import Rows
from jaxmle._fitting import constrained
from jaxmle._fitting.fit import read_arguments
from jaxmle._fitting.problem import Problem, pose
from jaxmle._fitting.result import Fit
from jaxmle._numerics import trees
from jaxmle._numerics.status import Status

STATIONARY = 0.02
"""The distance to the maximum that counts as none, in standard errors for each parameter."""


class Refusal(enum.IntEnum):
    """Why there is no answer. The first that applies is given."""

    NONE = 0
    NO_ESTIMATE = enum.auto()
    OTHER_DATA = enum.auto()
    OTHER_PRIOR = enum.auto()
    OTHER_CONSTRAINTS = enum.auto()
    KINKED = enum.auto()
    NOT_STATIONARY = enum.auto()
    SINGULAR = enum.auto()
    NOT_BEST = enum.auto()


REASONS = {
    Refusal.NO_ESTIMATE: "The fit found no maximum (see its status), so it has no uncertainty.",
    Refusal.OTHER_DATA: (
        "These data do not give the fit's log-likelihood. Pass the x that was fitted, with the "
        "same sample_weight=, covariates=, offset=, labels= and missing=."
    ),
    Refusal.OTHER_PRIOR: "Pass the same prior= as to fit, and none if it had none.",
    Refusal.OTHER_CONSTRAINTS: "Pass the same constraints= as to fit, and none if it had none.",
    Refusal.KINKED: (
        "A Laplace likelihood has no second derivative in its location, and so no observed "
        "information. Use jaxmle.bootstrap."
    ),
    Refusal.NOT_STATIONARY: (
        "The fit is not at a stationary point. Pass the same prior= and constraints= as to fit. If "
        "it stopped early, at max_steps or a loose tol, go on from it with start=fit.model. If the "
        "likelihood has kinks, use jaxmle.bootstrap."
    ),
    Refusal.SINGULAR: (
        "The information is singular: the data do not determine every parameter, as when a "
        "mixture has a split or empty component (see jaxmle.diagnose). Use fewer components, hold "
        "a parameter, or add a prior=."
    ),
    Refusal.NOT_BEST: (
        "The default search, which the resamples get, finds a better maximum than one of these "
        "fits. Fit it again with the default settings."
    ),
}


class Recalled(NamedTuple):
    """A fit with the arguments that are said to have made it."""

    fit: Fit[Any]
    template: Any
    rows: Rows
    prior: Any
    constraints: Any

    def padded(self) -> "Recalled":
        return self._replace(rows=intake.pad(self.rows))

    def open(self) -> tuple[Problem, Any, Array]:
        """In traced code: the problem, the estimate, and the `Refusal` that they call for."""
        fit, template, rows, prior, constraints = lax.stop_gradient(self)
        problem = pose(template, rows, prior, constraints)
        model = trees.cast(fit.model, problem.rows.dtype)
        slack = rounding(fit)
        same_data = (
            problem.census.valid
            & (jnp.abs(problem.log_likelihood(model) - fit.log_likelihood) <= slack)
            & jnp.isclose(problem.census.weight, fit.num_observations, rtol=1e-5, atol=0)
        )
        faults = {
            Refusal.NO_ESTIMATE: fit.status > Status.MAX_STEPS,
            Refusal.OTHER_DATA: ~same_data,
            Refusal.OTHER_PRIOR: fit.has_prior != (problem.prior is not None),
            Refusal.OTHER_CONSTRAINTS: constrained.num_free(problem, model) != fit.num_params,
        }
        return problem, model, first_of(jnp.int32(0), faults)


def recall(fit: Fit[Any], x: Any, **keywords: Any) -> Recalled:
    require_fit(fit)
    if jnp.ndim(fit.status):
        raise ValueError(
            f"This Fit is a batch of shape {jnp.shape(fit.status)}. Map over it with jax.vmap."
        )
    template, rows, *penalties = read_arguments(fit.template, x, **keywords)
    if rows.trials is not None:
        fit = dataclasses.replace(fit, model=fit.model._bind(rows)[0])
    return Recalled(fit, template, rows, *penalties)


def require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"Pass the Fit that jaxmle.fit returned, not a {type(fit).__name__}.")


def rounding(fit: Fit[Any]) -> Array:
    """By how much two sums of a fit's log-likelihood may differ."""
    relative = 5e-5 if fit.log_likelihood.dtype == jnp.float32 else 1e-7
    return relative * (jnp.abs(fit.log_likelihood) + fit.num_observations)


def first_of(refusal: Array, faults: dict[Refusal, Any]) -> Array:
    for reason, applies in faults.items():
        refusal = jnp.where((refusal == Refusal.NONE) & applies, jnp.int32(reason), refusal)
    return refusal


def raise_if(refusal: Array) -> None:
    if not isinstance(refusal, jax.core.Tracer) and refusal != Refusal.NONE:
        raise ValueError(REASONS[Refusal(int(refusal))])
