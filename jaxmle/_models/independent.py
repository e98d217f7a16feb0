"""Columns that are independent of each other."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import domains
from jaxmle._core.distribution import Distribution, Estimator
from jaxmle._core.domains import Domain, Shape
from jaxmle._core.rows import Rows
from jaxmle._models.composite import Composite, as_components, with_leading_axis


class Independent(Composite):
    """One univariate model for each column: a family for all of them, or a list with one each.

    A single family is stacked, so its parameters gain a leading axis with an entry per column.
    `Mixture(Independent(Bernoulli()), 3)` is a latent class model.
    """

    event_ndim = 1

    def __post_init__(self) -> None:
        vars(self).update(components=as_components(self.components, "Independent"))
        for kind in self._kinds:
            if kind.event_ndim or "covariates" in kind._keywords or kind._is_opaque:
                raise ValueError(f"Independent needs models of one column, which {kind!r} is not.")
        if self._stacked:
            vars(self).update(components=with_leading_axis(self.components, 1))

    @property
    def support(self) -> Domain:  # type: ignore[override]
        return domains.count if super().support.discrete else domains.real

    def log_prob(self, x: Array) -> Array:
        self._require_single()
        columns = jnp.moveaxis(x, -1, 0)
        return self._stack(lambda model, x: model.log_prob(x), len(columns), columns).sum(0)

    def sample(self, key: Array, shape: Shape = ()) -> Array:
        self._require_single()
        size = self._event_shape()[0] or 1
        keys = jax.random.split(key, size)
        return jnp.moveaxis(self._stack(lambda m, key: m.sample(key, shape), size, keys), 0, -1)

    def _column(self, rows: Rows, x: Array) -> Rows:
        """The rows in which the column `x` is observed."""
        column = Rows(x, rows.weight)
        return column.restrict(~jnp.isnan(x)) if rows.marginalize else column

    def _columns(self, function: Callable[[Distribution, Rows], Any], rows: Rows) -> Any:
        size = rows.x.shape[1]
        return self._each(lambda model, x: function(model, self._column(rows, x)), size, rows.x.T)

    def _log_probs(self, rows: Rows) -> Array:
        if rows.marginalize:
            rows = rows.replace(weight=jnp.ones(len(rows), rows.dtype))
        log_probs = jnp.asarray(self._columns(lambda model, rows: model._log_probs(rows), rows))
        if rows.marginalize:
            log_probs = jnp.where(jnp.isnan(rows.x.T), 0, log_probs)
        return log_probs.sum(0)

    def _start(self, rows: Rows) -> Self:
        return self._replace(components=self._columns(lambda model, rows: model._start(rows), rows))

    def _log_ratio(self, anchor: Self, statistics: Any) -> Array:
        def of_column(model: Distribution, old: Distribution, sums: Any) -> Array:
            return model._log_ratio(old, sums)

        size = self._event_shape()[0] or 1
        return self._stack(of_column, size, anchor.components, statistics).sum()

    def _accepts(self, rows: Rows) -> Array:
        def accepts(model: Distribution, x: Array) -> Array:
            return model._accepts(Rows(x)) | (jnp.isnan(x) & rows.marginalize)

        return self._stack(accepts, rows.x.shape[1], rows.x.T).all(0)

    def _describe_support(self) -> str:
        needs = [kind._describe_support() for kind in self._kinds]
        if self._stacked:
            return f"in each column {needs[0]}"
        return "; ".join(f"in column {index} {need}" for index, need in enumerate(needs))

    def _event_shape(self) -> tuple[int | None, ...]:
        if not self._stacked:
            return (len(self.components),)
        sizes = [jnp.shape(s.value)[-s.ndim] for s in self._slots() if s.value is not None]
        return (max(sizes) if any(size > 1 for size in sizes) else None,)

    def _width(self, rows: Rows) -> tuple[Array, Array]:
        def width(model: Distribution, column: Rows) -> Array:
            if model.support.discrete:
                return jnp.array([0, 1], rows.dtype)
            return jnp.concatenate(model._width(column))

        centres, deviations = jnp.asarray(self._columns(width, rows)).T
        return centres, deviations

    def _estimator_for(self, rows: Rows) -> Estimator:
        return Estimator.ITERATED

    def _row_width(self, rows: Rows) -> int:
        return 4 * rows.x.shape[1]

    def _free_spike(self) -> tuple[str, ...]:
        return next(filter(None, (kind._free_spike() for kind in self._kinds)), ())

    def _adopt(self, start: Any) -> Self:
        return self._adopt_components(start, start._event_shape()[0] or 1)
