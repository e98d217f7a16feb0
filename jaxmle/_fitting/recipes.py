"""The schedule of a mixture search: which start or move each job makes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

STANDARDIZED, WHITENED, OWN = range(3)
"""The geometries in which rows are compared, as `seeding.views` stacks them."""

NUM_DRAWS = 12
OPENING_STARTS = 4
_MAX_LATER_JOBS = 240


class Recipe(NamedTuple):
    """How to make one partition."""

    is_move: Any
    view: Any
    greedy: Any = False
    """Whether to take the best of several candidate rows, and not the first."""
    far: Any = False
    """Whether rows that are far from the centres, or poorly fitted, are drawn more often."""
    refinements: Any = 0
    """For a start: rounds of k-means."""
    splits: Any = True
    """For a move: whether to cut the drawn row's component, and not to take all its neighbours."""
    draws: Any = None
    """Uniform numbers: a row for each component, and one more."""


STARTS = (
    Recipe(False, OWN, greedy=True, far=True, refinements=3),
    Recipe(False, WHITENED, greedy=True, far=True, refinements=3),
    Recipe(False, STANDARDIZED),
    Recipe(False, STANDARDIZED, greedy=True, far=True),
    Recipe(False, WHITENED, refinements=3),
    Recipe(False, WHITENED, far=True),
)
GUIDED_MOVE = Recipe(True, OWN, greedy=True, far=True)
_MOVES = (
    GUIDED_MOVE,
    Recipe(True, WHITENED),
    Recipe(True, STANDARDIZED, greedy=True, far=True),
    Recipe(True, STANDARDIZED, far=True, splits=False),
    Recipe(True, WHITENED, greedy=True),
    Recipe(True, WHITENED, splits=False),
)


def schedule(size: int, num_starts: int | None, key: Array | None, dtype: Any) -> Recipe:
    """The jobs, stacked: the opening starts, then moves, by default mixed with more starts."""
    opening = num_starts or OPENING_STARTS
    later = range(0 if num_starts == 1 else _MAX_LATER_JOBS)
    is_move = [False] * opening + [bool(num_starts) or job % 3 < 2 for job in later]
    moves = np.cumsum(is_move)
    jobs = [
        _MOVES[(moves[job] - 1) % len(_MOVES)] if move else STARTS[(job - moves[job]) % len(STARTS)]
        for job, move in enumerate(is_move)
    ]
    # Components come first, so that a smaller mixture gets the same numbers.
    shape = (size + 1, len(jobs), NUM_DRAWS)
    if key is None:
        draws = jnp.asarray(np.random.default_rng(0).random(shape, np.float32))
    else:
        draws = jax.random.uniform(key, shape, np.float32)
    table = jax.tree.map(lambda *column: jnp.asarray(np.array(column)), *jobs)
    return table._replace(draws=draws.astype(dtype).swapaxes(0, 1))
