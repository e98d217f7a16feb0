"""Standard errors, covariances and confidence intervals."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._analysis import information, profile
from jaxmle._analysis.entries import Entries
from jaxmle._analysis.recall import Recalled, raise_if, recall
from jaxmle._core.chart import Chart
from jaxmle._fitting.result import Fit, Model
from jaxmle._numerics import linalg
from jaxmle._numerics.programs import program


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the estimates, with a name for each row and column."""

    matrix: Array
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)


def standard_errors(fit: Fit[Model], x: Any, *, kind: str = "observed", **keywords: Any) -> Model:
    """A pytree shaped like the model: 0 for held parameters, and NaN for those on a boundary.

    Args:
        kind: `"observed"`, from the curvature of the likelihood; or `"sandwich"` (HC0), which
            stays valid when the model is wrong.
        keywords: the data keywords, `prior=` and `constraints=`, as they were passed to `fit`.

    Raises:
        ValueError: if these are not what was fitted, or the information is singular. Traced code
            gets NaN instead.
    """
    errors, _, refusal = summarize(recall(fit, x, **keywords).padded(), read_kind(kind))
    raise_if(refusal)
    return errors


def parameter_covariance(
    fit: Fit[Any], x: Any, *, kind: str = "observed", **keywords: Any
) -> Covariance:
    """The `.matrix` and `.names` of the estimated parameters. Arguments as in `standard_errors`.

    A shared parameter appears once, and of a symmetric matrix only the upper triangle.
    """
    _, deviations, refusal = summarize(recall(fit, x, **keywords).padded(), read_kind(kind))
    raise_if(refusal)
    names = Entries(Chart(fit.model, fit.template)).names
    return Covariance(linalg.matmul(deviations, deviations.T), names)


def confidence_intervals(
    fit: Fit[Model],
    x: Any,
    *,
    level: Any = 0.95,
    method: str = "wald",
    kind: str = "observed",
    **keywords: Any,
) -> tuple[Model, Model]:
    """`(lower, upper)`, each shaped like the model. A held parameter is both its own limits.

    Args:
        method: `"wald"` is symmetric in the log of a positive parameter and the logit of a
            probability, and NaN on a boundary. `"profile"` keeps the values that a likelihood-ratio
            test would not reject. It is slower, but better in small samples and on a boundary.
        kind: of the standard errors behind a Wald interval. It and the other arguments are those
            of `standard_errors`.
    """
    if method not in ("wald", "profile"):
        raise ValueError(f'method must be "wald" or "profile", not {method!r}.')
    if method == "profile" and kind != "observed":
        raise ValueError(f'A profile trusts the likelihood. Use method="wald" with kind={kind!r}.')
    level, recalled = read_level(level), recall(fit, x, **keywords).padded()
    if method == "profile":
        limits, refusal = _profile(recalled, level)
    else:
        errors, _, refusal = summarize(recalled, read_kind(kind))
        limits = wald(fit, errors, level)
    raise_if(refusal)
    return limits


def read_kind(kind: str) -> str:
    if kind not in information.KINDS:
        raise ValueError(f'kind must be "observed" or "sandwich", not {kind!r}.')
    return kind


def read_level(level: Any) -> Any:
    if jnp.ndim(level) or not (isinstance(level, jax.core.Tracer) or 0 < level < 1):
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level}.")
    return level


@program("kind")
def summarize(recalled: Recalled, kind: str) -> tuple[Any, Array, Array]:
    """The standard errors, the root of the covariance, and the `Refusal`."""
    found = information.measure(recalled, kind)
    zeros = jax.tree.map(jnp.zeros_like, found.entries.chart.model)
    return found.entries.into(zeros, found.errors), found.deviations, found.refusal


@program()
def wald(fit: Fit[Model], errors: Model, level: Array) -> tuple[Model, Model]:
    entries = Entries(Chart(fit.model, fit.template))
    estimates, link = entries.of(fit.model), entries.link
    reach = _quantile(level, estimates.dtype) * entries.of(errors) / link.unit(estimates)
    lower, upper = (entries.into(fit.model, link.move(estimates, way)) for way in (-reach, reach))
    return lower, upper


@program()
def _profile(recalled: Recalled, level: Array) -> tuple[tuple[Any, Any], Array]:
    found = information.measure(recalled, "observed")
    limits = profile.limits(found, _quantile(level, found.steps.dtype))
    lower, upper = (found.entries.into(found.entries.chart.model, side) for side in limits)
    return (lower, upper), found.refusal


def _quantile(level: Array, dtype: Any) -> Array:
    return -jax.scipy.special.ndtri((1 - level) / 2).astype(dtype)
