"""Mixtures that are one distribution under two descriptions: split and empty components."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._analysis import labelling, probes, pruning
from jaxmle._core import intake, validation
from jaxmle._core.distribution import Distribution
from jaxmle._core.node import Slot, is_known, tally
from jaxmle._core.rows import Rows
from jaxmle._core.table import Table, Tabular
from jaxmle._fitting.problem import pose
from jaxmle._models.mixture import Mixture
from jaxmle._models.order import M
from jaxmle._numerics import trees
from jaxmle._numerics.programs import program

_EMPTY_WEIGHT = 1e-4 * (1 + 1e-5)
"""1e-4, however it was rounded."""
_TWIN_VARIATION = 0.02
"""That of two normals whose means are a twentieth of a standard deviation apart."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Tabular):
    """What keeps a mixture's parameters from being unique. It prints as sentences."""

    split: Array
    """(K, K): the pairs of components that are parts of one. False on the diagonal."""
    empty: Array
    """(K,): the components that hold next to nothing."""
    effective_components: Array
    """How many are left by `simplify`; 0 if the data are invalid."""
    ordered: Array
    """Whether the components are in canonical order."""

    def findings(self) -> list[str]:
        """The split and the empty components, a sentence for each finding, then the remedy."""
        split, empty = np.asarray(self.split), np.flatnonzero(self.empty)
        together = split | np.eye(len(split), dtype=bool)
        groups = dict.fromkeys(tuple(np.flatnonzero(row).tolist()) for row in together)
        found = [
            f"Components {_listed(group)} cannot be told apart: they are one component, split."
            for group in groups
            if len(group) > 1
        ]
        found += [f"Component {index} is empty: it holds next to no weight." for index in empty]
        if found:
            count = int(self.effective_components)
            found.append(
                f"In effect there {'is 1 component' if count == 1 else f'are {count} components'}, "
                f"not {len(split)}. Use jaxmle.simplify, or fit that many."
            )
        return found

    def _table(self) -> Table:
        count = tally(self.effective_components)
        if not all(map(is_known, jax.tree.leaves(self))):
            return Table(notes=[f"Diagnosis(effective_components={count})"])
        if self.empty.ndim > 1:
            faults = {
                "a split component": np.any(np.asarray(self.split), (-2, -1)),
                "an empty component": np.any(np.asarray(self.empty), -1),
                "switched labels": ~np.asarray(self.ordered),
            }
            return Table(
                f"Diagnosis of {self.ordered.size:,} mixtures",
                ("with", "mixtures"),
                [(fault, f"{found.sum():,}") for fault, found in faults.items()],
                [f"Effective components: {count}."],
            )
        sentences = self.findings() or ["No component is split or empty."]
        if not self.ordered:
            sentences.append(
                "The labels are switched: the components are not in canonical order. Use "
                "jaxmle.canonicalize, or jaxmle.align to match another mixture."
            )
        return Table(notes=sentences)


def diagnose(mixture: Mixture, x: Any = None, **data: Any) -> Diagnosis:
    """Find split components, empty ones and switched labels.

    Without `x`, two components are split if their densities all but coincide, and a weight of 1e-4
    or less is empty. With it the data decide: a component is needless if the others, refitted,
    lose an insignificant amount of likelihood without it.

    Args:
        data: the data keywords of `fit`. Regressions can be given `covariates=` without `x`.
    """
    labelling.require_mixture(mixture, "diagnose")
    return _examine(mixture, x, data)[0]


def simplify(mixture: M, x: Any = None, **data: Any) -> M:
    """The mixture with split components merged and empty ones dropped, in canonical order.

    The arguments are those of `diagnose`. If only the data show that a component is needless, the
    others are refitted to them. The size of the result depends on values, so it cannot be traced.
    """
    labelling.require_mixture(mixture, "simplify")
    diagnosis, host, refitted = _examine(mixture, x, data)
    if isinstance(host, jax.core.Tracer):
        raise TypeError(
            "simplify changes the number of components, which jit and vmap need to know. Call it "
            "outside them; diagnose works inside."
        )
    weightless = np.asarray(diagnosis.empty & (mixture.weights <= _EMPTY_WEIGHT))
    kept = np.flatnonzero((host == np.arange(len(host))) & ~weightless)
    if refitted is not None and len(kept) > diagnosis.effective_components:
        return labelling.canonicalize(_only(refitted, np.flatnonzero(refitted.weights)))
    design = labelling.read_design(mixture, data.get("covariates"))
    return labelling.canonicalize(_only(_merged(mixture, host, design), kept))


def equivalent(a: Any, b: Any, *, tol: float = 1e-3, covariates: Any = None) -> Any:
    """Whether two mixtures, or a mixture and a single family, are one distribution.

    Args:
        tol: the total variation allowed: the most by which the probability of an event may differ.
        covariates: where to compare regressions. Without them, their parameters must agree.
    """
    a, b = _as_mixture(a), _as_mixture(b)
    if not labelling.describe_same_data(a, b) or a.support.discrete != b.support.discrete:
        return False
    same = _total_variation(a, b, labelling.read_design(a, covariates)) <= tol
    return same if isinstance(same, jax.core.Tracer) else bool(same)


def _as_mixture(model: Any) -> Mixture:
    if isinstance(model, Distribution) and not isinstance(model, Mixture):
        model = Mixture([model], weights=jnp.ones(1, model._dtype))
    labelling.require_mixture(model, "equivalent")
    return model


@program()
def _total_variation(a: Mixture, b: Mixture, design: Rows | None) -> Array:
    dtype = jnp.result_type(a._dtype, b._dtype)
    return probes.total_variation(*trees.cast(lax.stop_gradient((a, b, design)), dtype))


def _examine(mixture: Mixture, x: Any, data: dict[str, Any]) -> tuple[Diagnosis, Array, Any]:
    """The diagnosis, each component's twin that stands for it, and what the data make of it."""
    if x is None:
        if unused := [k for k, value in data.items() if k != "covariates" and value is not None]:
            raise ValueError(f"{unused[0]}= describes the data. Pass x too.")
        return by_densities(mixture, labelling.read_design(mixture, data.get("covariates")))
    mixture, rows = intake.read(mixture, x, **data)
    found = by_data(mixture, intake.pad(rows))
    count = found[0].effective_components
    if not isinstance(count, jax.core.Tracer) and count == 0:
        rows = validation.settle(mixture, rows)
        if not validation.take_census(mixture, rows).valid:
            raise ValueError(validation.explain_invalid(mixture, rows))
        raise ValueError("The mixture gives some row no probability. Pass the data that it models.")
    return found


@program()
def by_densities(mixture: Mixture, design: Rows | None) -> tuple[Diagnosis, Array, None]:
    mixture, design = trees.cast(lax.stop_gradient((mixture, design)), mixture._dtype)
    host = _twins(mixture, design)
    empty = mixture.weights <= _EMPTY_WEIGHT
    count = jnp.sum((host == jnp.arange(len(host))) & ~empty, dtype=jnp.int32)
    return _diagnosis(mixture, host[:, None] == host, empty, count), host, None


@program()
def by_data(mixture: Mixture, rows: Rows) -> tuple[Diagnosis, Array, Mixture]:
    mixture, rows = lax.stop_gradient((trees.cast(mixture, rows.dtype), rows))
    template = mixture._with_values([None if s.is_parameter else s.value for s in mixture._slots()])
    problem = pose(template, rows)
    twin = _twins(mixture, problem.rows)
    merged = mixture._replace(weights=_gathered(mixture.weights, twin))
    refitted, host, empty = pruning.prune(problem, mixture, merged)
    valid = problem.census.valid & jnp.isfinite(problem.loss(mixture))
    split = ((host[:, None] == host) & ~empty[:, None] & ~empty) | (twin[:, None] == twin)
    count = jnp.sum((refitted.weights > 0) & valid, dtype=jnp.int32)
    return _diagnosis(mixture, split & valid, empty & valid, count), twin, refitted


def _diagnosis(mixture: Mixture, together: Array, empty: Array, count: Array) -> Diagnosis:
    places = jnp.arange(mixture.num_components)
    # Among twins, no order is better than another.
    ordered = together[places, labelling.canonical_order(mixture)].all()
    return Diagnosis(together & (places[:, None] != places), empty, count, ordered)


def _twins(mixture: Mixture, design: Rows | None) -> Array:
    """For each component, the heaviest that it is all but equal to, directly or through others."""
    size = mixture.num_components
    near = (probes.variations(mixture, design) <= _TWIN_VARIATION) | jnp.eye(size, dtype=bool)
    for _ in range((size - 1).bit_length()):
        near = jnp.any(near[:, :, None] & near, 1)
    return jnp.argmax(jnp.where(near, mixture.weights, -1), 1)


def _gathered(weights: Array, host: Array) -> Array:
    return jnp.sum((host == jnp.arange(len(host))[:, None]) * weights, 1)


def _merged(mixture: M, host: Array, design: Rows | None) -> M:
    """With each group of twins' weight on its host, and their mean parameters if that is closer."""
    gathered = mixture._replace(weights=_gathered(mixture.weights, host))
    if np.array_equal(host, np.arange(len(host))):
        return gathered
    kinds, weights = probes.kinds(mixture), np.asarray(mixture.weights)

    def average(index: int) -> Distribution:
        own = probes.component(mixture, index)
        alike = np.array([kind == kinds[index] for kind in kinds])
        members = np.flatnonzero((host == index) & alike & (weights > 0))
        shares = weights[members] / weights[members].sum()
        slots = (probes.component(mixture, member)._slots() for member in members.tolist())
        return own._with_values(
            [_mean(slot, twins, shares) for slot, *twins in zip(own._slots(), *slots, strict=True)]
        )

    components: Any = tuple(map(average, range(len(host))))
    if mixture._stacked:
        components = jax.tree.map(lambda *values: jnp.stack(values), *components)
    # A mean of parameters is not always between them: think of the angles −π and π.
    options = gathered._replace(components=components), gathered
    return min(options, key=lambda option: float(_total_variation(option, mixture, design)))


def _mean(own: Slot, twins: list[Slot], shares: np.ndarray) -> Any:
    if not own.is_parameter:
        return own.value
    changes = (jnp.where(twin.value == own.value, 0, twin.value - own.value) for twin in twins)
    shift = sum(float(share) * change for share, change in zip(shares, changes, strict=True))
    return jnp.where(jnp.isfinite(shift), own.value + shift, own.value)


def _only(mixture: M, kept: np.ndarray) -> M:
    components = (
        trees.take(mixture.components, kept)
        if mixture._stacked
        else tuple(mixture.components[index] for index in kept)
    )
    weights = mixture.weights[kept] / mixture.weights[kept].sum()
    return mixture._replace(components=components, weights=weights, num_components=len(kept))


def _listed(indices: tuple[int, ...]) -> str:
    return f"{', '.join(map(str, indices[:-1]))} and {indices[-1]}"
