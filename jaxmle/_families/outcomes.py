"""What the families that count successes and failures share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._families import proportions
from jaxmle._families.beta import Beta


class Outcomes(NamedTuple):
    successes: Array
    failures: Array


def log_ratio(outcomes: Outcomes, new: Array, old: Array) -> Array:
    """The gain in log-likelihood from probability `old` to `new`, also among many failures."""
    failed = outcomes.failures != 0
    change = jnp.where(failed, old - new, 0) / jnp.where(failed, 1 - old, 1)
    successes = proportions.log_ratio(outcomes.successes, new, old)
    return successes + outcomes.failures * jnp.log1p(change)


def root_change(old: Array, new: Array) -> Array:
    """The standardized change in the probability of one trial."""
    return proportions.root_change(jnp.stack([old, 1 - old]), jnp.stack([new, 1 - new]))


def beta_outcomes(prior: Mapping[str, Any]) -> Outcomes | None:
    """A beta prior on `probs`, as pseudo-observations."""
    beta = prior.get("probs")
    return Outcomes(beta.alpha - 1, beta.beta - 1) if isinstance(beta, Beta) else None


def bind_trials(model: Any, rows: Rows) -> tuple[Any, Rows]:
    """Move a `total_count` that has an entry for each row into the rows."""
    total = model.total_count
    if jnp.shape(total) not in ((len(rows),), (len(rows), 1)):
        return model, rows
    return model._replace(total_count=total.mean()), rows.replace(trials=total.ravel())


def trials(model: Any, rows: Rows) -> Array:
    """The `total_count` of these rows."""
    return model.total_count if rows.trials is None else rows.trials
