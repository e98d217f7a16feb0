"""The loss's quadratic model, from derivatives that are summed block by block."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxmle._core.chart import Chart
from jaxmle._core.likelihood import block_log_likelihood
from jaxmle._core.rows import Rows
from jaxmle._fitting import priors
from jaxmle._fitting.problem import Problem
from jaxmle._numerics import curvature
from jaxmle._numerics.curvature import Basis, Dense

Derivatives = tuple[Array, Array, Array]
"""A value, a gradient and a Hessian."""


def of_rows(problem: Problem, chart: Chart, basis: Basis | None) -> Derivatives:
    """Of the log-likelihood."""

    def of_block(block: Rows) -> Derivatives:
        return _derive(lambda model: block_log_likelihood(model._prepared(), block), chart, basis)

    problem.count_pass()
    return problem.rows.total(of_block, chart.model._row_width(problem.rows))


def of_loss(problem: Problem, chart: Chart, basis: Basis | None, sums: Derivatives) -> Dense:
    """From what `of_rows` gave for all the rows."""
    of_prior = _derive(lambda model: priors.log_prior(problem.prior, model), chart, basis)
    value, slopes, hessian = (
        -(a + b) / problem.census.weight for a, b in zip(sums, of_prior, strict=True)
    )
    return Dense.damped(value, slopes, hessian, chart.max_step, basis)


def _derive(function: Callable[[Any], Array], chart: Chart, basis: Basis | None) -> Derivatives:
    return curvature.derivatives(lambda step: function(chart.move(step)), chart.zero, basis)
