"""The log-likelihood of a data set, and its negative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxmle._core import intake, validation
from jaxmle._core.distribution import Distribution
from jaxmle._core.guards import require_complete
from jaxmle._core.rows import Rows
from jaxmle._numerics import blocks, meshes, trees
from jaxmle._numerics.programs import program

_HARMLESS_LOG_PROB = 1e8
"""Beyond this, a row of zero weight could overflow a derivative."""


def log_likelihood(
    model: Distribution,
    x: Any,
    *,
    sample_weight: Any = None,
    covariates: Any = None,
    offset: Any = None,
    labels: Any = None,
    missing: str = "raise",
) -> Array:
    """The sum of log p(xᵢ) over the observations on axis 0, with all constants.

    The keywords are those of `fit`. A value outside the support gives −inf. NaN and bad weights
    raise `ValueError`, or give NaN in traced code.
    """
    model, rows = intake.read(
        model,
        x,
        sample_weight=sample_weight,
        covariates=covariates,
        offset=offset,
        labels=labels,
        missing=missing,
    )
    require_complete(model)
    value, faulty = _log_likelihood(model, intake.pad(rows))
    if not isinstance(faulty, jax.core.Tracer) and faulty:
        model, rows = lax.stop_gradient((model, rows))
        if not _is_valid(model, rows):
            raise ValueError(validation.explain_invalid(model, rows))
    return value


def nll(model: Distribution, x: Any, **data: Any) -> Array:
    """The negative log-likelihood: `-log_likelihood(model, x, **data)`."""
    return -log_likelihood(model, x, **data)


def block_log_likelihood(model: Distribution, block: Rows) -> Array:
    return weighted_sum(block.weight, model._log_probs(block))


def weighted_sum(weight: Array, log_probs: Array) -> Array:
    """Σ weight · log_probs, in which a zero weight hides an impossible row."""
    return jnp.sum(weight * jnp.where((weight == 0) & ~jnp.isfinite(log_probs), 0, log_probs))


def total_log_likelihood(model: Distribution, rows: Rows) -> Array:
    """Over settled rows. Its gradient is summed block by block too, in bounded memory."""
    model = model._prepared()
    if rows.differentiable or len(rows) <= blocks.block_size(model._row_width(rows)):
        return _total(model, rows)
    return _total_by_blocks(model, rows)


@program()
def _is_valid(model: Distribution, rows: Rows) -> Array:
    return validation.take_census(model, validation.settle(model, rows)).valid


@jax.jit
@meshes.with_auto_axes
def _log_likelihood(model: Distribution, rows: Rows) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        rows = validation.settle(model, rows)
        value = _total_by_blocks(trees.cast(model, rows.dtype)._prepared(), rows)
    if rows.weight is not None:
        value = jnp.where(jnp.all((rows.weight >= 0) & (rows.weight < jnp.inf)), value, jnp.nan)
    return value, jnp.isnan(value)


def _total(model: Distribution, rows: Rows) -> Array:
    def harmless(block: Rows) -> Array:
        return jnp.abs(lax.stop_gradient(model)._log_probs(block)) < _HARMLESS_LOG_PROB

    term = functools.partial(block_log_likelihood, model)
    return rows.total(term, model._row_width(rows), harmless if rows.differentiable else None)


_total_by_blocks = jax.custom_jvp(_total)


@functools.partial(_total_by_blocks.defjvp, symbolic_zeros=True)
def _total_by_blocks_jvp(primals: tuple[Distribution, Rows], tangents: Any) -> tuple[Array, Array]:
    model, rows = primals
    if any(not isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
        function, values, changes = trees.perturbed(
            lambda both: _total(both[0], both[1].replace(differentiable=True)), primals, tangents
        )
        return jax.jvp(function, (values,), (changes,))

    def value_and_gradient(block: Rows) -> Any:
        function, values, _ = trees.perturbed(
            lambda model: block_log_likelihood(model, block), model, tangents[0]
        )
        return jax.value_and_grad(function)(values)

    value, gradient = rows.total(value_and_gradient, model._row_width(rows))
    leaves = jax.tree.leaves(tangents[0])
    terms = (jnp.sum(slope * leaves[index]) for index, slope in gradient.items())
    return value, sum(terms, jnp.zeros_like(value))
