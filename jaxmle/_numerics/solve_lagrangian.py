"""The Lagrangian solver for users: pytrees, caching, derivatives and errors."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxmle._numerics.feasibility import just_above
from jaxmle._numerics.implicit import implicit_root
from jaxmle._numerics.lagrangian import LagrangianResult, minimize_constrained
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import ConvergenceWarning, FitError, Status

_DEFAULT_MAX_STEPS = 500


def solve_lagrangian(
    objective: Callable[[Any], ArrayLike],
    constraints: Callable[[Any], Any] | None,
    start: Any,
    *,
    lower: Any = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    throw: bool = True,
) -> LagrangianResult:
    """Find a local minimum of `objective(p)` subject to `constraints(p) = 0` and `p >= lower`.

    The result is a stationary point of `objective(p) + multipliers · constraints(p)` with no
    descent along the constraints. It is differentiable in whatever the two functions close over;
    a solve that has not converged has zero derivative, and a parameter on its bound moves only
    with that bound. Functions are cached by identity: to vary their values without compiling
    again, pass `jax.tree_util.Partial(function, values)`.

    Args:
        objective: A smooth function from parameters to a scalar. It is never evaluated on or below
            a bound, so it may be NaN there.
        constraints: A smooth function from parameters to any pytree of residuals, or `None`.
        start: Any pytree of parameters, feasible or not. A list of numbers becomes an array.
        lower: One bound for every parameter, or a pytree like `start`, with `None` for no bound.
        tol: Stop once the Newton decrement is this small. For a summed negative log-likelihood,
            that is the distance to the minimum in standard errors. By default the solve goes on
            to the rounding floor, whatever the objective's scale. Zero runs all `max_steps`.
        max_steps: The most Newton steps to take, by default 500.
        throw: Whether to raise and warn outside traced code. If not, read `status`.

    Raises:
        FitError: The constraints cannot be met, or the objective is unbounded below or not smooth.

    Examples:
        >>> import jax.numpy as jnp, jaxmle as jm
        >>> counts = jnp.array([3.0, 0.0, 1.0])
        >>> die = jm.solve_lagrangian(
        ...     lambda p: -counts @ jnp.log(p), lambda p: p.sum() - 1, [1, 1, 1], lower=0
        ... )
        >>> print(die.params.round(2), die.multipliers.round(2))
        [0.75 0.   0.25] [4.]
    """
    _check_options(tol, max_steps)
    start = _as_parameters(start)
    result = _solve(
        _as_pytree(objective, "objective"),
        _as_pytree(_no_constraints if constraints is None else constraints, "constraints"),
        start,
        _as_bounds(lower, start),
        tol,
        _DEFAULT_MAX_STEPS if max_steps is None else max_steps,
    )
    if throw and not isinstance(result.status, jax.core.Tracer):
        _report(result)
    return result


@program()
def _solve(
    objective: Partial, constraints: Partial, start: Any, lower: Any, tol: Any, max_steps: Any
) -> LagrangianResult:
    flat_start, unravel = ravel_pytree(start)
    flat_lower = ravel_pytree(lower)[0]
    problem = (
        _hoist(lambda vector: _as_scalar(objective(unravel(vector))), flat_start),
        _hoist(lambda vector: ravel_pytree(constraints(unravel(vector)))[0], flat_start),
        flat_lower,
    )
    objective, constraints, lower = lax.stop_gradient(problem)
    found = minimize_constrained(
        objective, constraints, flat_start, lower, tol=tol, max_steps=max_steps
    )

    pinned = found.params == lower
    root = jnp.concatenate([found.params, found.multipliers])
    frozen = jnp.pad(pinned, (0, found.multipliers.size)) | ~found.converged
    root = implicit_root(_kkt_residual, root, (*problem, pinned), frozen)
    params = jnp.where(pinned & found.converged, flat_lower, root[: lower.size])
    return LagrangianResult(unravel(params), root[lower.size :], found.status, found.num_steps)


def _kkt_residual(root: Array, args: tuple[Partial, Partial, Array, Array]) -> Array:
    objective, constraints, lower, pinned = args
    gap = lax.stop_gradient(just_above(lower) - lower)
    params = jnp.where(pinned, lower + gap, root[: lower.size])

    def lagrangian(params: Array, multipliers: Array) -> Array:
        return objective(params) + multipliers @ constraints(params)

    return jnp.concatenate(jax.grad(lagrangian, (0, 1))(params, root[lower.size :]))


def _hoist(function: Callable[[Array], Array], example: Array) -> Partial:
    """Trace `function` once, and make all it closes over, integers too, leaves of a pytree."""
    with jax.default_matmul_precision("highest"):
        traced = jax.make_jaxpr(lambda vector: function(vector).astype(vector.dtype))(example)
    evaluate = functools.partial(jax.core.eval_jaxpr, traced.jaxpr)
    return Partial(lambda constants, vector: evaluate(constants, vector)[0], traced.consts)


def _no_constraints(params: Any) -> None:
    return None


def _as_pytree(function: Any, name: str) -> Partial:
    if not callable(function):
        raise TypeError(
            f"`{name}` must be one function of the parameters, not a {type(function).__name__}. "
            "For several constraints, return all their residuals from one function."
        )
    return function if isinstance(function, Partial) else Partial(function)


def _as_scalar(value: Any) -> Array:
    value = jnp.asarray(value)
    if value.size != 1:
        raise TypeError(f"`objective` must return a scalar, not shape {value.shape}. Sum it.")
    return value.reshape(())


def _is_list_of_numbers(node: Any) -> bool:
    """Whether `node` spells out one array: numbers, or lists of one shape that do."""
    if not isinstance(node, list) or not node:
        return False
    if all(map(_is_list_of_numbers, node)):
        return len(set(map(jax.tree.structure, node))) == 1
    return all(map(jnp.isscalar, node))


def _as_parameters(start: Any) -> Any:
    start = jax.tree.map(jnp.asarray, start, is_leaf=_is_list_of_numbers)
    leaves = jax.tree.leaves(start)
    if not any(leaf.size for leaf in leaves):
        raise ValueError("`start` holds no parameters. Pass an array, or a pytree of arrays.")
    dtype = jnp.result_type(float, *leaves)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError("`start` must be real. Pass the real and imaginary parts separately.")
    return jax.tree.map(lambda leaf: leaf.astype(jnp.promote_types(dtype, jnp.float32)), start)


def _as_bounds(lower: Any, start: Any) -> Any:
    """One bound for each parameter, in a pytree like `start`."""

    def is_none(node: Any) -> bool:
        return node is None

    def fill(bound: Any, leaf: Array) -> Array:
        bound = jax.tree.map(lambda b: -np.inf if b is None else b, bound, is_leaf=is_none)
        return jnp.broadcast_to(jnp.asarray(bound, leaf.dtype), leaf.shape)

    def match(bound: Any, part: Any) -> Any:
        if isinstance(part, Array) or bound is None or jnp.isscalar(bound):
            return jax.tree.map(functools.partial(fill, bound), part)
        return jax.tree.map(lambda p, b: match(b, p), part, bound, is_leaf=lambda p: p is not part)

    try:
        return match(lower, start)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "`lower` must be a scalar, or a pytree with the structure and shapes of `start`."
        ) from error


def _check_options(tol: Any, max_steps: Any) -> None:
    for name, value in (("tol", tol), ("max_steps", max_steps)):
        if value is not None and not isinstance(value, jax.core.Tracer) and not value >= 0:
            raise ValueError(f"`{name}` must be zero or more, not {value}.")


def _report(result: LagrangianResult) -> None:
    if result.status == Status.MAX_STEPS:
        message = f"No convergence in {result.num_steps} steps. Raise `max_steps`, or start closer."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif result.status == Status.DEGENERATE:
        raise FitError(
            "The objective has no minimum: it is unbounded below on the constraints, or falls "
            "for ever. Check its sign, or add a constraint or a `lower` bound."
        )
    elif result.status == Status.FAILED and result.num_steps == 0:
        raise FitError(
            "Found no point that meets the constraints and has a finite objective and gradient. "
            "Check that the constraints and bounds are not infeasible, give `lower` if the "
            "objective is undefined below it, or pass a feasible `start`."
        )
    elif result.status == Status.FAILED:
        raise FitError(
            "The solve stopped short of a stationary point, where the objective or a constraint "
            "is not smooth or not finite. Give `lower` if they are undefined below it."
        )
