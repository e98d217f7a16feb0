"""What every model's public methods do first, so that a family need write only the maths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle._core import arrays, domains
from jaxmle._core.node import Node
from jaxmle._numerics.scaling import with_safe_division

Method = Callable[..., Any]


def install(cls: type) -> None:
    """Wrap the public methods that `cls` itself defines."""
    wrappers: dict[str, Callable[[Method], Method]] = {
        "log_prob": lambda method: on_data(_limited(method, _density_outside)),
        "log_cdf": lambda method: on_data(_limited(method, _cdf_outside)),
        "log_sf": lambda method: on_data(_limited(method, _sf_outside)),
        "sample": sampler,
    }
    for name, wrap in wrappers.items():
        if inspect.isfunction(method := vars(cls).get(name)):
            written_here = cls.__module__.startswith("jaxmle.") or name == "sample"
            setattr(cls, name, wrap(method if written_here else with_safe_division(method)))
    for name in ("mean", "variance"):
        if isinstance(moment := vars(cls).get(name), property) and moment.fget:
            setattr(cls, name, property(_complete(moment.fget)))


def require_complete(model: Node) -> None:
    if missing := [slot.label for slot in model._slots() if slot.is_free]:
        raise ValueError(
            f"{type(model).__name__} has no value for {', '.join(missing)}. Give one, or estimate "
            "it with jaxmle.fit(model, x) and use the result's .model."
        )


def on_data(method: Method) -> Method:
    """Compile a method of `x` and data keywords, and let it take data as users hold them."""
    compiled = jax.jit(_complete(_in_full_precision(method)))

    @functools.wraps(method)
    def wrapper(model: Any, x: Any, **keywords: Any) -> Any:
        x = arrays.as_events(x, model._event_shape(), type(model).__name__)
        return compiled(model, x, **arrays.as_keywords(keywords))

    return wrapper


def sampler(method: Method) -> Method:
    """Compile a method of `key`, `shape` and data keywords."""
    compiled = jax.jit(_complete(_in_full_precision(method)), static_argnums=2)

    @functools.wraps(method)
    def wrapper(model: Any, key: Array, shape: Any = (), **keywords: Any) -> Any:
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        return compiled(model, key, shape, **arrays.as_keywords(keywords))

    return wrapper


def _complete(method: Method) -> Method:
    @functools.wraps(method)
    def wrapper(model: Node, *args: Any, **keywords: Any) -> Any:
        require_complete(model)
        return method(model, *args, **keywords)

    return wrapper


def _in_full_precision(method: Method) -> Method:
    @functools.wraps(method)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return method(*args, **keywords)

    return wrapper


def _limited(method: Method, outside: Callable[[domains.Domain, Array], Array]) -> Method:
    """Keep values outside the support from `method`, where they would spoil its gradient."""

    @functools.wraps(method)
    def wrapper(model: Any, x: Array, **keywords: Any) -> Array:
        support = model.support
        event_axes = tuple(range(-model.event_ndim, 0))
        inside = jnp.all(support.contains(x), event_axes[: model.event_ndim - support.ndim])
        stand_in = jnp.zeros_like(x) if support.discrete else support.origin(x)
        value = method(
            model, jnp.where(jnp.expand_dims(inside, event_axes), x, stand_in), **keywords
        )
        limit = jnp.where(jnp.isnan(x).any(event_axes), jnp.nan, outside(support, x))
        return jnp.where(inside, value, limit)

    return wrapper


def _density_outside(support: domains.Domain, x: Array) -> Array:
    return jnp.asarray(-jnp.inf)


def _cdf_outside(support: domains.Domain, x: Array) -> Array:
    return jnp.where(x >= support.bounds[1], 0.0, -jnp.inf)


def _sf_outside(support: domains.Domain, x: Array) -> Array:
    return jnp.where(x >= support.bounds[1], -jnp.inf, 0.0)
