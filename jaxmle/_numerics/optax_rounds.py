"""Any optax optimizer as a method of the descent loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxmle._numerics import curvature
from jaxmle._numerics.descent import Method, Round, value_noise

_ROUND_STEPS = 100
_ROUND_REDUCTION = 0.03
_ROUND_LENGTH = 4
"""In Newton steps: how far the standardization is trusted."""
_PATIENCE = 50


def standardized(optimizer: optax.GradientTransformation) -> Method:
    """Run the optimizer afresh in each round, in coordinates standardized by the curvature.

    The optimum is then about one unit away whatever the data's scale, and stays so as it nears,
    which lets a constant learning rate converge.
    """

    def method(round: Round) -> tuple[Array, Array]:
        frame = round.model.frame(round.radius, round.max_step)
        steps = jnp.minimum(round.budget, max(_ROUND_STEPS, frame.origin.size // 4))
        return _run(optimizer, round, frame, steps, _ROUND_REDUCTION, _ROUND_LENGTH)

    return method


def unscaled(optimizer: optax.GradientTransformation) -> Method:
    """Run the optimizer on the parameters as they are, as a network's training loop would."""

    def method(round: Round) -> tuple[Array, Array]:
        zero = jnp.zeros_like(round.max_step, round.radius.dtype)
        frame = curvature.Frame(zero + jnp.minimum(round.radius, 1), zero, jnp.ones((), zero.dtype))
        return _run(optimizer, round, frame, round.budget, round.shortfall / 4)

    return method


class _State(NamedTuple):
    point: Array
    optimizer: Any
    best_point: Array
    best_value: Array
    best_step: Array
    num_steps: Array
    finished: Array


def _run(
    optimizer: optax.GradientTransformation,
    round: Round,
    frame: curvature.Frame,
    max_steps: Array,
    reduction: Array | float,
    max_length: float = jnp.inf,
) -> tuple[Array, Array]:
    """Iterate until the gradient has shrunk by `reduction`, and return the best step."""
    optimizer = optax.with_extra_args_support(optimizer)
    loss, first_gradient = _framed_loss(round, frame)
    target = reduction * jnp.linalg.norm(first_gradient)
    initial = optimizer.init(frame.origin)
    # A line search has evaluated the next point already.
    remembers = optax.tree.get(initial, "grad") is not None

    def step(state: _State) -> _State:
        if remembers:
            value, gradient = optax.value_and_grad_from_state(loss)(
                state.point, state=state.optimizer
            )
        else:
            value, gradient = jax.value_and_grad(loss)(state.point)
        better = value < state.best_value
        best_step = jnp.where(better, state.num_steps, state.best_step)
        finished = (
            ~jnp.isfinite(value)
            | (better & (state.point @ state.point > max_length**2 * state.point.size))
            | (better & (jnp.linalg.norm(gradient) <= target) & (state.num_steps > 0))
            | (state.num_steps >= jnp.minimum(max_steps, best_step + _PATIENCE))
        )
        update, carried = lax.cond(
            finished,
            lambda: (jnp.zeros_like(gradient), state.optimizer),
            lambda: _like(
                optimizer.update(
                    gradient,
                    state.optimizer,
                    state.point,
                    value=value,
                    grad=gradient,
                    value_fn=loss,
                ),
                (gradient, initial),
            ),
        )
        return _State(
            state.point + update,
            carried,
            jnp.where(better, state.point, state.best_point),
            jnp.where(better, value, state.best_value),
            best_step,
            state.num_steps + ~finished,
            finished,
        )

    none, infinity = jnp.int32(0), jnp.full((), jnp.inf, frame.origin.dtype)
    first = _State(frame.origin, initial, 0 * frame.origin, infinity, none, none, max_steps <= 0)
    last = lax.while_loop(lambda state: ~state.finished, step, first)
    # A round that overshot from its first step must be rejected, so that the next is shorter.
    point = jnp.where((last.best_step == 0) & (max_steps > 0), last.point, last.best_point)
    step_taken = jnp.where(max_steps > 0, frame.step(point), 0)
    return step_taken, jnp.maximum(last.num_steps, max_steps > 0)


def _framed_loss(round: Round, frame: curvature.Frame) -> tuple[Callable[[Array], Array], Array]:
    """The change in the loss within the frame, and its gradient at zero.

    Near the optimum rounding hides the change but not the gradient, so the trapezoid rule then
    gives the value that line searches need.
    """
    base = round.model.value
    hidden = round.model.decrement**2 < 100 * value_noise(base)

    @jax.jit
    def raw(point: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda z: (round.loss(frame.step(z)) - base) / frame.unit)(point)

    first_gradient = raw(jnp.zeros_like(frame.origin))[1]

    def value_and_gradient(point: Array) -> tuple[Array, Array]:
        value, gradient = raw(point)
        trapezoid = (first_gradient + gradient) @ point / 2
        credible = jnp.abs(value - trapezoid) * frame.unit <= value_noise(base)
        return jnp.where(hidden & credible, trapezoid, value), gradient

    @jax.custom_jvp
    def loss(point: Array) -> Array:
        return value_and_gradient(point)[0]

    @loss.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = value_and_gradient(*primals)
        return value, gradient @ tangents[0]

    return loss, first_gradient


def _like(tree: Any, like: Any) -> Any:
    """With x64 on, some optimizers promote a float32 state."""
    return jax.tree.map(lambda leaf, old: jnp.asarray(leaf, jnp.result_type(old)), tree, like)
