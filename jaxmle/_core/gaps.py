"""Patterns of missing cells that leave a parameter without data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import domains
from jaxmle._core.rows import Rows
from jaxmle._numerics import linalg


def leave_unseen(template: Any, rows: Rows) -> Array | bool:
    """Whether a column, or under a full covariance a pair of columns, is observed too seldom."""
    if not rows.marginalize or any(s.is_parameter and not s.is_free for s in template._slots()):
        return False
    return _unseen(template, rows).any()


def explain_unseen(template: Any, rows: Rows) -> str:
    unseen = np.asarray(_unseen(template, rows))
    alone = np.diag(unseen) if unseen.ndim == 2 else unseen
    if alone.any():
        return f"Column {alone.argmax()} is observed in too few rows. Drop it, or add a prior=."
    first, second = np.argwhere(unseen)[0]
    return (
        f"Columns {first} and {second} are never observed together, so nothing tells their "
        'covariance. Drop one, use covariance_type="diag", or add a prior=.'
    )


def _unseen(template: Any, rows: Rows) -> Array:
    """For each column, or for each pair of them."""
    size = rows.x.shape[1]

    def observed(block: Rows) -> Array:
        return (~jnp.isnan(block.x) & (block.weight[:, None] > 0)).astype(rows.dtype)

    bases = (getattr(slot.domain, "base", slot.domain) for slot in template._slots())
    if domains.positive_definite not in bases:
        return rows.total(lambda block: observed(block).sum(0), size) == 0
    counts = rows.total(lambda block: linalg.matmul(observed(block).T, observed(block)), size)
    # A column's regression on all the others fits as many rows as there are columns exactly.
    return counts <= size * jnp.eye(size, dtype=rows.dtype)
