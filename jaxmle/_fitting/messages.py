"""Turning a concrete status into an exception or a warning that gives the cause and the remedy."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmle._core import validation
from jaxmle._core.rows import Rows
from jaxmle._fitting.result import Fit
from jaxmle._models.mixture import Mixture
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import ConvergenceWarning, FitError, Status

_PRIOR = "prior=jaxmle.NormalInverseWishart.from_data(x)"
_INSPECTED_ROWS = 2**16


def report(fit: Fit[Any], rows: Rows, *, constrained: bool, started: bool) -> None:
    status = int(fit.status)
    if status <= Status.BOUNDARY:
        return
    if status == Status.MAX_STEPS:
        warn_if_unfinished(fit, stacklevel=4)
        return
    fit, rows = lax.stop_gradient((fit, rows))
    if status == Status.INVALID_DATA:
        raise ValueError(validation.explain_invalid(fit.template, rows))
    if status == Status.DEGENERATE:
        cause = explain_degenerate(*_on_one_device((fit, _inspect(fit.template, rows))))
        raise FitError(f"{type(fit.model).__name__} has no finite maximum on these data. {cause}")
    raise FitError(_explain_failure(fit, constrained, started))


@program()
def _inspect(template: Any, rows: Rows) -> Rows:
    return validation.settle(template, rows).sample(_INSPECTED_ROWS)


def _on_one_device(tree: Any) -> Any:
    return jax.tree.map(jnp.asarray, jax.device_get(tree))


def warn_if_unfinished(fit: Fit[Any], stacklevel: int = 3) -> None:
    if int(fit.status) == Status.MAX_STEPS:
        warnings.warn(
            f"The fit had not converged after {int(fit.num_steps):,} steps, and is the best "
            "iterate. Raise max_steps, or go on from it with start=fit.model.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def explain_degenerate(fit: Fit[Any], sample: Rows) -> str:
    model, template = fit.model, fit.template
    if cause := model._explain(template, sample):
        return cause
    if model._is_opaque:
        return _runaway()
    x = np.asarray(sample.x, float).reshape(len(sample), -1)[np.asarray(sample.weight) > 0]
    remedy = f"use {_PRIOR}" if _is_normal(template) else "add a prior="
    if sample.complete and sample.covariates is None:
        distinct = len(np.unique(x, axis=0))
        if isinstance(model, Mixture) and distinct < model.num_components:
            return (
                f"There are {model.num_components} components but only {distinct} distinct rows. "
                "Use fewer components."
            )
        if distinct == 1:
            return f"The data are constant, with no spread. Hold the scale, or {remedy}."
        if cause := _explain_rank(x, template, sample.dtype):
            return f"{cause} Drop the redundant columns, or {remedy}."
    if isinstance(model, Mixture) and sample.covariates is not None and model.support.discrete:
        return _runaway()
    if isinstance(model, Mixture):
        return (
            "Every maximum found is collapsed or spurious: a component rests on tied rows, an "
            f"outlier or too few rows. Use fewer components or StudentT ones, or {remedy}."
        )
    if template._can_tighten():
        return (
            "The density narrows without bound, on ties or on a spread as small as rounding, or a "
            f"parameter runs to infinity. Subtract any offset, hold a parameter, or {remedy}."
        )
    return _runaway()


def _explain_rank(x: np.ndarray, template: Any, dtype: np.dtype) -> str | None:
    if x.shape[1] == 1 or not template._can_tighten():
        return None
    if (constant := np.flatnonzero(np.ptp(x, axis=0) == 0)).size:
        return f"Column {constant[0]} is constant, with no spread."
    normal = getattr(template, "components", template)
    if getattr(normal, "covariance_type", None) != "full" and not hasattr(normal, "scale_matrix"):
        return None
    values = np.linalg.svd((x - x.mean(0)) / x.std(0), compute_uv=False) ** 2 / len(x)
    rank = int(np.sum(values > max(32 * np.finfo(dtype).eps * x.shape[1] ** 0.5, 1e-12)))
    return f"The columns are collinear: rank {rank} of {x.shape[1]}." if rank < x.shape[1] else None


def _explain_failure(fit: Fit[Any], constrained: bool, started: bool) -> str:
    if constrained:
        return (
            "No point was found that meets the constraints with a finite likelihood. Check that "
            "they can all hold at once, or pass a start= that meets them."
        )
    if not np.isfinite(float(fit.log_likelihood)):
        where = "start= and the held values" if started else "the held values, or pass start="
        return f"The likelihood is not finite at the start: some row is impossible. Check {where}."
    return (
        "The solver stopped improving before it reached a maximum. Check that the likelihood is "
        "smooth and the learning rate sound, pass a nearer start=, or enable x64."
    )


def _is_normal(template: Any) -> bool:
    return getattr(getattr(template, "components", template), "_is_normal", False)


def _runaway() -> str:
    return (
        "The likelihood keeps rising as a parameter runs to infinity, as it does when a covariate "
        "separates the outcomes. Hold that parameter, or add a prior= such as l2(1.0)."
    )
