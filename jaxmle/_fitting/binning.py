"""A shortcut for Gaussian mixtures of many rows in one or two columns, where EM is slowest.

The rows in each cell of a grid are replaced by two points with their weight, means and variances.
While every component is wider than a cell, the optimum for those points lies within a small part of
a standard error of the true one. So EM takes its many steps on them, and a few on the rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle._core.rows import Rows
from jaxmle._fitting import em, narrow_pass
from jaxmle._fitting.problem import Problem
from jaxmle._numerics import trees
from jaxmle._numerics.descent import Limits, value_noise
from jaxmle._numerics.fixed_point import Climb, GiveUp, Step, is_negligible
from jaxmle._numerics.status import Status

_CELLS = {1: 1024, 2: 80}
"""Along each axis, by the number of columns."""
_MIN_ROWS_PER_POINT = 4
_NUM_CORRECTIONS = 4
_PATIENT_ROUND, _PATIENT_STEPS = 2, 200
"""A climb that is still unfinished may be on a plateau, so this round takes all its steps."""
_REACH = 4.5
"""The grid extends so many standard deviations beyond each mean. Its outer cells take the rest."""


class _State(NamedTuple):
    round: Array
    bias: Step
    last: Climb
    finished: Array


class Bins(NamedTuple):
    rows: Rows
    width: Array
    """Of a cell, in each column."""

    def run(
        self, problem: Problem, start: Any, limits: Limits, accelerate: bool, give_up: GiveUp
    ) -> Climb:
        """`em.run`, in rounds of a run on the points and a pass over the rows.

        Each pass shows by how much the points' step is off, and the next run corrects for that.
        """

        def take_round(state: _State) -> _State:
            index, bias, last, _ = state
            near = self._climb(problem, state, limits, accelerate)
            trusted = self._resolves(near.point) & (near.status != Status.DEGENERATE)
            final = ~trusted | (index == _NUM_CORRECTIONS)
            stalled = final & trusted & _has_stalled(last, near, limits)
            own = limits._replace(max_steps=limits.max_steps * (final & ~stalled))
            run = on_rows(trees.where(trusted, near.point, last.point), own)
            bias = jax.tree.map(lambda old, a, b: old + (a - b), bias, run.step, near.step)
            # As far as the points can tell, the climb is complete.
            hopeless = give_up(run._replace(num_steps=limits.max_steps), jnp.zeros_like(limits.tol))
            longest = jnp.stack([one.num_steps for one in (last, near, run)]).max()
            status = jnp.where(stalled, near.status, run.status)
            run = run._replace(num_steps=longest, status=status)
            return _State(index + 1, bias, run, final | hopeless | (run.status != Status.MAX_STEPS))

        on_rows = jax.jit(lambda point, own: em.run(problem, point, own, accelerate, give_up))
        blank = trees.zeros_like(jax.eval_shape(on_rows, start, limits))
        first = _State(jnp.int32(0), blank.step, blank._replace(point=start), jnp.array(False))
        return lax.while_loop(lambda state: ~state.finished, take_round, first).last

    def _climb(self, problem: Problem, state: _State, limits: Limits, accelerate: bool) -> Climb:
        """One round's run on the points, for as long as they resolve the mixture."""
        start, steps = state.last.point, limits.max_steps.clip(max=_PATIENT_STEPS)
        patient = limits._replace(tol=0 * limits.tol, max_steps=steps)
        limits = trees.where(state.round == _PATIENT_ROUND, patient, limits)
        return em.run(
            problem.replace(rows=self.rows),
            start,
            limits._replace(max_steps=limits.max_steps * self._resolves(start)),
            accelerate,
            lambda run, _: ~self._resolves(run.point),
            state.bias,
        )

    def _resolves(self, mixture: Any) -> Array:
        """Whether each component is wider than a cell in every direction."""
        normals = mixture.components
        if not normals.event_ndim:
            return jnp.all(self.width < normals.scale)
        return jnp.all(jnp.abs(normals._whiten(jnp.diag(self.width))) < 1)


def _has_stalled(last: Climb, near: Climb, limits: Limits) -> Array:
    """Whether the points gained nothing on a flat ridge, where the rows would do no better."""
    level = near.step.value <= last.step.value + value_noise(last.step.value) / 4
    return level & (near.status == Status.CONVERGED) & is_negligible(last.step, limits)


def applies(problem: Problem) -> bool:
    rows = problem.rows
    if not narrow_pass.applies(problem.template, rows) or rows.labels is not None:
        return False
    size = rows.x.size // len(rows)
    return size in _CELLS and len(rows) >= _MIN_ROWS_PER_POINT * 2 * _CELLS[size] ** size


def around(problem: Problem, mixture: Any, wanted: Array) -> Bins:
    """The rows on a grid that covers a mixture. Unless `wanted`, it resolves nothing."""
    rows, normals = problem.rows, mixture.components
    size = rows.x.size // len(rows)
    loc, reach = (a.reshape(-1, size) for a in (normals.loc, _REACH * jnp.sqrt(normals.variance)))
    low, count = (loc - reach).min(0), _CELLS[size]
    width = ((loc + reach).max(0) - low) / count

    def tally(block: Rows) -> Array:
        position = (block.x.reshape(-1, size) - low) / width
        cell = jnp.floor(position).clip(0, count - 1)
        inside = position - cell
        moments = jnp.concatenate([jnp.ones_like(inside[:, :1]), inside, inside**2], 1)
        table = jnp.zeros((count,) * size + moments.shape[1:], moments.dtype)
        return (
            table.at[*cell.astype(int).T].add(moments * block.weight[:, None]).reshape(empty.shape)
        )

    empty = jnp.zeros((count**size, 1 + 2 * size), rows.dtype)
    sums = lax.cond(wanted, lambda: rows.total(tally, empty.shape[1]), lambda: empty)
    weight = sums[:, 0]
    mean, square = jnp.split(sums[:, 1:] / jnp.where(weight > 0, weight, 1)[:, None], 2, 1)
    cells = np.indices((count,) * size, rows.dtype).reshape(size, -1).T
    # Pairs lean left and right by turns, so that they add no correlation.
    apart = jnp.sqrt((square - mean**2).clip(0)) * (1 - 2 * (cells % 2))
    points = low + width * (cells + jnp.stack([mean + apart, mean - apart]))
    binned = Rows(points.reshape(-1, *rows.x.shape[1:]), jnp.tile(weight / 2, 2))
    return Bins(binned, jnp.where(wanted, width, jnp.nan))
