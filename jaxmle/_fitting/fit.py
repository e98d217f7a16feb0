"""`fit`: read the arguments, choose a solver, and report."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxmle._core import intake, validation
from jaxmle._core.distribution import Estimator
from jaxmle._core.guards import require_complete
from jaxmle._core.rows import Rows
from jaxmle._fitting import (
    closed_form,
    constrained,
    derivatives,
    em,
    finish,
    gradient,
    messages,
    passes,
    priors,
    search,
)
from jaxmle._fitting.problem import Outcome, Problem, Settings, pose
from jaxmle._fitting.result import Fit, Model
from jaxmle._fitting.solvers import EM, Lagrangian, Minibatch, Newton, Solver
from jaxmle._models import order
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import lanes
from jaxmle._numerics.programs import program
from jaxmle._numerics.progress import Counter
from jaxmle._numerics.status import Status, is_converged


def fit(
    model: Model,
    x: Any,
    *,
    sample_weight: Any = None,
    covariates: Any = None,
    offset: Any = None,
    labels: Any = None,
    missing: str = "raise",
    prior: priors.Prior | None = None,
    constraints: Callable[[Model], Any] | None = None,
    solver: Solver | None = None,
    start: Any = None,
    key: Array | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool = False,
    throw: bool = True,
) -> Fit[Model]:
    """Estimate the parameters that `model` leaves out, by maximum likelihood or MAP.

    A pure function: it can be jitted, vmapped and differentiated.

        jm.fit(jm.Normal(), x).model
        jm.fit(jm.GaussianMixture(3), points).model.predict(points)

    Args:
        model: parameters left out are estimated, and those given are held.
        x: the observations, on axis 0, or `Censored` ones.
        sample_weight: frequencies: 2 is the row twice, and 0 is no row, whatever it holds.
        covariates: (rows, columns), for a `Regression`.
        offset: added to a `Regression`'s linear predictor, such as the log of the exposure.
        labels: each row's component in a `Mixture`, −1 where unknown.
        missing: `"marginalize"` integrates out NaN and masked cells, which otherwise are invalid.
        prior: distributions by parameter name, or a function from a model to its log prior.
        constraints: a function from a model to residuals that must be zero.
        solver: `Newton()`, `EM()`, `Lagrangian()`, `Minibatch(...)` or any optax optimizer. By
            default, the best for the model.
        start: a complete model, which is then the only start. Held values override it.
        key: seeds a mixture's starts and minibatches. Without it, a fixed seed is used.
        tol: the distance to the optimum to stop at, in standard errors: by default 1e-3 in
            float32 and 1e-6 in float64. 0 runs all `max_steps`.
        max_steps: the most steps in one run.
        progress: whether a bar, which needs tqdm, counts the passes over the data or a sample.
        throw: whether to raise and warn outside traced code. `Fit.status` tells either way.

    Raises:
        ValueError: for invalid data, naming the first bad row.
        FitError: if there is no finite maximum, or the solver fails.
    """
    data = {"covariates": covariates, "offset": offset, "labels": labels, "missing": missing}
    template, rows, prior, constraints = read_arguments(
        model, x, prior=prior, constraints=constraints, sample_weight=sample_weight, **data
    )
    check_request(template, solver, constraints, tol, max_steps)
    settings = Settings(template._read_start(start), key, tol, max_steps)
    counter = Counter("fit", None, " passes") if progress else None
    result = fit_rows(
        template, intake.pad(rows), prior, constraints, settings, solver, None, counter
    )
    if throw and not isinstance(result.status, jax.core.Tracer):
        messages.report(
            result, rows, constrained=constraints is not None, started=start is not None
        )
    return result if rows.trials is None else with_trials_of(model, result)


def with_trials_of(template: Model, result: Fit[Model]) -> Fit[Model]:
    """Give back the `total_count` that was moved into the rows because it differs among them."""
    batch = jnp.shape(result.status)
    slots = zip(template._slots(), result.model._slots(), strict=True)
    values = [
        jnp.broadcast_to(given.value, batch + given.value.shape)
        if given.name == "total_count"
        else s.value
        for given, s in slots
    ]
    template = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, batch + leaf.shape), template)
    return dataclasses.replace(result, model=result.model._with_values(values), template=template)


def read_arguments(
    model: Any, x: Any, *, prior: Any = None, constraints: Any = None, **data: Any
) -> tuple[Any, Rows, priors.Prior | None, Any]:
    """What defines the problem, in the form that `fit_rows` takes."""
    template, rows = intake.read(model, x, **data)
    prior = priors.read_prior(prior, template)
    return template, rows, prior, priors.as_pytree(constraints, "constraints")


@program("solver", "counter")
def fit_rows(
    template: Model,
    rows: Rows,
    prior: priors.Prior | None,
    constraints: Callable[[Model], Any] | None,
    settings: Settings,
    solver: Solver | None,
    active: int | None = None,
    counter: Counter | None = None,
) -> Fit[Model]:
    """The compiled core, which never raises for the values that it is given."""
    arguments = template, rows, prior, constraints
    searches = isinstance(template, Mixture) and settings.start is None
    known = lanes.in_groups(
        functools.partial(_estimate, solver, counter),
        lax.stop_gradient((*arguments, settings, active)),
        len(rows) * max(template._row_width(rows), 1),
        uneven=searches,
    )
    known = dataclasses.replace(known, template=template)
    if counter is not None:
        known = dataclasses.replace(known, status=counter.close_after(known.status))
    names = derivatives.Estimates._fields
    estimates = lax.stop_gradient(derivatives.Estimates(*(getattr(known, n) for n in names)))
    # The derivatives take a census of their own.
    problem = pose(*arguments, presume=True).replace(active=active)
    estimates = derivatives.attach(estimates, problem, is_converged(known.status))
    return dataclasses.replace(known, **estimates._asdict())


def _estimate(
    solver: Solver | None,
    counter: Counter | None,
    template: Model,
    rows: Rows,
    prior: priors.Prior | None,
    constraints: Callable[[Model], Any] | None,
    settings: Settings,
    active: Array | None,
) -> Fit[Model]:
    """`fit_rows`, without derivatives."""
    presume = validation.can_presume(template, rows)
    problem = pose(template, rows, prior, constraints, presume)
    problem = problem.replace(active=active, counter=counter)
    if settings.start is not None:
        require_complete(settings.start)
        settings = settings._replace(start=problem.adopt(settings.start))
    outcome = _solve(problem, solver, settings)
    if presume:
        problem = problem.replace(census=finish.confirmed_census(problem, outcome))
    return as_fit(template, problem, outcome, settings.start is None and constraints is None)


def as_fit(
    template: Model,
    problem: Problem,
    outcome: Outcome,
    reorder: bool,
    unidentified: Array | None = None,
) -> Fit[Model]:
    """Judge a solver's outcome, and with `reorder` put a mixture's components in order."""
    status = finish.final_status(problem, outcome, unidentified)
    model = finish.in_canonical_order(problem, outcome.model) if reorder else outcome.model
    counts = outcome.num_steps, constrained.num_free(problem, model), problem.census.weight

    def unless_invalid(value: Array) -> Array:
        return jnp.where(status == Status.INVALID_DATA, jnp.nan, value)

    model = problem.chart(model).map(lambda slot: unless_invalid(slot.value))
    value, multipliers = jax.tree.map(unless_invalid, (outcome.log_likelihood, outcome.multipliers))
    return Fit(model, template, value, status, *counts, multipliers, problem.prior is not None)


def best_estimator(problem: Problem) -> Estimator:
    """What the model offers for these rows and this prior. `ITERATED` calls for EM."""
    template = problem.template
    if isinstance(template, Mixture):
        return Estimator.ITERATED
    estimator = template._estimator_for(problem.rows)
    if estimator is Estimator.NONE or problem.prior is None:
        return estimator
    own = passes.choose(template, problem.rows)
    conjugate = passes.with_prior(own, jax.eval_shape(problem.start), problem.prior) is own
    return estimator if conjugate else Estimator.NONE


def _solve(problem: Problem, solver: Solver | None, settings: Settings) -> Outcome:
    start, mixture = settings.start, isinstance(problem.template, Mixture)
    if solver is None and problem.constraints is None:
        estimator = best_estimator(problem)
        if estimator is Estimator.CLOSED:
            return closed_form.solve(problem, problem.start())
        solver = EM() if estimator is Estimator.ITERATED else None
    if start is None and mixture and isinstance(solver, EM):
        return finish.snap_to_edges(problem, search.solve(problem, solver, settings))
    if start is None:
        start = _default_start(problem, solver, settings)
    if isinstance(solver, EM):
        outcome = em.solve(problem, start, settings, solver.accelerate)
    elif isinstance(solver, Lagrangian) or problem.constraints is not None:
        outcome = constrained.solve(problem, start, settings)
    else:
        outcome = gradient.solve(problem, start, solver, settings)
    return finish.snap_to_edges(problem, outcome)


def _default_start(problem: Problem, solver: Solver | None, settings: Settings) -> Any:
    if not isinstance(problem.template, Mixture):
        return problem.start()
    if solver is None:
        free = problem.replace(constraints=None)
        start = search.solve(free, EM(), settings._replace(tol=None, max_steps=None)).model
    else:
        start = search.seeded_start(problem, settings.key)
    start = finish.in_canonical_order(problem, start)
    if problem.constraints is None or not start._stacked or problem.rows.labels is not None:
        return start
    if any(slot.value is not None for slot in problem.template._slots()):
        return start

    # Constraints name components by index, so start from the order that is nearest to them.
    def misfit(shift: Array) -> Array:
        coordinates = constrained.Coordinates(problem, order.rotated(start, shift))
        return jnp.sum(coordinates.residuals(coordinates.start) ** 2)

    misfits = lax.map(misfit, jnp.arange(start.num_components))
    return order.rotated(start, jnp.argmax(misfits <= 1.001 * misfits.min()))


def check_request(template: Any, solver: Any, constraints: Any, tol: Any, max_steps: Any) -> None:
    if not any(slot.is_free for slot in template._slots()):
        raise ValueError(
            f"Every parameter of this {type(template).__name__} is given, and so held. Leave out "
            "those to estimate, and pass initial values as start=."
        )
    kinds = (Newton, EM, Lagrangian, Minibatch, optax.GradientTransformation)
    if solver is not None and not isinstance(solver, kinds):
        raise TypeError(
            "solver must be Newton(), EM(), Lagrangian(), Minibatch(...) or an optax optimizer "
            f"such as optax.lbfgs(), not {solver!r}."
        )
    if constraints is not None and not isinstance(solver, Lagrangian | None):
        raise ValueError("constraints= needs solver=Lagrangian(), which is also its default.")
    for name, value in (("tol", tol), ("max_steps", max_steps)):
        if isinstance(value, int | float) and not value >= 0:
            raise ValueError(f"{name} must not be negative, but is {value}.")
