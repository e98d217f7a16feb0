"""Between a fit or a model and its record in a file: JSON that refers to named arrays.

Records hold public names only. They are rebuilt without constructors, which would round values
and refuse the NaN estimates of a failed fit. docs/storage.md specifies them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle._core.node import Node
from jaxmle._fitting.result import Fit

_PLAIN = (type(None), bool, int, float, str)


Reader = Callable[[str], np.ndarray]


class Unreadable(Exception):
    """The file is sound, but cannot be loaded like this. The message gives the remedy."""


def describe(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """The record of `value`. Its arrays are added to `arrays`, under names that extend `name`."""

    def each(children: Any) -> list[Any]:
        return [describe(child, f"{name}.{index}", arrays) for index, child in enumerate(children)]

    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, jax.Array | np.ndarray | np.number | np.bool_):
        return _describe_array(value, name, arrays)
    if kind in (tuple, list):
        return {kind.__name__: each(value)}
    if kind is dict and all(type(key) in _PLAIN for key in value):
        return {"dict": each(value.values()), "keys": list(value)}
    if isinstance(value, Node | Fit):
        fields = {
            public: describe(getattr(value, stored), f"{name}.{public}", arrays)
            if stored in getattr(value, "_children", (stored,))
            else _describe_setting(getattr(value, stored))
            for public, stored in _field_names(kind).items()
        }
        tag = "class" if kind in _built_in().values() else "own class"
        return {tag: kind.__name__, "fields": fields}
    keys, children, _ = _one_level(value)
    return {"pytree": kind.__name__, "keys": keys, "children": each(children)}


def rebuild(record: Any, like: Any, read: Reader) -> Any:
    """The inverse of `describe`. `like` is the template's part in the same place, or `None`."""

    def each(records: list[Any], likes: Any) -> list[Any]:
        matching = isinstance(likes, list | tuple) and len(likes) == len(records)
        pairs = zip(records, likes if matching else [None] * len(records), strict=True)
        return [rebuild(*pair, read) for pair in pairs]

    match record:
        case None | bool() | int() | float() | str():
            return record
        case {"array": str()}:
            return _rebuild_array(record, read)
        case {"tuple": list(records)}:
            return tuple(each(records, like))
        case {"list": list(records)}:
            return each(records, like)
        case {"dict": list(records), "keys": list(keys)}:
            likes = [like.get(key) for key in keys] if isinstance(like, dict) else None
            return dict(zip(keys, each(records, likes), strict=True))
        case {"class": str(name), "fields": dict(fields)}:
            if name not in _built_in():
                raise Unreadable(f"it holds a {name}, from a newer jaxmle. Upgrade jaxmle.")
            if like is not None and name != "Fit":
                _require_like(name, like)
            return _rebuild_object(_built_in()[name], fields, like, read)
        case {"own class": str(name), "fields": dict(fields)}:
            _require_like(name, like)
            return _rebuild_object(type(like), fields, like, read)
        case {"setting": str(name)}:
            _require_like(name, like)
            return like
        case {"pytree": str(name), "keys": list(keys), "children": list(records)}:
            _require_like(name, like)
            own_keys, likes, assemble = _one_level(like)
            if keys != own_keys:
                raise Unreadable(f"its {name} holds {keys}, but the template's holds {own_keys}.")
            return assemble(each(records, likes))
    raise ValueError("the header holds a record of no known kind")


def _describe_array(value: Any, name: str, arrays: dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, jax.core.Tracer):
        raise TypeError("save writes a file, so call it outside jit and vmap, on their result.")
    is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    if array.dtype.kind not in "biufcV" or array.dtype.names:
        raise TypeError(f"Cannot save {name}, which holds {array.dtype} and not numbers.")
    arrays[name] = array = array.astype(array.dtype.newbyteorder("="), copy=False)
    record = {"array": name, "dtype": array.dtype.name, "shape": list(array.shape)}
    if is_key:
        return record | {"key": str(jax.random.key_impl(value))}
    return record | {"weak": getattr(value, "weak_type", False)}


def _rebuild_array(record: dict[str, Any], read: Reader) -> Any:
    array, dtype = read(record["array"]), jnp.dtype(record["dtype"])
    if array.dtype.kind == "V":  # NumPy writes bfloat16 and its like as raw bytes.
        array = array.view(dtype)
    if array.dtype.name != dtype.name or list(array.shape) != record["shape"]:
        raise ValueError(f"{record['array']} lacks the type or the shape that the header gives")
    array = array.astype(dtype, copy=False)
    if "key" in record:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=record["key"])
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        return array
    if record["weak"]:
        # A value that was given as a Python number follows the data's dtype, and must go on to.
        weak = jnp.full(array.shape, dtype.type(0).item())
        if weak.dtype == dtype:
            return weak.at[...].set(array)
    return jax.device_put(array)


def _describe_setting(value: Any) -> Any:
    if type(value) is tuple:
        return {"tuple": [_describe_setting(part) for part in value]}
    return value if type(value) in _PLAIN else {"setting": type(value).__name__}


def _rebuild_object(kind: type, records: dict[str, Any], like: Any, read: Reader) -> Any:
    names = _field_names(kind)
    if names.keys() != records.keys():
        cause = "is damaged or from a newer jaxmle" if like is None else "needs another template"
        raise Unreadable(
            f"its {kind.__name__} has the fields {list(records)}, not {list(names)}, so it {cause}."
        )
    values: dict[str, Any] = dict.fromkeys(field.name for field in dataclasses.fields(kind))
    for public, stored in names.items():
        is_model = kind is Fit and public in ("model", "template")
        part = like if is_model else getattr(like, stored, None)
        values[stored] = rebuild(records[public], part, read)
    result: Any = object.__new__(kind)
    vars(result).update(values)
    return result


def _require_like(name: str, like: Any) -> None:
    if like is None:
        what = "function" if name == "Partial" else name
        raise Unreadable(
            f"it needs your own {what}, and a file holds no code. Pass the model that was fitted, "
            "as in load(path, template=Rayleigh()) or load(path, template=Likelihood(log_prob)). "
            "Give a Likelihood params= too if they hold more than dicts, lists and tuples."
        )
    if type(like).__name__ != name:
        raise Unreadable(f"it has a {name} where the template has a {type(like).__name__}.")


def _field_names(kind: type) -> dict[str, str]:
    """The attribute behind each public name. A built-in field that is never shown is a cache."""
    own = kind not in _built_in().values()
    fields = dataclasses.fields(kind)
    return {field.name.lstrip("_"): field.name for field in fields if field.repr or own}


def _one_level(tree: Any) -> tuple[list[str], list[Any], Callable[[list[Any]], Any]]:
    """A pytree's keys and children, and the way back. A function, as a leaf, has none."""
    if jax.tree_util.all_leaves([tree]):
        return [], [], lambda _: tree
    pairs, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)
    keys = [jax.tree_util.keystr(path, simple=True) for path, _ in pairs]
    return keys, [child for _, child in pairs], functools.partial(jax.tree.unflatten, structure)


def _built_in(base: type = Node) -> dict[str, type]:
    """The only classes that a file can name."""
    found: dict[str, type] = {"Fit": Fit}
    kind: type
    for kind in base.__subclasses__():
        if kind.__module__.startswith("jaxmle."):
            found |= {kind.__name__: kind} | _built_in(kind)
    return found
