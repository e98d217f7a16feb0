"""`Distribution`: what every model offers to users, and what a family may offer to solvers."""

import enum
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import arrays, domains, gaps, guards
from jaxmle._core.domains import Domain, Shape
from jaxmle._core.guess import guess
from jaxmle._core.intervals import censored_log_probs, run_backwards, share_a_point
from jaxmle._core.node import Node
from jaxmle._core.rows import Rows

Statistics = Any
"""A pytree of weighted sums over rows. Statistics with one anchor merge by addition."""


class Estimator(enum.Enum):
    """What a family offers beyond `log_prob`, and so the methods that it defines."""

    NONE = enum.auto()
    """Nothing: Newton's method works on the rows."""
    CLOSED = enum.auto()
    """`_statistics`, `_log_ratio`, `_estimate`, `_standardized_change`: one pass is enough."""
    ITERATED = enum.auto()
    """As `CLOSED` without `_log_ratio`; each `_estimate` is no worse than its anchor."""


class Distribution(Node):
    """A model: an immutable pytree whose parameters are estimated where they are left out.

    A family of your own needs only its parameters' domains and a `log_prob`:

        class Rayleigh(jm.Distribution):
            scale: jax.Array | None = jm.parameter(jm.domains.positive)

            def log_prob(self, x):
                z = x / self.scale
                return jnp.log(z / self.scale) - z**2 / 2

    `log_prob`, `log_cdf` and `log_sf` receive a floating-point array whose values all lie in
    `support`; other values get their limits, and NaN gets NaN, before your code is asked.
    `sample` receives `shape` as a tuple. All four are compiled, and refuse an incomplete model.
    """

    event_ndim: ClassVar[int] = 0
    """The number of axes of one observation."""
    support: ClassVar[Domain] = domains.real
    """Where observations live. Data outside it are invalid."""

    _estimator: ClassVar[Estimator] = Estimator.NONE
    _spike: ClassVar[tuple[str, ...] | None] = None
    """The parameters that, all free, can pile the density on one point; the last sets how tightly.

    `None` stands for all of them in a continuous family of two or more, and otherwise for none.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        guards.install(cls)

    def log_prob(self, x: Array) -> Array:
        """The log-density, or log-mass, of each observation."""
        raise NotImplementedError(self._lacks("log_prob(self, x)", "Every model"))

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        """Independent draws, of shape `(*shape, *batch_shape, *event_shape)`."""
        raise NotImplementedError(self._lacks("sample(self, key, shape)", "Sampling"))

    def log_cdf(self, x: Array) -> Array:
        """log P(X ≤ x)."""
        raise NotImplementedError(self._lacks("log_cdf(self, x)", "Censoring or truncation"))

    def log_sf(self, x: Array) -> Array:
        """log P(X > x)."""
        raise NotImplementedError(self._lacks("log_sf(self, x)", "Censoring or truncation"))

    # What a family may define. `rows` is a block or a sample: clean, weighted and in the support.

    def _start(self, rows: Rows) -> Self:
        """This template, filled in from a sample of at most a few thousand rows.

        Every row must get a finite likelihood, so start inside the domain, even on constant data.
        """
        return guess(self, rows)

    def _other_starts(self, rows: Rows) -> list[tuple[Self, float]]:
        """Starts near other maxima, each with the most per row that a climb from it may gain."""
        return []

    def _statistics(self, rows: Rows) -> Statistics:
        """Weighted sums over a block, measured from this model, the *anchor*, so none cancels."""
        raise NotImplementedError

    def _log_ratio(self, anchor: Self, statistics: Statistics) -> Array:
        """The log-likelihood of this model less that of `anchor`; smooth up to the edges."""
        raise NotImplementedError

    def _own_log_likelihood(self, statistics: Statistics) -> Array | None:
        """That of this anchor, if the statistics tell it and any invalid row would spoil it."""
        return None

    def _estimate(self, statistics: Statistics, template: Self) -> Self:
        """`template`, filled in from this anchor's statistics."""
        raise NotImplementedError

    def _standardized_change(self, other: Self) -> Array:
        """The way to a nearby model, as a vector whose squared length is about twice the KL."""
        raise NotImplementedError

    def _pseudo_statistics(self, prior: Mapping[str, Any]) -> Statistics | None:
        """What conjugate priors, by parameter name, add to the statistics; else `None`."""
        return None

    def _accepts(self, rows: Rows) -> Array:
        """Whether each row can occur. This is a template, and these rows may be invalid."""
        inside = self.support.contains(rows.x)
        if rows.marginalize:
            inside |= jnp.isnan(rows.x)
        inside = inside.reshape(len(rows), -1).all(-1)
        if rows.bounds is None:
            return inside
        (lower, upper), (low, high) = rows.bounds, self._bounds
        return jnp.where(lower == upper, inside, (lower < upper) & (upper > low) & (lower < high))

    def _describe_support(self) -> str:
        """What `_accepts` asks of a value, for error messages."""
        return self.support.description

    def _event_shape(self) -> tuple[int | None, ...]:
        """The shape of one observation, with `None` for sizes that only the data can tell."""
        vectors = (s.value for s in self._slots() if s.ndim and s.value is not None)
        return (next((value.shape[-1] for value in vectors), None),) * self.event_ndim

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        """Where the density peaks, (D,), and how widely: deviations, (D,), or a Cholesky factor."""
        exact = rows.weight > 0 if rows.bounds is None else rows.bounds[0] == rows.bounds[1]
        log_probs = jnp.where(exact, self._log_probs(rows.replace(bounds=None)), -jnp.inf)
        peak = jnp.ravel(rows.x[jnp.argmax(log_probs)])
        deviation = jnp.exp(-jnp.max(log_probs) / peak.size) / math.sqrt(2 * math.pi)
        return peak, jnp.full_like(peak, deviation)

    # What models made of models redefine.

    _is_opaque: ClassVar[bool] = False
    """Whether data and parameters are a user's pytrees, of which nothing is known."""

    @property
    def _keywords(self) -> frozenset[str]:
        """Which of `covariates`, `offset` and `labels` the model reads."""
        return frozenset()

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return self.support.bounds

    def _read(self, x: Any) -> Any:
        return arrays.as_rows(x, self._event_shape(), type(self).__name__)

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        """Fit the model's shapes to the data's, or raise."""
        return self, rows

    def _log_probs(self, rows: Rows) -> Array:
        """The log-likelihood of each row."""
        if rows.marginalize:
            raise ValueError(
                f"{type(self).__name__} cannot integrate out single cells. Drop the incomplete "
                "rows, or use MultivariateNormal or Independent."
            )
        if rows.bounds is not None:
            return censored_log_probs(self, rows.x, *rows.bounds)
        return jax.vmap(self.log_prob)(rows.x)

    def _log_probs_for_gradient(self, rows: Rows) -> Array:
        """`_log_probs`, in a form that need only allow one reverse-mode derivative."""
        return self._log_probs(rows)

    def _estimator_for(self, rows: Rows) -> Estimator:
        return self._estimator if rows.complete else Estimator.NONE

    def _has_kinks(self) -> bool:
        """Whether this template's likelihood has corners in a parameter that is left out."""
        parts = jax.tree.leaves(
            self, lambda part: isinstance(part, Distribution) and part is not self
        )
        return any(isinstance(part, Distribution) and part._has_kinks() for part in parts)

    def _prepared(self) -> Self:
        """The same model, with work done that would otherwise be repeated for every block."""
        return self

    def _off_centre(self, rows: Rows) -> Self:
        """A nearby model that fits no row exactly, so that every parameter has some gradient."""
        return self

    def _row_width(self, rows: Rows) -> int:
        """About how many numbers the likelihood of one row holds; it sets the block size."""
        return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(rows))

    def _spike_names(self) -> tuple[str, ...]:
        names = tuple(slot.name for slot in self._slots() if slot.is_parameter)
        spiky = len(names) > 1 and not self.support.discrete
        return (names if spiky else ()) if self._spike is None else self._spike

    def _can_tighten(self) -> bool:
        """Whether this template leaves free how narrow the density is."""
        return any(s.is_free for s in self._slots() if s.name in self._spike_names()[-1:])

    def _free_spike(self) -> tuple[str, ...]:
        """`_spike` if this template's likelihood is unbounded on tied rows, and else nothing."""
        names = self._spike_names()
        held = any(s.value is not None for s in self._slots() if s.name in names)
        return () if held else names

    def _is_unidentified(self, rows: Rows) -> Array | bool:
        """Whether these rows leave this template without a unique maximum."""
        if rows.bounds is None or not self._free_spike():
            return gaps.leave_unseen(self, rows)
        return share_a_point(rows) | run_backwards(rows, self.support)

    def _has_drifted(self, rows: Rows) -> Array | bool:
        """Whether this last iterate is far along a curved ridge that rises to infinity."""
        return False

    def _read_start(self, start: Any) -> Any:
        if start is not None and not isinstance(start, Distribution):
            raise TypeError(f"start must be a complete {type(self).__name__}, not {start!r}.")
        return start

    def _with_free_from(self, model: Self) -> Self:
        """A model that was fitted from this template, with the template's own held values."""
        held = {slot.path: slot.value for slot in self._slots() if slot.value is not None}
        return model._with_values(
            [
                jnp.broadcast_to(held[s.path], jnp.shape(s.value)) if s.path in held else s.value
                for s in model._slots()
            ]
        )

    def _adopt(self, start: Any) -> Self:
        """This template, filled in from a user's complete model of the same kind."""
        if type(start) is not type(self):
            raise TypeError(f"start must be a {type(self).__name__}, not {type(start).__name__}.")
        if self._structure_with_gaps() != start._structure_with_gaps():
            raise ValueError(f"start must be a complete model like {self!r}, not {start!r}.")
        pairs = zip(self._slots(), start._slots(), strict=True)
        return self._with_values([new.value if own.is_free else own.value for own, new in pairs])

    def _explain(self, template: Self, rows: Rows) -> str | None:
        """Why this last iterate is no maximum on these concrete rows, and what to do."""
        if not template._is_unidentified(rows):
            return None
        if rows.bounds is None:
            return gaps.explain_unseen(template, rows)
        cause = "all touch one point" if share_a_point(rows) else "show no rise in the distribution"
        return (
            f"The censored rows {cause}, so they cannot fix both a location and a spread. Hold "
            "one of the parameters, or add a prior=."
        )

    @property
    def _batch_shape(self) -> Shape:
        values = ((jnp.shape(s.value), s.ndim) for s in self._slots() if s.value is not None)
        return jnp.broadcast_shapes(*(shape[: len(shape) - ndim] for shape, ndim in values))

    @property
    def _dtype(self) -> Any:
        return jnp.result_type(*jax.tree.leaves(self), float)

    def _lacks(self, method: str, need: str) -> str:
        return f"{need} needs {method}, which {type(self).__name__} does not define."
