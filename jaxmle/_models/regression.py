"""A response whose distribution depends on covariates through a linear predictor."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import arrays, domains, guards
from jaxmle._core.distribution import Distribution
from jaxmle._core.domains import Domain, Shape
from jaxmle._core.intervals import share_a_point
from jaxmle._core.node import Slot, parameter, static
from jaxmle._core.rows import Rows
from jaxmle._families.student_t import StudentT
from jaxmle._models import design, responses
from jaxmle._models.truncated import DRIFTED, Truncated
from jaxmle._numerics import linalg

_MAX_SOLVED_COLUMNS = 2048
"""With more covariates than this, a start leaves them out."""


class Regression(Distribution):
    """p(y | x): intercept + coefficients · x + offset drives the family's mean or location.

        fit = jm.fit(jm.Regression(jm.Poisson()), y, covariates=x, offset=np.log(exposure))
        fit.model.given(new_x).mean

    Args:
        family: with the driven parameter left out, which stays `None`. The others are estimated
            or held as usual.
        intercept: held where given; 0 for a model without one.
        coefficients: (columns,). A `Categorical` has a row of them, and an intercept, for each
            category after the first.
        link: by default that of R's `glm`, or for lifetimes `survreg`.
    """

    family: Any
    intercept: Array = parameter(domains.real)
    coefficients: Array = parameter(domains.real, ndim=1)
    link: str = static(default=None)

    def __init__(
        self,
        family: Distribution,
        *,
        intercept: Any = None,
        coefficients: Any = None,
        link: str | None = None,
    ):
        if not isinstance(family, Distribution):
            raise TypeError(f"Regression takes a family, such as Normal(), not {family!r}.")
        core = _untruncated(family)
        response, name = responses.response_of(core), type(core).__name__
        if link not in (None, *response.links):
            raise ValueError(f"The link of {name} must be one of {response.links}, not {link!r}.")
        if getattr(core, response.parameter) is not None:
            raise ValueError(
                f"The covariates drive {name}'s {response.parameter}, so leave it out. To hold the "
                "predictor, give intercept= and coefficients=."
            )
        if response is responses.Choice and isinstance(intercept, int | float):
            intercept = [intercept] * (core.num_categories - 1)
        link = link or response.links[0]
        vars(self).update(family=family, intercept=intercept, coefficients=coefficients, link=link)
        self.__post_init__()
        self._check_categories()

    @property
    def support(self) -> Domain:  # type: ignore[override]
        return self.family.support

    def given(self, covariates: Any, offset: Any = None) -> Any:
        """The family with one entry for each row; NaN where the link gives no valid mean."""
        guards.require_complete(self)
        data = arrays.as_keywords({"covariates": covariates, "offset": offset})
        predictor = self._predictor(**data)
        return self._driven(jnp.where(self._response.refuses(predictor), jnp.nan, predictor))

    def log_prob(self, x: Array, *, covariates: Any = None, offset: Any = None) -> Array:
        predictor = self._predictor(covariates, offset, x)
        return self._evaluate(predictor, x, lambda family: family.log_prob(x))

    def log_cdf(self, x: Array, *, covariates: Any = None, offset: Any = None) -> Array:
        return self._driven(self._predictor(covariates, offset, x)).log_cdf(x)

    def log_sf(self, x: Array, *, covariates: Any = None, offset: Any = None) -> Array:
        return self._driven(self._predictor(covariates, offset, x)).log_sf(x)

    def sample(
        self, key: Array, shape: Shape = (), *, covariates: Any = None, offset: Any = None
    ) -> Array:
        """Draws of shape `(*shape, rows)`."""
        return self.given(covariates, offset).sample(key, shape)

    @property
    def _core(self) -> Any:
        return _untruncated(self.family)

    @property
    def _response(self) -> responses.Location:
        return responses.response_of(self._core)(self.link)

    @property
    def _predictor_shape(self) -> Shape:
        """Of one row's predictor."""
        return (self._core.num_categories - 1,) if hasattr(self._core, "num_categories") else ()

    def _with_core(self, core: Distribution) -> Distribution:
        return self.family._replace(family=core) if isinstance(self.family, Truncated) else core

    def _driven(self, predictor: Array) -> Any:
        return self._with_core(self._response.drive(self._core, predictor))

    def _predictor(self, covariates: Any = None, offset: Any = None, x: Any = None) -> Array:
        if jnp.ndim(self.coefficients) > 1 + len(self._predictor_shape):
            raise ValueError("This Regression is a batch. Apply its methods with jax.vmap.")
        covariates = _as_matrix(covariates, self.coefficients.shape[-1])
        rows = covariates.shape[:-1]
        if x is not None and rows not in ((), (1,)) and jnp.shape(x) == (*rows, 1):
            raise ValueError(f"x is a column, which would meet every row. Give it shape {rows}.")
        predictor = self.intercept + linalg.matmul(covariates, self.coefficients.T)
        if offset is None:
            return predictor
        if self._predictor_shape:
            raise ValueError("A Categorical has several predictors, so it takes no offset.")
        return predictor + (offset[..., 0] if offset.shape == (*rows, 1) else offset)

    def _evaluate(self, predictor: Array, x: Array, evaluate: responses.Evaluate) -> Array:
        """The log-likelihood, with −inf and finite derivatives where there is no valid mean."""
        response = self._response
        invalid = response.refuses(predictor)
        predictor = jnp.where(invalid, -1 if self.link == "log" else 0.5, predictor)
        log_probs = response.log_probs(
            self._core, predictor, x, lambda core: evaluate(self._with_core(core))
        )
        return jnp.where(invalid, -jnp.inf, log_probs)

    def _log_probs(self, rows: Rows) -> Array:
        return self._log_probs_at(self._predictor(rows.covariates, rows.offset), rows)

    def _log_probs_for_gradient(self, rows: Rows) -> Array:
        if self._predictor_shape:
            return self._log_probs(rows)
        predictor = self.intercept + linalg.tall_product(rows.covariates, self.coefficients)
        return self._log_probs_at(
            predictor if rows.offset is None else predictor + rows.offset, rows
        )

    def _log_probs_at(self, predictor: Array, rows: Rows) -> Array:
        def of_row(predictor: Array, row: Rows) -> Array:
            model = self
            if row.trials is not None:
                model = self._replace(family=self.family._replace(total_count=row.trials))
            return model._evaluate(predictor, row.x, lambda f: f._log_probs(row.take(None))[0])

        return jax.vmap(of_row)(predictor, rows.replace(covariates=None, offset=None))

    def _start(self, rows: Rows) -> Self:
        response, model = self._response, self
        means = response.rough_means(self._core, rows)
        offset = jnp.zeros((), rows.dtype) if rows.offset is None else rows.offset
        zeros = jnp.zeros((*self._predictor_shape, rows.covariates.shape[1]), rows.dtype)
        if self.link not in response.unrestricted and self.intercept is None:
            # Only a flat start is sure to give every row, in the sample or not, a valid mean.
            rest = self._fill(coefficients=zeros)._replace(intercept=0)
            rest = rest._predictor(rows.covariates, offset)
            level = jnp.nan_to_num(response.predictor(rows.mean(means)), posinf=1, neginf=0)
            extreme = rest.max() if self.link == "log" else rest.min()
            model = self._fill(intercept=level - extreme, coefficients=zeros)
        else:
            targets = jnp.nan_to_num(response.predictor(means), posinf=0, neginf=0) - offset
            robust = isinstance(self._core, StudentT) and 0 < zeros.size <= _MAX_SOLVED_COLUMNS
            kept = design.discount_outliers(rows, targets) if robust else rows
            model = self._least_squares(kept, targets, zeros)
        core = response.start(self._core, rows, model._predictor(rows.covariates, rows.offset))
        return model._replace(family=self._with_core(core._replace(**{response.parameter: None})))

    def _least_squares(self, rows: Rows, targets: Array, zeros: Array) -> Self:
        model, centred = self._fill(coefficients=zeros), self.intercept is None
        if self.coefficients is None and 0 < zeros.shape[-1] <= _MAX_SOLVED_COLUMNS:
            rest = targets if centred else targets - self.intercept
            model = self._fill(coefficients=design.least_squares(rows, rest, centred))
        slopes = linalg.matmul(rows.covariates, model.coefficients.T)
        return model._fill(intercept=rows.mean(targets - slopes))

    def _declaration(self, name: str) -> tuple[Domain, int, bool]:
        domain, ndim, is_parameter = super()._declaration(name)
        return domain, ndim + len(self._predictor_shape), is_parameter

    def _slots(self) -> list[Slot]:
        driven = self._response.parameter
        return [
            slot._replace(is_parameter=False) if slot.name == driven else slot
            for slot in super()._slots()
        ]

    @property
    def _keywords(self) -> frozenset[str]:
        return frozenset({"covariates", "offset"})

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return self.family._bounds

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        family, rows = self.family._bind(rows)
        return self._replace(family=family), rows

    def _accepts(self, rows: Rows) -> Array:
        return self.family._accepts(rows)

    def _describe_support(self) -> str:
        return self.family._describe_support()

    def _off_centre(self, rows: Rows) -> Self:
        # A column that marks a single row leaves that row no residual.
        scores = _scores(self, rows.replace(bounds=None))
        unit = 1 / jnp.abs(scores).mean()
        unit = jnp.minimum(unit, 1) if self.support.discrete else jnp.nan_to_num(unit, posinf=0)
        return self._replace(intercept=self.intercept + unit / 4)

    def _spike_names(self) -> tuple[str, ...]:
        return self.family._spike_names()

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        """The centre is raised to the size of the predictor's terms, whose rounding blurs it."""
        centre, deviation = super()._width(rows)
        row = rows.take(jnp.argmax(rows.x == centre)[None])
        size = jnp.abs(self.intercept) + jnp.abs(row.covariates * self.coefficients).sum(-1)
        predictor = self._predictor(row.covariates, row.offset)
        typical, blur = jax.jvp(self._response.centre, (predictor,), (size,))
        blur = blur if self.support == domains.real else blur / typical * centre
        return jnp.abs(centre) + jnp.abs(blur), deviation

    def _is_unidentified(self, rows: Rows) -> Array | bool:
        can_pile = self._free_spike() and self.intercept is None and rows.offset is None
        piles = share_a_point(rows) if can_pile else False
        return self._is_collinear(rows) | piles | self._counts_say_nothing(rows)

    def _counts_say_nothing(self, rows: Rows) -> Array | bool:
        return self.support.discrete and self.family._is_unidentified(rows)

    def _is_collinear(self, rows: Rows) -> Array | bool:
        if self.coefficients is not None or not rows.covariates.shape[1]:
            return False
        return design.is_collinear(rows, self.intercept is None)

    def _has_drifted(self, rows: Rows) -> Array | bool:
        return self._driven(self._predictor(rows.covariates, rows.offset))._has_drifted(rows)

    def _explain(self, template: Self, rows: Rows) -> str | None:
        if template._is_collinear(rows):
            return design.explain_collinear(rows, template.intercept is None)
        if template._counts_say_nothing(rows):
            return self.family._explain(template.family, rows)
        if template._is_unidentified(rows):
            return super()._explain(template, rows)
        if isinstance(self.family, Truncated) and self._has_drifted(rows):
            return DRIFTED
        if template._can_tighten() and rows.bounds is None:
            return (
                "The covariates fit the response exactly, or to within rounding, so no spread is "
                "left. Hold the spread, centre the covariates or drop some, or enable x64."
            )
        scores, coefficients = _scores(self, rows), jnp.atleast_2d(self.coefficients)
        if self._predictor_shape:
            # The first category has no predictor of its own, and may be the one that is separated.
            scores = jnp.concatenate([-scores.sum(0, keepdims=True), scores])
            coefficients = jnp.pad(coefficients, [(1, 0), (0, 0)])
            coefficients -= coefficients.mean(0)
        cause = design.explain_separation(rows, coefficients, scores)
        if cause or not self.support.discrete:
            return cause
        return (
            "An outcome never occurs, so the intercept runs to infinity. Hold the intercept, give "
            "it a prior, or drop the empty category."
        )

    def _check_categories(self) -> None:
        for name, axis in (("intercept", -1), ("coefficients", -2)):
            value, wanted = getattr(self, name), self._predictor_shape
            if wanted and value is not None and value.shape[axis] != wanted[0]:
                raise ValueError(
                    f"Regression's {name} must have {wanted[0]} rows, one for each category after "
                    f"the first, but has shape {value.shape}."
                )


@jax.jit
def _scores(model: Regression, rows: Rows) -> Array:
    predictor = model._predictor(rows.covariates, rows.offset)
    scores = jax.grad(lambda predictor: model._log_probs_at(predictor, rows).sum())(predictor)
    return scores.reshape(len(rows), -1).T


def _untruncated(family: Distribution) -> Any:
    return family.family if isinstance(family, Truncated) else family


def _as_matrix(covariates: Any, size: int) -> Array:
    """With columns last. A flat vector is the one column, or else one row."""
    if covariates is None:
        raise ValueError("A Regression needs covariates=, with one row per observation.")
    if size == 1 and covariates.ndim < 2:
        covariates = covariates[..., None]
    if covariates.shape[-1:] != (size,):
        raise ValueError(
            f"The Regression has {size} coefficients, but covariates has shape {covariates.shape}. "
            "Give one column for each, and none for the intercept."
        )
    return covariates
