"""Closed forms from a single pass, in any order of the rows.

Sums are precise only about an anchor near the estimate, which the first chunks may be far from.
When the estimate leaves the anchor, the sums so far are moved to it, and the chunk is summed again.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmle._core.rows import Rows
from jaxmle._families.recentring import recentred
from jaxmle._fitting import closed_form, passes
from jaxmle._fitting.problem import Outcome, Problem, pose
from jaxmle._fitting.streaming import starts
from jaxmle._fitting.streaming.batches import Chunk
from jaxmle._fitting.streaming.stream import Stream, add
from jaxmle._models.independent import Independent
from jaxmle._numerics.programs import program
from jaxmle._numerics.status import Status

_MAX_ATTEMPTS = 5


def solve(stream: Stream, chunks: Iterable[Chunk], prior: Any) -> Outcome:
    template = stream.batches.template
    problem: Any = None
    anchor: Any = None
    total: Any = None

    def summarize(rows: Rows) -> Any:
        return None if anchor is None else _summarize(template, rows, anchor)

    for rows, sums in stream.survey(chunks, summarize):
        if anchor is None:
            problem = stream.problem(prior)
            anchor = starts.own(problem)
            sums = summarize(rows)
        first_anchor, earlier, restarted = anchor, total, False
        moved = earlier
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            total = add(moved, sums)
            verdict = _judge(problem, anchor, stream.rounded(total))
            model, value, finite, precise, next_anchor = verdict
            if not attempts_left or (precise if finite else restarted):
                break
            # Without an estimate, the rows so far are degenerate or the anchor is far too narrow.
            restarted = not finite
            anchor = starts.own(stream.problem(prior)) if restarted else next_anchor
            if earlier is not None:
                moved = add(None, _recentred(first_anchor, anchor, *stream.rounded(earlier)))
            sums = summarize(rows)
    status = Status.CONVERGED if finite else Status.DEGENERATE
    return Outcome(model, value, jnp.int32(status), jnp.int32(0))


@program()
def _summarize(template: Any, rows: Rows, anchor: Any) -> Any:
    problem = pose(template, rows)
    update = passes.choose(template, problem.rows)
    return passes.summarize(update, passes.anchor_for(update, anchor), problem)


@program()
def _judge(problem: Problem, anchor: Any, sums: Any) -> tuple[Any, ...]:
    """`closed_form.judge`, and the estimate as an anchor under which any row is possible."""
    update = passes.choose(problem.template, problem.rows)
    taken = passes.conclude(update, anchor, passes.anchor_for(update, anchor), problem, *sums)
    verdict = closed_form.judge(anchor, taken)
    return *verdict, starts.off_edges(problem, verdict[0])


@program()
def _recentred(old: Any, new: Any, log_likelihood: jax.Array, statistics: Any) -> Any:
    if not isinstance(old, Independent):
        return recentred(old, new, log_likelihood, statistics)

    def of_column(old: Any, new: Any, statistics: Any) -> Any:
        return recentred(old, new, 0, statistics)[1]

    moved = old._each(of_column, old._event_shape()[0] or 1, new.components, statistics)
    return log_likelihood + new._log_ratio(old, statistics), moved
