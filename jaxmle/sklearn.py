"""scikit-learn's `GaussianMixture`, fitted by jaxmle. It needs the extra `sklearn`."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

import jaxmle as jm

__all__ = ["GaussianMixture"]

_MAX_SORTED = 2**15
_FEW_STARTS = 4
"""Up to this `n_init`, the default search does at least as much."""


class GaussianMixture(mixture.GaussianMixture):
    """scikit-learn's class with jaxmle's `fit`, and with `sample_weight`.

    It has the same arguments, methods and fitted attributes. float32 data are fitted in float32
    and all others in float64, whether or not x64 is enabled. These arguments differ:

    Args:
        tol: the distance to the optimum to stop at, in standard errors.
        reg_covar: added to the variances after the fit. It is 0 by default, as the fit needs
            none: data without a maximum get a weak prior, and a `ConvergenceWarning`.
        max_iter: the most steps in one run.
        n_init: the search always makes several starts. More than 4 make it open with that many.
        init_params: has no effect, since the search uses several kinds of start.
        means_init: the only start, which replaces the search.
        weights_init: used only beside `means_init`, as is `precisions_init`.
        verbose: prints the outcome. `verbose_interval` has no effect.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 0.0,
        max_iter: int = 5000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ):
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the best maximum. A weight of 2 is the row twice, and 0 is no row."""
        self._validate_params()
        X = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        weight = _read_weight(sample_weight, len(X))
        if (count := np.count_nonzero(weight)) < self.n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {self.n_components}, "
                f"n_samples = {count}. Use fewer components."
            )
        with jax.enable_x64(X.dtype == np.float64):
            if X.size <= _MAX_SORTED:
                X, weight = _distinct(X, weight)
            fit = self._fit(X, None if np.all(weight == 1) else weight, self._start(X, weight))
            self._publish(fit)
            if self.verbose:
                print(fit._headline(), fit._scores(), sep="\n")
        if not self.converged_ and self.max_iter > 0:
            message = f"The fit had not converged after {self.n_iter_} steps. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and give the likeliest component of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        total, count = self._log_likelihood(X, sample_weight)
        return total / count

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's criterion. Lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian criterion. Lower is better."""
        total, count = self._log_likelihood(X, sample_weight)
        return -2 * total + self._n_parameters() * float(np.log(count))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        log_probs = self.score_samples(X)
        weight = _read_weight(sample_weight, len(log_probs))
        return float(weight[weight > 0] @ log_probs[weight > 0]), float(weight.sum())

    def _fit(self, X: np.ndarray, weight: np.ndarray | None, start: Any) -> jm.Fit[Any]:
        model: Any = jm.GaussianMixture(self.n_components, self.covariance_type)
        settings: dict[str, Any] = {"sample_weight": weight}
        if self.n_components == 1:
            model = model.components  # whose closed form compiles far sooner than a search
        else:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
            settings |= {
                "solver": jm.EM(self.n_init) if self.n_init > _FEW_STARTS else None,
                "start": start,
                "key": jax.random.key(seed),
                "tol": float(self.tol),
                "max_steps": int(self.max_iter),
            }
        fit = jm.fit(model, X, **settings, throw=False)
        if fit.status <= jm.Status.MAX_STEPS:
            return fit
        warnings.warn(
            "These data have no sound maximum: columns are constant or collinear, or a component "
            "rests on tied or too few rows. The fit is regularized by a weak prior. Drop columns, "
            "or use fewer components.",
            ConvergenceWarning,
            stacklevel=3,
        )
        prior = jm.NormalInverseWishart.from_data(X, self.n_components, sample_weight=weight)
        with warnings.catch_warnings(action="ignore", category=jm.ConvergenceWarning):
            return jm.fit(model, X, **settings, prior=prior)

    def _start(self, X: np.ndarray, weight: np.ndarray) -> jm.GaussianMixture | None:
        size, kind = self.n_components, self.covariance_type
        shape = size, X.shape[1]
        if self.warm_start and hasattr(self, "converged_"):
            means = _shaped(self.means_, shape, "the last fit's means_")
            last = self._matrices(self.covariances_, shape, "the last fit's covariances_")
            return jm.GaussianMixture(size, kind, weights=self.weights_, loc=means, covariance=last)
        weights = np.full(size, 1 / size) if self.weights_init is None else self.weights_init
        weights, covariance = _shaped(weights, (size,), "weights_init"), None
        if self.precisions_init is not None:
            inverse = np.linalg.inv(self._matrices(self.precisions_init, shape, "precisions_init"))
            covariance = (inverse + inverse.mT) / 2
        loc = None if self.means_init is None else _shaped(self.means_init, shape, "means_init")
        if loc is not None and covariance is None:
            nearest = loc[pairwise_distances_argmin(X, loc)]
            variances = np.average((X - nearest) ** 2, 0, weight)
            variances = np.where(variances > 0, variances, 1)
            covariance = np.eye(shape[1]) * (variances.mean() if kind == "spherical" else variances)
        start = jm.GaussianMixture(size, kind, weights=weights, loc=loc, covariance=covariance)
        return None if loc is None else start

    def _matrices(self, value: Any, shape: tuple[int, int], name: str) -> np.ndarray:
        """From scikit-learn's shape for the `covariance_type`."""
        (size, columns), kind = shape, self.covariance_type
        shapes = {"full": (*shape, columns), "tied": (columns,) * 2, "diag": shape}
        value = _shaped(value, shapes.get(kind, (size,)), name)
        return value if kind in ("full", "tied") else value.reshape(size, -1, 1) * np.eye(columns)

    def _publish(self, fit: jm.Fit[Any]) -> None:
        normals, size = getattr(fit.model, "components", fit.model), self.n_components
        self.means_ = np.array(normals.loc).reshape(size, -1)
        dtype, columns = self.means_.dtype, self.means_.shape[1]
        self.weights_ = np.array(getattr(fit.model, "weights", [1]), dtype)
        if self.covariance_type in ("full", "tied"):
            matrices = np.array(normals.covariance, float).reshape(size, columns, columns)
            covariances = matrices if self.covariance_type == "full" else matrices[0]
            covariances += self.reg_covar * np.eye(columns)
            roots = np.triu(np.linalg.inv(np.linalg.cholesky(covariances).mT))
            precisions = roots @ roots.mT
        else:
            variances = np.array(normals.variance, float).reshape(size, columns) + self.reg_covar
            covariances = variances if self.covariance_type == "diag" else variances[:, 0]
            roots, precisions = covariances**-0.5, 1 / covariances
        self.covariances_, self.precisions_cholesky_, self.precisions_ = (
            value.astype(dtype) for value in (covariances, roots, precisions)
        )
        self.converged_ = bool(fit.converged)
        self.n_iter_ = max(int(fit.num_steps), min(self.max_iter, 1))
        self.lower_bound_ = float(fit.log_likelihood) / float(fit.num_observations)
        # The compiled loop keeps no history.
        self.lower_bounds_ = ([np.nan] * self.n_iter_ + [self.lower_bound_])[1:]


def _read_weight(sample_weight: Any, size: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(size)
    weight = _shaped(sample_weight, (size,), "sample_weight")
    if np.any(weight < 0) or not weight.any():
        raise ValueError("sample_weight must have no negative weight, and not be zero everywhere.")
    return weight


def _distinct(X: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Small data have many maxima. Sorted, they lead to the same one however they were given."""
    rows, place = np.unique(X[weight > 0], axis=0, return_inverse=True)
    return rows, np.bincount(place.ravel(), weight[weight > 0])


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = check_array(value, dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}.")
    return array
