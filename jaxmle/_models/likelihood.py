"""A likelihood that is a user's function of any pytrees."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import arrays, domains, intake
from jaxmle._core.distribution import Distribution
from jaxmle._core.guards import require_complete
from jaxmle._core.node import Slot, checked_array, show
from jaxmle._core.rows import Rows
from jaxmle._numerics import meshes, trees
from jaxmle._numerics.scaling import with_safe_division


class Likelihood(Distribution):
    """Any `log_prob(params, row)`, where the parameters and the data are any pytrees.

        def log_prob(params, row):
            x, y = row
            return jm.Poisson(jnp.exp(x @ params["slopes"])).log_prob(y)

        jm.fit(jm.Likelihood(log_prob), (x, y), start={"slopes": jnp.zeros(3)}).model.params

    Args:
        log_prob: a pure function that gives one number for one row. It is compiled once for each
            function object; pass held or traced values through `jax.tree_util.Partial`.
        params: left out to be estimated. Every leaf is an unconstrained real array.

    Every leaf of the data has the rows on axis 0. Integers and booleans stay such.
    """

    function: Any
    params: Any = None

    _is_opaque = True
    _spike = ()

    def __init__(self, log_prob: Callable[[Any, Any], Array], params: Any = None):
        if not callable(log_prob):
            raise TypeError(f"Likelihood takes a function log_prob(params, row), not {log_prob!r}.")
        if jax.tree_util.all_leaves([log_prob]):
            log_prob = jax.tree_util.Partial(log_prob)
        vars(self).update(function=log_prob, params=_as_parameters(params, "Likelihood's params"))

    def __repr__(self) -> str:
        function = getattr(self.function, "func", self.function)
        name = getattr(function, "__name__", type(function).__name__)
        if self.params is None:
            return f"Likelihood({name})"
        return f"Likelihood({name}, params={jax.tree.map(_Shown, self.params)!r})"

    def _log_prob(self, x: Any) -> Array:
        """The log-likelihood of each row."""
        require_complete(self)
        return _log_probs(*intake.read(self, x))

    # Not a plain function, which would be given the guards that expect `x` to be one array.
    log_prob = functools.partialmethod(_log_prob)

    def _log_probs(self, rows: Rows) -> Array:
        of_row = with_safe_division(lambda row: self.function(self.params, row))
        log_probs = jnp.asarray(jax.vmap(of_row)(rows.x))
        if log_probs.size != len(rows):
            raise ValueError(
                "log_prob(params, row) must return one number for one row, but returned shape "
                f"{log_probs.shape[1:]}. Sum over the row's entries."
            )
        return log_probs.reshape(len(rows)).astype(rows.dtype)

    def _slots(self) -> list[Slot]:
        held, params = (
            jax.tree.leaves(tree, is_leaf=lambda leaf: leaf is None)
            for tree in (self.function, self.params)
        )

        def slot(path: tuple[str | int, ...], value: Any, is_parameter: bool) -> Slot:
            return Slot(path, value, domains.real, len(getattr(value, "shape", ())), is_parameter)

        # A `None` within the parameters is structure, as it is in a filtered network.
        return [
            *(slot(("function", index), value, False) for index, value in enumerate(held)),
            *(slot(("params",), v, v is not None or self.params is None) for v in params),
        ]

    def _read(self, x: Any) -> Any:
        x = jax.tree.map(lambda leaf: arrays.as_array(leaf, "x"), x, is_leaf=_is_sequence)
        if not (leaves := jax.tree.leaves(x)) or any(leaf.ndim == 0 for leaf in leaves):
            raise ValueError(
                "Every leaf of x must have the rows on axis 0. Pass values that all rows share "
                "through jax.tree_util.Partial."
            )
        return x

    def _bind(self, rows: Rows) -> tuple[Self, Rows]:
        if rows.marginalize:
            raise ValueError(
                "A Likelihood cannot integrate out missing cells. Fill them in, and pass a mask "
                "as another leaf of x for log_prob to use."
            )
        return self, rows

    def _accepts(self, rows: Rows) -> Array:
        gaps = (jnp.isnan(leaf).reshape(len(rows), -1).any(1) for leaf in jax.tree.leaves(rows.x))
        return ~functools.reduce(jnp.logical_or, gaps)

    def _row_width(self, rows: Rows) -> int:
        # A network holds about one activation for each row and column of its matrices.
        activations = sum(sum(jnp.shape(leaf)) for leaf in jax.tree.leaves(self.params))
        return super()._row_width(rows) + activations

    def _start(self, rows: Rows) -> NoReturn:
        raise ValueError(
            "A Likelihood needs start=, the pytree of parameters to begin from, as in "
            'fit(Likelihood(log_prob), x, start={"loc": 0.0}).'
        )

    def _read_start(self, start: Any) -> Any:
        if start is None or isinstance(start, Likelihood):
            return start
        return self._replace(params=_as_parameters(start, "start"))

    def _adopt(self, start: Any) -> Self:
        return self._replace(params=start.params)

    @property
    def _dtype(self) -> Any:
        return jnp.result_type(*jax.tree.leaves(self.params), float)


class _Shown(str):
    """An array in the `repr` of a pytree."""

    def __new__(cls, value: Any) -> Self:
        return super().__new__(cls, show(value))

    def __repr__(self) -> str:
        return str(self)


@jax.jit
@meshes.row_by_row
def _log_probs(model: Likelihood, rows: Rows) -> Array:
    with jax.default_matmul_precision("highest"):
        return rows.map(trees.cast(model, rows.dtype)._log_probs, model._row_width(rows))


def _as_parameters(params: Any, owner: str) -> Any:
    if params is not None and not jax.tree.leaves(params):
        raise ValueError(f"{owner} holds no numbers, so there is nothing to estimate.")
    return jax.tree.map(lambda leaf: checked_array(leaf, domains.real, 0, owner), params)


def _is_sequence(node: Any) -> bool:
    """Whether this is an array that is written as a list or tuple of numbers."""
    return isinstance(node, list | tuple) and all(
        isinstance(item, numbers.Number)
        or (isinstance(node, list) and isinstance(item, list) and _is_sequence(item))
        for item in node
    )
