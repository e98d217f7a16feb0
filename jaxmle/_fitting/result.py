"""What `fit` returns."""

import dataclasses
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.distribution import Distribution
from jaxmle._core.node import show
from jaxmle._numerics.status import Status, is_converged

Model = TypeVar("Model", bound=Distribution)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[Model]):
    """An estimate and how it came about. It is a pytree, and holds no data."""

    model: Model
    """The complete model."""
    template: Model
    """The model as it was passed, which tells the estimated parameters from the held ones."""
    log_likelihood: Array
    """Summed over the observations, without the prior."""
    status: Array
    """An int32 to compare with `Status`."""
    num_steps: Array
    """Of the run that gave the estimate; 0 for a closed form."""
    num_params: Array
    """The free parameters, less the independent constraints."""
    num_observations: Array
    """The sum of the weights."""
    multipliers: Array | None
    """From `Lagrangian()`: one for each simplex, then one for each residual of `constraints`."""
    has_prior: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether the estimate is the mode of a posterior."""

    @property
    def converged(self) -> Array:
        """Whether the status is `CONVERGED` or `BOUNDARY`."""
        return is_converged(self.status)

    @property
    def aic(self) -> Array:
        """Akaike's criterion. Lower is better, and a fit without an answer gets +inf."""
        return _criteria(self.status, self.log_likelihood, self.num_params, self.num_observations)[
            0
        ]

    @property
    def bic(self) -> Array:
        """The Bayesian criterion. Lower is better, and a fit without an answer gets +inf."""
        return _criteria(self.status, self.log_likelihood, self.num_params, self.num_observations)[
            1
        ]

    def __repr__(self) -> str:
        status = show(self.status)
        if isinstance(self.status, jax.Array | np.ndarray) and not isinstance(
            self.status, jax.core.Tracer
        ):
            codes, counts = np.unique(self.status, return_counts=True)
            tally = (f"{n} × {Status(code).name}" for code, n in zip(codes, counts, strict=True))
            status = ", ".join(tally) if self.status.ndim else Status(codes[0]).name
        return f"Fit({self.model!r}, log_likelihood={show(self.log_likelihood)}, status={status})"


@jax.jit
def _criteria(
    status: Array, log_likelihood: Array, size: Array, rows: Array
) -> tuple[Array, Array]:
    deviance = jnp.where(status <= Status.MAX_STEPS, -2 * log_likelihood, jnp.inf)
    return deviance + 2 * size, deviance + jnp.where(rows > 0, jnp.log(rows), 0) * size
