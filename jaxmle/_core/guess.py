"""A start for a family of which only the domains and `log_prob` are known."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.node import Slot
from jaxmle._core.rows import Rows

_NUM_OPTIONS = 6
_MAX_TRIALS = 216
_NUM_ROWS = 256


def guess(template: Any, rows: Rows) -> Any:
    """The likeliest way to fill in `template` with locations and scales taken from the data."""
    slots = template._slots()
    options = {index: _options(slot, rows) for index, slot in enumerate(slots) if slot.is_free}
    if not options:
        return template

    def build(choice: Array) -> Any:
        values = [slot.value for slot in slots]
        for position, index in enumerate(options):
            values[index] = options[index][choice[position]]
        return template._with_values(values)

    few = rows.sample(_NUM_ROWS)
    choices = jnp.asarray(_choices(len(options)))
    scores = jax.vmap(lambda choice: few.sum(build(choice)._log_probs(few)))(choices)
    return build(choices[jnp.argmax(jnp.where(jnp.isfinite(scores), scores, -jnp.inf))])


def _choices(num_parameters: int) -> np.ndarray:
    if _NUM_OPTIONS**num_parameters <= _MAX_TRIALS:
        return np.array(list(itertools.product(range(_NUM_OPTIONS), repeat=num_parameters)))
    return np.random.default_rng(0).integers(_NUM_OPTIONS, size=(_MAX_TRIALS, num_parameters))


def _options(slot: Slot, rows: Rows) -> Array:
    """Candidate values, stacked. Parameters with axes are taken to have one entry per column."""
    if slot.ndim and rows.x.ndim == 1:
        raise ValueError(f"The data do not tell the size of {slot.label}. Pass start= to fit.")
    x = rows.x if slot.ndim else rows.x.reshape(len(rows), -1).mean(-1)
    mean = rows.mean(x)
    spread, size = jnp.sqrt(rows.mean((x - mean) ** 2)), jnp.sqrt(rows.mean(x**2))
    spread, size = jnp.where(spread > 0, spread, 1), jnp.where(size > 0, size, 1)
    origin = slot.domain.origin(jnp.zeros(x.shape[1:] * slot.ndim, x.dtype))
    if isinstance(slot.domain, domains.PositiveDefinite):
        options = [origin, origin * spread**2, origin / spread**2] * 2
    elif slot.domain.bounds == domains.positive.bounds:
        options = [origin, spread, 1 / spread, size, 1 / size, spread**2]
    elif slot.domain.bounds == domains.real.bounds:
        options = [origin, mean, jnp.log(size), 1 / size, x.min(0) - spread, x.max(0) + spread]
    else:
        options = [origin] * _NUM_OPTIONS
    return jnp.stack([jnp.broadcast_to(option, origin.shape) for option in options])
