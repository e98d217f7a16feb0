"""The schedule of a mixture search: which start or move each job makes."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

STANDARDIZED, WHITENED, OWN = range(3)
"""The geometries in which rows are compared, as `seeding.views` stacks them."""

NUM_DRAWS = 12
_MAX_LATER_JOBS = 240
_FEW_COMPONENTS = 10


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
    probes: Any = False
    """For a move: whether to cut the components as they are, and not as the drop leaves them."""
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
GUIDED_MOVE = Recipe(True, OWN, greedy=True, far=True, probes=True)
OPENING = (STARTS[0], GUIDED_MOVE, *STARTS[1:4])
"""The early move may find that the first start has left nothing to look for."""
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
    opening = [STARTS[job % len(STARTS)] for job in range(num_starts or 0)] or list(OPENING)
    starts, moves = itertools.cycle(STARTS[4:] + STARTS[:4]), itertools.cycle(_MOVES)
    later = range(0 if num_starts == 1 else _MAX_LATER_JOBS)
    jobs = opening + [next(moves if num_starts or job % 3 < 2 else starts) for job in later]
    if size > _FEW_COMPONENTS:
        # Chance seldom places so many components well, so every other job is guided.
        jobs[len(opening) + 1 :] = [
            one for job in jobs[len(opening) + 1 :] for one in (job, GUIDED_MOVE)
        ]
    # Components come first, so that a smaller mixture gets the same numbers.
    shape = (size + 1, len(jobs), NUM_DRAWS)
    if key is None:
        draws = jnp.asarray(np.random.default_rng(0).random(shape, np.float32))
    else:
        draws = jax.random.uniform(key, shape, np.float32)
    table = jax.tree.map(lambda *column: jnp.asarray(np.array(column)), *jobs)
    return table._replace(draws=draws.astype(dtype).swapaxes(0, 1))
