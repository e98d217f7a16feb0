"""Label switching: the same mixture with its components in another order."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxmle._analysis import probes
from jaxmle._core import intake
from jaxmle._core.guards import require_complete
from jaxmle._core.rows import Rows
from jaxmle._models import order
from jaxmle._models.mixture import Mixture
from jaxmle._models.order import M
from jaxmle._numerics import trees
from jaxmle._numerics.programs import program

_MAX_ENUMERATED = 5
"""Up to this many components, trying every order is quicker than the Hungarian algorithm."""
_WEIGHT_COST = 0.01
"""Enough to tell apart components that differ in nothing else."""


def canonicalize(mixture: M) -> M:
    """The same mixture with its components in the order that `fit` returns them in.

    That is ascending in the first coordinate of `loc`, `intercept` or `probs`; for other built-in
    families in the mean; for your own in the first parameter. In a list, each family keeps its
    places.
    """
    require_mixture(mixture, "canonicalize")
    return _canonicalize(mixture)


def align(mixture: M, reference: Mixture, *, covariates: Any = None) -> M:
    """The same mixture with its components in the order that best matches `reference`'s.

    Components are matched by their densities. Regressions are compared at `covariates`, or
    without them by their parameters.
    """
    require_mixture(mixture, "align")
    require_comparable(mixture, reference, "align")
    if mixture.num_components != reference.num_components:
        raise ValueError(
            f"The mixture has {mixture.num_components} components and the reference has "
            f"{reference.num_components}. align needs as many in each; simplify may get there."
        )
    return _align(mixture, reference, read_design(mixture, covariates))


def require_mixture(mixture: Any, caller: str) -> None:
    if not isinstance(mixture, Mixture):
        hint = " Pass its .model." if hasattr(mixture, "model") else ""
        raise TypeError(f"{caller} takes a Mixture, not a {type(mixture).__name__}.{hint}")
    require_complete(mixture)
    mixture._require_single()


def require_comparable(mixture: Mixture, other: Any, caller: str) -> None:
    require_mixture(other, caller)
    if not describe_same_data(mixture, other):
        raise ValueError(f"{caller} needs two mixtures of the same columns and covariates.")


def describe_same_data(a: Mixture, b: Mixture) -> bool:
    return (a._event_shape(), a._keywords) == (b._event_shape(), b._keywords)


def read_design(mixture: Mixture, covariates: Any) -> Rows | None:
    """Rows that hold only covariates."""
    if covariates is None:
        return None
    shape = (len(covariates), *(size or 1 for size in mixture._event_shape()))
    return intake.read(mixture, np.zeros(shape, mixture._dtype), covariates=covariates)[1]


def canonical_order(mixture: Mixture) -> Array:
    if mixture._stacked:
        return order.canonical_order(mixture)
    places = jnp.arange(mixture.num_components)
    for members in _groups(mixture):
        group = mixture._replace(
            components=_stack(mixture, members), weights=mixture.weights[members]
        )
        places = places.at[members].set(jnp.asarray(members)[order.canonical_order(group)])
    return places


def rearranged(mixture: M, places: Array, kinds: list[Any] | None = None) -> M:
    """With component `places[k]` in place k. In a list it must be of the kind `kinds[k]`."""
    if mixture._stacked:
        return order.permuted(mixture, places)
    own = probes.kinds(mixture)
    groups = {own[members[0]]: members for members in _groups(mixture)}
    components = tuple(
        trees.take(_stack(mixture, groups[kind]), jnp.argmax(place == groups[kind]))
        for kind, place in zip(kinds or own, places, strict=True)
    )
    return mixture._replace(components=components, weights=mixture.weights[places])


def matched(mixture: M, costs: Array, kinds: list[Any] | None = None) -> M:
    """In the order of least cost, given the cost of each component (row) in each place."""
    own = probes.kinds(mixture)
    allowed = np.array([[kind == wanted for wanted in kinds or own] for kind in own])
    costs = jnp.nan_to_num(costs - costs.min(), posinf=0)
    costs = jnp.where(allowed, costs, len(costs) * costs.max() + 1)
    return rearranged(mixture, assignment(costs), kinds)


def assignment(costs: Array) -> Array:
    """For each column a row of its own, so that the total cost is least."""
    size = len(costs)
    if size <= _MAX_ENUMERATED:
        orders = np.array(list(itertools.permutations(range(size))))
        return jnp.asarray(orders)[jnp.argmin(costs[orders, np.arange(size)].sum(1))]
    rows, columns = optax.assignment.hungarian_algorithm(jnp.nan_to_num(costs))
    return rows[jnp.argsort(columns)]


@program()
def _canonicalize(mixture: M) -> M:
    return rearranged(mixture, canonical_order(lax.stop_gradient(mixture)))


@program()
def _align(mixture: M, reference: Mixture, design: Rows | None) -> M:
    own, reference, design = trees.cast(
        lax.stop_gradient((mixture, reference, design)), mixture._dtype
    )
    costs = probes.divergences(own, reference, design)
    costs += _WEIGHT_COST * jnp.abs(own.weights[:, None] - reference.weights)
    have, wanted = probes.kinds(mixture), probes.kinds(reference)
    same_families = all(have.count(kind) == wanted.count(kind) for kind in have)
    return matched(mixture, costs, wanted if same_families else None)


def _groups(mixture: Mixture) -> list[np.ndarray]:
    """The places of each kind of component."""
    kinds = probes.kinds(mixture)
    return [np.flatnonzero([other == kind for other in kinds]) for kind in dict.fromkeys(kinds)]


def _stack(mixture: Mixture, members: np.ndarray) -> Any:
    return jax.tree.map(lambda *a: jnp.stack(a), *(mixture.components[i] for i in members))
