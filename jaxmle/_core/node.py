"""Immutable dataclasses that are pytrees, with fields that declare their domains."""

import dataclasses
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._core import domains
from jaxmle._core.domains import Domain
from jaxmle._core.table import Table, Tabular

_MAX_SHOWN = 36
"""The most numbers of one array that are written out."""
_MAX_OUTLINE = 200


def parameter(domain: Domain, *, ndim: int | None = None, default: Any = None) -> Any:
    """Declare a parameter: estimated where it is left out, held where it is given.

    Args:
        domain: where its values live, from `jaxmle.domains`.
        ndim: its number of axes, if more than the domain's own: 1 for a vector of reals.
    """
    rank = domain.ndim if ndim is None else ndim
    return dataclasses.field(default=default, metadata={"slot": (domain, rank, True)})


def constant(domain: Domain, *, ndim: int = 0, default: Any = dataclasses.MISSING) -> Any:
    """Declare an array that is never estimated, such as a number of trials."""
    return dataclasses.field(default=default, metadata={"slot": (domain, ndim, False)})


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable setting, which is part of the pytree's structure."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


class Slot(NamedTuple):
    """One leaf of a model, or one that is left out."""

    path: tuple[str | int, ...]
    value: Any
    domain: Domain
    ndim: int
    is_parameter: bool

    @property
    def name(self) -> str:
        return str(self.path[-1])

    @property
    def label(self) -> str:
        """How a user would reach the value, such as `components[0].loc`."""
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return "".join(parts).lstrip(".")

    @property
    def is_free(self) -> bool:
        return self.is_parameter and self.value is None


class Node(Tabular):
    """Subclasses are frozen dataclasses and pytrees. Unflattening skips the constructor.

    A field without a declaration is static if it is annotated `int`, `str` or `bool`; else it
    holds other nodes or a constant. A leading underscore is no part of a field's public name.
    """

    _children: ClassVar[tuple[str, ...]]

    if TYPE_CHECKING:
        # Constructors take lists and numbers for the fields that then hold arrays.
        def __init__(self, *args: Any, **keywords: Any) -> None: ...

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, init="__init__" not in vars(cls), repr=False, eq=False)
        leaves, settings = _field_names(cls)
        cls._children = leaves

        def flatten(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(node)
            return [values[name] for name in leaves], tuple(values[name] for name in settings)

        def flatten_with_keys(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
            children, aux = flatten(node)
            keys = [jax.tree_util.GetAttrKey(name.lstrip("_")) for name in leaves]
            return list(zip(keys, children, strict=True)), aux

        def unflatten(aux: tuple[Any, ...], children: Any) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip(leaves + settings, (*children, *aux), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise dataclasses.FrozenInstanceError(
                f"{type(self).__name__} is immutable; build another one to change {name}."
            )
        vars(self)[name] = value

    def __post_init__(self) -> None:
        """Turn the fields into arrays, and check those whose values are known."""
        for name in self._children:
            value = getattr(self, name)
            if value is not None and not _holds_nodes(value):
                owner = f"{type(self).__name__}'s {name.lstrip('_')}"
                vars(self)[name] = checked_array(value, *self._declaration(name)[:2], owner)

    def __repr__(self) -> str:
        shown = []
        for field in _fields(type(self)):
            name, value = field.name.lstrip("_"), getattr(self, field.name)
            is_default = isinstance(value, str | tuple) and value == field.default
            if not field.repr or value is None or is_default:
                continue
            # The public form of a value is computed, and may be far larger than what is stored.
            public = is_known(value) and value.size <= _MAX_SHOWN
            shown.append(f"{name}={show(getattr(self, name) if public else value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _table(self) -> Table:
        rows = [
            (label, "to be estimated" if slot.is_free else show(slot.value))
            for label, slot in zip(self._labels(), self._slots(), strict=True)
            if slot.is_free or slot.value is not None
        ]
        return Table(self._outline(), ("", "value"), rows)

    def _outline(self) -> str:
        """The `repr` without any values."""
        return textwrap.shorten(repr(jax.tree.map(lambda _: None, self)), _MAX_OUTLINE)

    def _labels(self) -> list[str]:
        """How a user would reach each of `_slots`, also within their own pytrees."""
        leaves = jax.tree.leaves_with_path(self, is_leaf=lambda leaf: leaf is None)
        return [jax.tree_util.keystr(path).lstrip(".") for path, _ in leaves]

    def _replace(self, **changes: Any) -> Self:
        """A copy with other values, unchecked."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node

    def _fill(self, **values: Any) -> Self:
        """A copy that takes from `values` only what was left out."""
        return self._replace(**{k: v for k, v in values.items() if getattr(self, k) is None})

    def _declaration(self, name: str) -> tuple[Domain, int, bool]:
        """A field's domain, its number of axes, and whether it is a parameter."""
        field = vars(type(self))["__dataclass_fields__"][name]
        return field.metadata.get("slot", (domains.extended_real, 0, False))

    def _slots(self) -> list[Slot]:
        """Every leaf in pytree order, with those that are `None`."""
        slots = []
        for name in self._children:
            value, public = getattr(self, name), name.lstrip("_")
            if isinstance(value, Node):
                slots += [slot._replace(path=(public, *slot.path)) for slot in value._slots()]
            elif _holds_nodes(value):
                for index, child in enumerate(value):
                    slots += [s._replace(path=(public, index, *s.path)) for s in child._slots()]
            else:
                slots.append(Slot((public,), value, *self._declaration(name)))
        return slots

    def _with_values(self, values: Sequence[Any]) -> Self:
        """A copy with one new value for each of `_slots`."""
        return jax.tree.unflatten(self._structure_with_gaps(), values)

    def _structure_with_gaps(self) -> Any:
        """The pytree structure in which a value that is left out is a leaf too."""
        return jax.tree.structure(self, is_leaf=lambda leaf: leaf is None)


def checked_array(value: Any, domain: Domain, ndim: int, owner: str) -> jax.Array:
    """`value` as a floating-point array, checked against its domain unless it is traced."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    try:
        array = jnp.asarray(value) if traced else np.asarray(value)
        if not jnp.issubdtype(array.dtype, jnp.floating):
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{owner} must be {domain.description}, not {value!r}.") from error
    if array.ndim < ndim:
        kind = "a vector" if ndim == 1 else "a matrix"
        raise ValueError(f"{owner} must be {kind}, but has shape {array.shape}.")
    if not traced and not np.all(domain.contains(np.asarray(array, float))):
        raise ValueError(f"{owner} must be {domain.description}, but is {show(array)}.")
    # A Python number stays weakly typed, and so follows the data's dtype.
    return jnp.asarray(float(value) if type(value) in (int, float) else array)


def is_known(value: Any) -> bool:
    """Whether this is an array whose numbers can be read: not traced, and not on other hosts."""
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        return value.is_fully_addressable or value.is_fully_replicated
    return isinstance(value, np.ndarray | np.generic)


def show(value: Any) -> str:
    """A short text for a field's value. A large or a traced array is told by its type and shape."""
    if is_known(value) and (value.size <= _MAX_SHOWN or value.ndim == 1):
        text = np.array2string(
            np.asarray(value),
            separator=", ",
            threshold=_MAX_SHOWN,
            edgeitems=2,
            formatter={"float_kind": "{:.6g}".format},
        )
        return " ".join(text.split())
    if isinstance(value, jax.Array | np.ndarray | jax.ShapeDtypeStruct):
        traced = "traced " if isinstance(value, jax.core.Tracer) else ""
        return f"{traced}{value.dtype}[{','.join(map(str, value.shape))}]"
    return repr(value)


def tally(codes: Any, name: Callable[[int], str] = str) -> str:
    """A whole number by its name; for a batch, how often each occurs."""
    if not is_known(codes) or not np.issubdtype(codes.dtype, np.integer):
        return show(codes)
    if not codes.ndim:
        return name(int(codes))
    counts = zip(*np.unique(codes, return_counts=True), strict=True)
    return ", ".join(f"{count:,} × {name(int(code))}" for code, count in counts)


def _holds_nodes(value: Any) -> bool:
    children = value if isinstance(value, tuple) and value else (value,)
    return all(isinstance(child, Node) for child in children)


def _fields(cls: type) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(cls)


def _field_names(cls: type) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the fields that are children, and of those that are static."""
    settings = tuple(
        field.name
        for field in _fields(cls)
        if field.metadata.get("static")
        or (not field.metadata and field.type in (int, str, bool, "int", "str", "bool"))
    )
    return tuple(field.name for field in _fields(cls) if field.name not in settings), settings
