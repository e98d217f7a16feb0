"""A model with its data on the host, and the model's parts that a figure shows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core.rows import Rows
from jaxmle._families.beta import Beta
from jaxmle._families.binomial import Binomial
from jaxmle._families.dirichlet import Dirichlet
from jaxmle._families.multinomial import Multinomial
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._families.multivariate_student_t import MultivariateStudentT
from jaxmle._families.normal import Normal
from jaxmle._families.student_t import StudentT
from jaxmle._families.von_mises import VonMises
from jaxmle._models.independent import Independent
from jaxmle._models.mixture import Mixture
from jaxmle._numerics import trees
from jaxmle._report.plots import canvas

GRID_SIZE = 512
"""Curves are computed at this many points at a time, so that all share a compiled program."""
MAX_POINTS = 5000

_CONDITIONS = 256


class Part(NamedTuple):
    """A mixture's component, or any other model whole."""

    weight: float
    model: Any


class Scene(NamedTuple):
    model: Any
    parts: list[Part]
    """Empty for a column whose own distribution is unknown."""
    rows: Rows
    """NumPy arrays, with a positive weight in every row, and its likeliest part as its label."""
    name: str

    @property
    def is_discrete(self) -> bool:
        if self.model._is_opaque:
            return bool(np.all(self.rows.x % 1 == 0))
        return all(part.model.support.discrete for part in self.parts or [Part(1, self.model)])

    @property
    def is_circular(self) -> bool:
        return any(isinstance(part.model, VonMises) for part in self.parts)

    @property
    def is_conditional(self) -> bool:
        """Whether each row has a distribution of its own."""
        return self.rows.covariates is not None or self.rows.trials is not None

    def column(self, index: int, name: str) -> "Scene":
        """One of several columns, in the rows where it is observed."""
        parts = [Part(weight, marginal(model, index)) for weight, model in self.parts]
        parts = parts if all(part.model is not None for part in parts) else []
        parts = parts_of(parts[0].model) if len(parts) == 1 else parts
        rows = self.rows.replace(x=self.rows.x[:, index], marginalize=False)
        return Scene(self.model, parts, rows.take(~np.isnan(rows.x)), name)

    def thinned(self, size: int = MAX_POINTS) -> "Scene":
        """With few enough rows to draw each."""
        kept = np.random.default_rng(0).choice(len(self.rows), min(size, len(self.rows)), False)
        return self._replace(rows=self.rows.take(np.sort(kept)))

    def curves(self, grid: np.ndarray, survival: bool = False) -> np.ndarray:
        """Each part's weighted density or survival, averaged over the covariates and trials."""
        rows = self.thinned(_CONDITIONS if self.is_conditional else 1).rows.replace(labels=None)
        blocks = np.resize(grid, (-(-len(grid) // GRID_SIZE), GRID_SIZE)).astype(rows.dtype)
        values = [
            [weight * np.asarray(_average(model, rows, block, survival)) for block in blocks]
            for weight, model in self.parts
        ]
        return np.reshape(values, (-1, blocks.size))[:, : len(grid)]

    def colours(self) -> Any:
        """For each row, that of its component."""
        return list(map(canvas.colour, self.rows.labels)) if len(self.parts) > 1 else "0.55"

    def style(self, index: int) -> dict[str, str]:
        """Of a part."""
        if len(self.parts) == 1:
            return {"color": canvas.MODEL, "label": "model"}
        return {"color": canvas.colour(index), "label": f"component {index}"}

    def draw_curves(self, ax: Any, grid: np.ndarray, curves: np.ndarray, **style: Any) -> None:
        """Each part's, and their sum."""
        for index, curve in enumerate(curves):
            ax.plot(grid, curve, **self.style(index), **style)
        if len(curves) > 1:
            ax.plot(grid, curves.sum(0), c=canvas.MODEL, label="model", **{"ls": "--"} | style)


def parts_of(model: Any) -> list[Part]:
    if not isinstance(model, Mixture):
        return [Part(1.0, model)]
    return [Part(float(weight), _component(model, k)) for k, weight in enumerate(model.weights)]


def quantiles(x: np.ndarray, weight: np.ndarray, levels: Any) -> np.ndarray:
    return np.quantile(x, levels, weights=weight.astype(float), method="inverted_cdf")


def with_trials(model: Any, trials: Any) -> Any:
    """The model with the `total_count` of each row, which `intake.read` moved into the rows."""
    if trials is None:
        return model
    return model._with_values(
        [trials if s.name == "total_count" else s.value for s in model._slots()]
    )


def _component(model: Any, index: int) -> Any:
    if not model._stacked:
        return model.components[index]
    # A leading axis of one entry stands for every column.
    return jax.tree.map(lambda leaf: leaf[min(index, len(leaf) - 1)], model.components)


def marginal(model: Any, index: int) -> Any:
    """The distribution of one column; `None` for a user's family."""
    match model:
        case Independent():
            return _component(model, index)
        case MultivariateNormal():
            return Normal(model.loc[index], np.sqrt(model.variance)[index])
        case MultivariateStudentT():
            return StudentT(model.df, model.loc[index], np.sqrt(model.scale_matrix[index, index]))
        case Dirichlet():
            return Beta(model.concentration[index], np.delete(model.concentration, index).sum())
        case Multinomial():
            return Binomial(0, model.probs[index])._replace(total_count=model.total_count)
    return None


@jax.jit(static_argnames="survival")
def _average(model: Any, rows: Rows, points: Array, survival: bool) -> Array:
    def at(point: Array) -> Array:
        x = jnp.full(len(rows), point, rows.x.dtype)
        bounds = (x, jnp.full_like(x, np.inf)) if survival else None
        moved = rows.replace(x=x, bounds=bounds)
        return rows.mean(jnp.exp(trees.cast(model, rows.dtype)._log_probs(moved)))

    return jax.vmap(at)(points)
