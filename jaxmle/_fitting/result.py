"""What `fit` returns."""

import dataclasses
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core.distribution import Distribution
from jaxmle._core.node import is_known, show, tally
from jaxmle._core.table import Table, Tabular
from jaxmle._numerics.status import Status, is_converged

Model = TypeVar("Model", bound=Distribution)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Tabular, Generic[Model]):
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
        return self._criteria()[0]

    @property
    def bic(self) -> Array:
        """The Bayesian criterion. Lower is better, and a fit without an answer gets +inf."""
        return self._criteria()[1]

    def __repr__(self) -> str:
        status = tally(self.status, _status_name)
        return f"Fit({self.model!r}, log_likelihood={show(self.log_likelihood)}, status={status})"

    def _criteria(self) -> tuple[Array, Array]:
        return _criteria(self.status, self.log_likelihood, self.num_params, self.num_observations)

    def _table(self) -> Table:
        held = {slot.path for slot in self.template._slots() if slot.value is not None}
        rows = [
            (label, show(slot.value), "held" if slot.path in held else "estimated")
            for label, slot in zip(self.model._labels(), self.model._slots(), strict=True)
            if slot.value is not None
        ]
        return Table(self._headline(), ("", "value", ""), rows, [self._scores()])

    def _headline(self) -> str:
        method = "the posterior mode" if self.has_prior else "maximum likelihood"
        status = tally(self.status, _status_name)
        if self._is_one_known:
            count = f"{float(self.num_observations):,.2f}".rstrip("0").rstrip(".")
            method += f" on {count} observations"
        return f"{self.template._outline()} by {method}: {status}"

    def _scores(self) -> str:
        if not self._is_one_known:
            return f"Log-likelihood {show(self.log_likelihood)}."
        with jax.ensure_compile_time_eval():
            aic, bic = self._criteria()
        return (
            f"Log-likelihood {self.log_likelihood:.3f}, AIC {aic:.3f}, BIC {bic:.3f}, "
            f"free parameters {self.num_params}."
        )

    @property
    def _is_one_known(self) -> bool:
        numbers = self.status, self.log_likelihood, self.num_params, self.num_observations
        return all(is_known(number) and not number.ndim for number in numbers)


def _status_name(code: int) -> str:
    # Arithmetic on a fit's leaves, as by `jax.tree.map`, can make any number of a status.
    return Status(code).name if code in list(Status) else str(code)


@jax.jit
def _criteria(
    status: Array, log_likelihood: Array, size: Array, rows: Array
) -> tuple[Array, Array]:
    deviance = jnp.where(status <= Status.MAX_STEPS, -2 * log_likelihood, jnp.inf)
    return deviance + 2 * size, deviance + jnp.where(rows > 0, jnp.log(rows), 0) * size
