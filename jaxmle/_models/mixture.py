"""Finite mixtures."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle._core import domains, guards, intake, validation
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Shape
from jaxmle._core.node import Slot, checked_array, parameter, static
from jaxmle._core.rows import Rows
from jaxmle._families.categorical import Categorical
from jaxmle._models.composite import Composite, as_components, with_leading_axis
from jaxmle._numerics import limits, meshes, trees
from jaxmle._numerics.reductions import combine, largest

_START_ELEMENTS = 2**18
"""How many numbers the components that are started together may hold."""


class Mixture(Composite):
    """f(x) = Σ ω_k g_k(x): draw a component k with probability `weights[k]`, then x from it.

    Args:
        components: one family, stacked `num_components` times, or a list of different ones. In a
            stack, a held value applies to every component unless it has a leading axis.
        num_components: needed unless the list, the weights or a held value tells it.
        weights: held where given.
        shared: names of parameters that stacked components have in common.
    """

    weights: Array = parameter(domains.simplex)
    num_components: int = static(default=None)
    shared: tuple[str, ...] = static(default=())

    def __init__(
        self,
        components: Distribution | Sequence[Distribution],
        num_components: int | None = None,
        *,
        weights: Any = None,
        shared: str | Sequence[str] = (),
    ):
        components = as_components(components, "Mixture")
        if weights is not None:
            weights = checked_array(weights, domains.simplex, 1, "Mixture's weights")
        size = _count(components, num_components, weights)
        if isinstance(components, Distribution):
            components = with_leading_axis(components, size)
        shared = (shared,) if isinstance(shared, str) else tuple(shared)
        vars(self).update(
            components=components, weights=weights, num_components=size, shared=shared
        )
        self._check_components()

    @property
    def event_ndim(self) -> int:  # type: ignore[override]
        return self._kinds[0].event_ndim

    def log_prob(self, x: Array, **data: Any) -> Array:
        """The log-density of the mixture. Components that are regressions need `covariates=`."""
        return self._mix(lambda component: component.log_prob(x, **data))

    def log_cdf(self, x: Array, **data: Any) -> Array:
        return self._mix(lambda component: component.log_cdf(x, **data))

    def log_sf(self, x: Array, **data: Any) -> Array:
        return self._mix(lambda component: component.log_sf(x, **data))

    def sample(self, key: Array, shape: Shape = (), **data: Any) -> Array:
        return self.sample_with_labels(key, shape, **data)[0]

    @guards.sampler
    def sample_with_labels(self, key: Array, shape: Shape = (), **data: Any) -> tuple[Array, Array]:
        """Draws, and the component that each came from."""
        self._require_single()
        keys = jax.random.split(key, self.num_components + 1)
        choice = Categorical(self.weights)
        if self._stacked and not data:
            labels = choice.sample(keys[0], shape)
            return _draw_stacked(self.components, labels, keys[1]), labels
        draws = self._stack(lambda c, key: c.sample(key, shape, **data), len(keys) - 1, keys[1:])
        labels = choice.sample(keys[0], draws.shape[1 : draws.ndim - self.event_ndim])
        index = labels.reshape(1, *labels.shape, *[1] * self.event_ndim)
        return jnp.take_along_axis(draws, index, 0)[0], labels

    def responsibilities(self, x: Any, **data: Any) -> Array:
        """Each component's posterior probability for each row, (N, K). Keywords as in `fit`."""
        guards.require_complete(self)
        return _responsibilities(*intake.read(self, x, **data))

    def predict(self, x: Any, **data: Any) -> Array:
        """The likeliest component of each row."""
        responsibilities = self.responsibilities(x, **data)
        undefined = jnp.isnan(responsibilities[:, 0])
        if not isinstance(undefined, jax.core.Tracer) and undefined.any():
            raise ValueError(
                f"No component can produce row {int(undefined.argmax())}. If it holds NaN, pass "
                'missing="marginalize"; otherwise correct or drop it.'
            )
        return jnp.where(undefined, -1, jnp.argmax(responsibilities, -1))

    def _mix(self, function: Any) -> Array:
        self._require_single()
        return posterior(self.weights, self._stack(function, self.num_components))[0]

    def _component_log_probs(self, rows: Rows) -> Array:
        """(K, N), with −inf where a row's label rules a component out."""
        log_probs = self._stack(lambda c: c._log_probs(rows), self.num_components)
        return mask_by_labels(log_probs, rows.labels)

    def _posterior(self, rows: Rows) -> tuple[Array, Array]:
        return posterior(self.weights, self._component_log_probs(rows))

    def _log_probs(self, rows: Rows) -> Array:
        return self._posterior(rows)[0]

    def _start_from(self, rows: Rows, responsibilities: Array) -> Self:
        """This template, filled in from a soft partition of a sample, (K, N)."""

        def start(component: Distribution, weight: Array) -> Distribution:
            return component._start(self._share(component, rows, weight))

        weights = responsibilities * rows.weight
        counts = weights.sum(-1)
        at_once = max(
            _START_ELEMENTS * self.num_components // (len(rows) * self._row_width(rows)), 1
        )
        model = self._replace(components=self._each(start, len(weights), weights, at_once=at_once))
        model = model._fill(weights=counts / counts.sum())
        return model._tied(self, counts, model)

    def _share(self, component: Distribution, rows: Rows, weight: Array) -> Rows:
        """A component's part of a block, without the rows that only others can produce."""
        rows = rows.replace(weight=weight, labels=None)
        return rows if self._accepts_alike(rows) else rows.restrict(component._accepts(rows))

    def _accepts_alike(self, rows: Rows) -> bool:
        """Whether every component is sure to accept the same rows."""
        constants = any(
            not slot.is_parameter and slot.value is not None
            for slot in self._slots()
            if slot.name != "whitening"
        )
        return self._stacked and not constants and rows.bounds is None

    def _tied(self, template: Self, counts: Array, previous: Self) -> Self:
        """With separate estimates of the free, shared parameters pooled by `counts`."""
        slots = zip(self._slots(), template._slots(), previous._slots(), strict=True)
        return self._with_values(
            [
                new.domain.tie(new.value, counts, old.value)
                if given.is_free and self._ties(new)
                else new.value
                for new, given, old in slots
            ]
        )

    def _ties(self, slot: Slot) -> bool:
        return slot.name in self.shared

    def _slots(self) -> list[Slot]:
        return [
            slot._replace(domain=domains.Shared(slot.domain, -slot.ndim))
            if slot.name in self.shared
            else slot
            for slot in super()._slots()
        ]

    def _accepts(self, rows: Rows) -> Array:
        unlabelled = rows.replace(labels=None)
        accepts = self._stack(lambda c: c._accepts(unlabelled), self.num_components)
        return (mask_by_labels(jnp.where(accepts, 0, -jnp.inf), rows.labels) == 0).any(0)

    def _describe_support(self) -> str:
        return " or ".join(dict.fromkeys(kind._describe_support() for kind in self._kinds))

    def _event_shape(self) -> tuple[int | None, ...]:
        shapes = [kind._event_shape() for kind in self._kinds]
        return next((shape for shape in shapes if None not in shape), shapes[0])

    def _estimator_for(self, rows: Rows) -> Estimator:
        return Estimator.ITERATED

    def _row_width(self, rows: Rows) -> int:
        return self.num_components * max(kind._row_width(rows) for kind in self._kinds)

    def _free_spike(self) -> tuple[str, ...]:
        spikes = (kind._free_spike() for kind in self._kinds)
        return next((spike for spike in spikes if spike and spike[-1] not in self.shared), ())

    def _is_unidentified(self, rows: Rows) -> Array | bool:
        unidentified = super()._is_unidentified(rows)
        for kind in self._kinds if rows.covariates is not None else ():
            unidentified |= kind._is_unidentified(rows)
        return unidentified

    def _explain(self, template: Self, rows: Rows) -> str | None:
        for kind in template._kinds if rows.covariates is not None else ():
            if kind._is_unidentified(rows):
                return kind._explain(kind, rows)
        return super()._explain(template, rows)

    @property
    def _compares_columns(self) -> bool:
        """Whether the model depends on the columns' relative units."""
        return getattr(self.components, "covariance_type", None) == "spherical"

    @property
    def _keywords(self) -> frozenset[str]:
        return frozenset({"labels"}).union(*(kind._keywords for kind in self._kinds))

    def _adopt(self, start: Any) -> Self:
        if getattr(start, "num_components", self.num_components) != self.num_components:
            raise ValueError(
                f"start has {start.num_components} components, but the model has "
                f"{self.num_components}."
            )
        model = self._adopt_components(start, self.num_components)._fill(weights=start.weights)
        return model._tied(self, model.weights, model)

    def _check_components(self) -> None:
        if any(isinstance(kind, Mixture) or kind._is_opaque for kind in self._kinds):
            raise ValueError(
                "A component cannot be a Mixture or a Likelihood. List all components in one "
                "Mixture, and write your own as a subclass of Distribution."
            )
        if len({(kind.event_ndim, "covariates" in kind._keywords) for kind in self._kinds}) > 1:
            raise ValueError(
                "A mixture's components must describe the same data: all one column or all "
                "several, and all regressions or none."
            )
        if self.shared and not self._stacked:
            raise ValueError("shared= needs one stacked family, such as Mixture(Normal(), 3).")
        names = [slot.name for slot in self._kinds[0]._slots() if slot.is_parameter]
        if unknown := [name for name in self.shared if name not in names]:
            raise ValueError(
                f"Cannot share {unknown[0]!r}: the components' parameters are {names}."
            )


def posterior(weights: Array, log_probs: Array) -> tuple[Array, Array]:
    """log Σ_k weights[k] · exp(log_probs[k]), and each term's share of the sum.

    The weights stay outside the exponential, so that their gradient is right at zero too.
    """
    weights = weights.reshape(-1, *[1] * (log_probs.ndim - 1))
    precision = jnp.finfo(log_probs.dtype)
    top = lax.stop_gradient(log_probs + jnp.log(weights))
    top = largest(top).clip(precision.min)
    terms = weights * jnp.exp(jnp.minimum(log_probs - top, math.log(precision.max) - 1))
    total = combine(jnp.add, terms)
    impossible = total == 0
    total = jnp.where(impossible, 1, total)
    return jnp.where(impossible, -jnp.inf, top + jnp.log(total)), terms * (1 / total)


def mask_by_labels(log_probs: Array, labels: Array | None) -> Array:
    if labels is None:
        return log_probs
    allowed = (labels == -1) | (labels == jnp.arange(len(log_probs))[:, None])
    return jnp.where(allowed, log_probs, -jnp.inf)


@jax.jit
@meshes.row_by_row
def _responsibilities(model: Mixture, rows: Rows) -> Array:
    def of_block(block: Rows) -> Array:
        log_probs, shares = prepared._posterior(block)
        return jnp.where(jnp.isfinite(log_probs), shares, jnp.nan).T

    with jax.default_matmul_precision("highest"):
        prepared = trees.cast(model, rows.dtype)._prepared()
        settled = validation.settle(model, rows)
        shares = settled.map(of_block, model._row_width(settled))
    if rows.marginalize and not settled.marginalize:
        return jnp.where(jnp.isnan(settled.x)[:, None], prepared.weights, shares)
    return shares


def _draw_stacked(components: Distribution, labels: Array, key: Array) -> Array:
    """One draw for each label, made from that component alone."""
    chosen = labels.ravel(), jax.random.split(key, labels.size)
    draws = lax.map(lambda a: trees.take(components, a[0]).sample(a[1]), chosen, batch_size=1024)
    return draws.reshape(*labels.shape, *draws.shape[1:])


def _count(components: Any, num_components: int | None, weights: Array | None) -> int:
    """The number of components, on which all that tell it must agree."""
    sizes = {}
    if num_components is not None:
        sizes["num_components"] = operator.index(num_components)
    if weights is not None:
        sizes["weights"] = weights.shape[-1]
    if isinstance(components, tuple):
        sizes["the list"] = len(components)
    else:
        for slot in components._slots():
            if slot.value is not None and jnp.ndim(slot.value) > slot.ndim:
                sizes[slot.label] = jnp.shape(slot.value)[-slot.ndim - 1]
    if not sizes:
        raise ValueError("Give the number of components, as in Mixture(Normal(), 3).")
    if len(set(sizes.values())) > 1:
        told = ", ".join(f"{name} gives {size}" for name, size in sizes.items())
        raise ValueError(f"The number of components is unclear: {told}.")
    if (size := next(iter(sizes.values()))) < 1:
        raise ValueError(f"A mixture needs at least one component, not {size}.")
    remedy = "Use fewer, or let jaxmle.select choose their number."
    limits.require(size, limits.COMPONENTS, "A mixture of {} components", remedy)
    return size
