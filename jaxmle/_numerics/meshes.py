"""Running a function whose arguments lie on a mesh of devices. Without one, nothing is added.

The mesh is read from the arguments' types while the function is traced, so a call costs nothing.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jaxmle._numerics import lanes, trees

MAX_COPIED_SIZE = 2**16
"""The numbers in a sharded array that is small enough for every device to get a copy."""


def num_shards(array: Any) -> int:
    """Into how many parts devices split the first axis, or a multiple of that.

    The type of a traced array does not tell how `Auto` axes split it, so they all might.
    """
    if not isinstance(array, jax.core.Tracer):
        sharding = getattr(array, "sharding", None)
        if not isinstance(sharding, NamedSharding):
            return 1
        return len(array) // sharding.shard_shape(array.shape)[0]
    mesh = jax.typeof(array).sharding.mesh
    axes = (*_leading_axes(array), *_axes(mesh, AxisType.Auto))
    return math.gcd(len(array), _size(mesh, axes))


def num_devices() -> int:
    """How many devices the function that is being traced by `across_devices` runs on."""
    mesh = jax.sharding.get_abstract_mesh()
    return _size(mesh, _axes(mesh, AxisType.Auto))


def across_devices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let the compiler lay out `function`, and under `vmap` give each device its own lanes."""

    def call(*arguments: Any) -> Any:
        if any(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(arguments)):
            raise ValueError(
                "Inside jax.shard_map, pass it check_vma=False. Or drop it: a sharded array is "
                "fitted where it lies, and jax.vmap over a sharded axis spreads over the devices."
            )
        if _mesh_of(arguments) is None:
            return function(*arguments)
        whole = jax.jit(with_auto_axes(function))
        if lanes.closes_over_tracers(whole, arguments):
            return whole(*arguments)
        batched = jax.custom_batching.custom_vmap(whole)
        batched.def_vmap(lambda size, *rest: _spread(function, size, *rest))
        return _with_derivatives_of(whole, batched)(*arguments)

    return call


def with_auto_axes(function: Callable[..., Any], by_rows: bool = False) -> Callable[..., Any]:
    """Under `Explicit` axes most operations want to be told their layout, so make them `Auto`."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if (mesh := _mesh_of(arguments)) is None:
            return function(*arguments)
        split = _split_axes(jax.tree.leaves(arguments)) if by_rows else ()
        return _in_auto_mode(function, mesh, split, arguments)

    return call


def row_by_row(function: Callable[..., Any]) -> Callable[..., Any]:
    """`with_auto_axes`, for results that have an entry for each row."""
    return with_auto_axes(function, by_rows=True)


def share_out(function: Callable[[Array], Any], indices: Array) -> Any:
    """`function(indices)`, with each of `num_devices()` devices taking an equal share of them."""
    axes = _axes(jax.sharding.get_abstract_mesh(), AxisType.Auto)
    return _on_each_device(function, axes, _layout(axes))(indices)


def _spread(
    function: Callable[..., Any], size: int, is_batched: Sequence[Any], *arguments: Any
) -> tuple[Any, Any]:
    """`vmap` on each device apart. Across them, every turn of a loop would need a vote."""
    is_batched, mesh = tuple(is_batched), _mesh_of(arguments)
    assert mesh is not None
    axes = explicit = _split_axes(_batched_leaves(arguments, is_batched))
    if not explicit and not _shares_large_table(arguments, is_batched):
        for axis in _axes(mesh, AxisType.Auto):
            axes += (axis,) if size % _size(mesh, (*axes, axis)) == 0 else ()
    lanes = jax.vmap(function, jax.tree.map(lambda batched: 0 if batched else None, is_batched))
    if axes:
        specs = jax.tree.map(lambda batched: _layout(axes if batched else ()), is_batched)
        lanes = _on_each_device(lanes, axes, specs)
    results = _in_auto_mode(lanes, mesh, explicit, arguments)
    return results, jax.tree.map(lambda _: True, results)


def _in_auto_mode(
    function: Callable[..., Any], mesh: AbstractMesh, split: tuple[str, ...], arguments: Any
) -> Any:
    """`split` names the `Explicit` axes that are to split the results' first axis."""
    with jax.sharding.use_abstract_mesh(mesh):
        if explicit := _axes(mesh, AxisType.Explicit):
            function = jax.sharding.auto_axes(function, axes=explicit, out_sharding=_layout(split))
        return function(*arguments)


def _on_each_device(function: Callable[..., Any], axes: tuple[str, ...], specs: Any) -> Any:
    return jax.shard_map(
        function, in_specs=specs, out_specs=_layout(axes), axis_names={*axes}, check_vma=False
    )


def _shares_large_table(arguments: Any, is_batched: Any) -> bool:
    """Whether all lanes read one table whose rows may be split, and should then stay so."""

    def is_split(node: Any) -> bool:
        return getattr(node, "shards", 1) > 1

    pairs = (jax.tree.leaves(tree, is_leaf=is_split) for tree in (arguments, is_batched))
    return any(
        leaf.size > MAX_COPIED_SIZE and not batched
        for node, flags in zip(*pairs, strict=True)
        if is_split(node)
        for leaf, batched in zip(jax.tree.leaves(node), jax.tree.leaves(flags), strict=True)
    )


def _with_derivatives_of(plain: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`custom_vmap` has no reverse mode, so derivatives come from the same function without it."""

    @with_auto_axes
    def in_lanes(flags: Array, results: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.where(flags, leaf, leaf), results)

    def results(arguments: Any) -> Any:
        # `_spread` batches every result, and JAX needs the two to agree on that.
        return in_lanes(_flag_each_lane(*jax.lax.stop_gradient(arguments)), plain(*arguments))

    def jvp(primals: Any, tangents: Any) -> Any:
        varying, values, changes = trees.perturbed(results, primals, tangents)
        return jax.jvp(varying, (values,), (changes,))

    wrapped = jax.custom_jvp(lambda *arguments: function(*arguments))
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


@jax.custom_batching.custom_vmap
def _flag_each_lane(*arguments: Any) -> Array:
    return jnp.zeros((), bool)


@_flag_each_lane.def_vmap
def _flag_lanes(size: int, is_batched: Any, *arguments: Any) -> tuple[Array, bool]:
    leaf = _batched_leaves(arguments, is_batched)[0]
    return jnp.zeros_like(leaf, bool).any(tuple(range(1, leaf.ndim))), True


def _batched_leaves(arguments: Any, is_batched: Any) -> list[Array]:
    return list(itertools.compress(jax.tree.leaves(arguments), jax.tree.leaves(is_batched)))


def _mesh_of(arguments: Any) -> AbstractMesh | None:
    """The arguments' mesh, unless it has no axes left to lay out."""
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments)]
    mesh = next((m for m in (jax.sharding.get_abstract_mesh(), *meshes) if not m.empty), None)
    return None if mesh is None or mesh.are_all_axes_manual else mesh


def _layout(axes: tuple[str, ...]) -> PartitionSpec:
    """With the first axis split by `axes`."""
    return PartitionSpec(axes) if axes else PartitionSpec()


def _split_axes(leaves: Sequence[Any]) -> tuple[str, ...]:
    return next(filter(None, map(_leading_axes, leaves)), ())


def _leading_axes(array: Any) -> tuple[str, ...]:
    """The `Explicit` axes that split an array's first axis."""
    return _names(next(iter(jax.typeof(array).sharding.spec), None))


def _names(entry: Any) -> tuple[str, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def _axes(mesh: AbstractMesh, kind: AxisType) -> tuple[str, ...]:
    return tuple(a for a, its in zip(mesh.axis_names, mesh.axis_types, strict=True) if its == kind)


def _size(mesh: AbstractMesh, axes: Sequence[str]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)
