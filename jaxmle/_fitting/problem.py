"""What a solver is given, and what it gives back."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmle._core.chart import Chart
from jaxmle._core.distribution import Estimator
from jaxmle._core.likelihood import total_log_likelihood
from jaxmle._core.rows import Rows
from jaxmle._core.validation import Census, presumed_census, settle, take_census
from jaxmle._fitting import priors
from jaxmle._numerics import trees
from jaxmle._numerics.curvature import Basis
from jaxmle._numerics.descent import Limits
from jaxmle._numerics.progress import Counter

SAMPLE_SIZE = 4096
_MAX_WHITENED_SIZE = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    template: Any
    rows: Rows
    census: Census
    prior: priors.Prior | None = None
    constraints: Callable[[Any], Any] | None = None
    active: Array | None = None
    """Of a mixture's components, how many are in use; the rest idle at zero weight. It lets one
    program serve every number of components."""
    num_summed: Array | None = None
    """In a stream, of which `rows` are only a part: the number of all the rows."""
    counter: Counter | None = dataclasses.field(default=None, metadata={"static": True})
    """A progress bar for the passes over the rows."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def num_active(self) -> Any:
        return self.template.num_components if self.active is None else self.active

    def without_idle(self, per_component: Any) -> Any:
        """With the last active component's entries in the places of the idle ones."""
        if self.active is None:
            return per_component
        index = jnp.minimum(jnp.arange(self.template.num_components), self.active - 1)
        return trees.take(per_component, index)

    def start_from(self, shares: Array) -> Any:
        """A mixture from a soft partition of these rows, which are a sample."""
        model = self.template._start_from(self.rows, self.without_idle(shares))
        if self.active is None:
            return model
        weights = model.weights * (jnp.arange(len(shares)) < self.active)
        return model._replace(weights=weights / weights.sum())

    def chart(self, model: Any) -> Chart:
        return Chart(model, self.template)

    def sample(self) -> Rows:
        return self.rows.sample(SAMPLE_SIZE)

    def start(self) -> Any:
        """The family's own start."""
        sample, rows = self.sample(), self.rows
        iterative = self.template._estimator_for(rows) is Estimator.NONE
        if iterative and len(sample) < len(rows) and getattr(rows.x, "ndim", 0) == 1:
            # The start must leave room for outliers that the sample missed.
            sample = jax.tree.map(lambda *a: jnp.concatenate(a), sample, rows.extremes())
        return trees.cast(self.template._start(sample), self.rows.dtype)

    def adopt(self, start: Any) -> Any:
        """A user's start with the held values, checked against the data's shape."""
        model = trees.cast(self.template._adopt(start), self.rows.dtype)
        model._read(self.rows.x)
        if model._batch_shape:
            raise ValueError("start is a batch of models. Use jax.vmap to fit from each of them.")
        return model

    def count_pass(self) -> None:
        if self.counter is not None:
            self.counter.add(1)

    def log_likelihood(self, model: Any) -> Array:
        self.count_pass()
        return total_log_likelihood(model, self.rows)

    def objective(self, model: Any, log_likelihood: Array) -> Array:
        """The log posterior per unit of weight, which is of order one for any number of rows."""
        return (log_likelihood + priors.log_prior(self.prior, model)) / self.census.weight

    def loss(self, model: Any) -> Array:
        return -self.objective(model, self.log_likelihood(model))

    def basis(self, model: Any) -> Basis | None:
        """For models with covariates, whose offsets and scales make the Hessian ill-conditioned."""
        has_covariates = self.rows.covariates is not None or model._is_opaque
        return self.score_basis(model, scales_apart=True) if has_covariates else None

    def score_basis(self, model: Any, scales_apart: bool = False) -> Basis | None:
        """Directions in which the rows' gradients are uncorrelated, unless there are too many."""
        chart = self.chart(model)
        if not 1 < chart.size <= _MAX_WHITENED_SIZE:
            return None
        sample = self.sample()
        chart = self.chart(model._off_centre(sample))
        scores = jax.jacfwd(lambda step: chart.move(step)._log_probs(sample))(chart.zero)
        shares = jnp.sqrt(sample.weight / sample.weight.sum())
        apart = scales_apart & chart.bounded
        return Basis.from_scores(jax.lax.stop_gradient(scores * shares[:, None]), apart)


def pose(
    template: Any, rows: Rows, prior: Any = None, constraints: Any = None, presume: bool = False
) -> Problem:
    """The problem for rows as `intake.read` gives them, all in their dtype.

    Args:
        presume: whether to take the rows for valid and unweighted, and spare the census its pass.
    """
    template, prior, constraints = trees.cast((template, prior, constraints), rows.dtype)
    rows = settle(template, rows)
    census = (
        presumed_census(rows) if presume else take_census(template, jax.lax.stop_gradient(rows))
    )
    return Problem(template, rows, census, prior, constraints)


class Settings(NamedTuple):
    """The user's choices, each `None` for the solver's default."""

    start: Any
    key: Array | None
    tol: ArrayLike | None
    max_steps: ArrayLike | None

    def limits(self, problem: Problem, default_steps: int) -> Limits:
        dtype = problem.rows.dtype
        tol = (1e-3 if dtype == jnp.float32 else 1e-6) if self.tol is None else self.tol
        steps = jnp.asarray(default_steps if self.max_steps is None else self.max_steps, jnp.int32)
        return Limits(
            jnp.asarray(tol, dtype), steps * problem.census.valid, problem.census.observations
        )


class Outcome(NamedTuple):
    model: Any
    log_likelihood: Any
    """`None` unless the solver knows it."""
    status: Array
    num_steps: Array
    multipliers: Array | None = None
    judged: bool = False
    """Whether the status allows for collapsed and spurious maxima already."""
    probed: bool = False
    """Whether it allows for a parameter that runs to infinity."""
