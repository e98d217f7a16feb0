"""Mixtures of multivariate normals."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle._core import arrays, guards
from jaxmle._core.node import Slot, show, static
from jaxmle._families import conditioning
from jaxmle._families.multivariate_normal import MultivariateNormal
from jaxmle._models.mixture import Mixture, posterior
from jaxmle._models.structure import Structure

_ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
_MAX_SHOWN = 256
_CODES = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"]
_CODES += ["VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"]


class GaussianMixture(Mixture):
    """A `Mixture` of `MultivariateNormal` components.

    Args:
        num_components: K.
        covariance_type: `"full"`, `"tied"`, `"diag"`, `"spherical"`, or one of mclust's 14 codes
            from `"EII"` to `"VVV"`.
        weights: (K,); this and the next two are held where given.
        loc: (K, D), or (D,) for all components.
        covariance: (K, D, D), or (D, D) for all components.
    """

    covariance_type: str = static(default="full")

    def __init__(
        self,
        num_components: int,
        covariance_type: str = "full",
        *,
        weights: Any = None,
        loc: Any = None,
        covariance: Any = None,
    ):
        code = _ALIASES.get(covariance_type, covariance_type)
        if code not in _CODES:
            raise ValueError(
                f"covariance_type must be one of {', '.join([*_ALIASES, *_CODES])}, "
                f"not {covariance_type!r}."
            )
        storage = "spherical" if code[1] == "I" else "diag" if code[2] == "I" else "full"
        vars(self).update(covariance_type=covariance_type)
        super().__init__(
            MultivariateNormal(loc, covariance, covariance_type=storage),
            num_components,
            weights=weights,
            shared=() if "V" in code else ("covariance",),
        )

    def __repr__(self) -> str:
        values = {"weights": self.weights, "loc": self.components.loc}
        # Whole matrices are built from stored diagonals only while they are small.
        stored = self.components._covariance
        is_small = jnp.size(0 if stored is None else stored) <= _MAX_SHOWN
        values["covariance"] = self.components.covariance if is_small else stored
        given = "".join(f", {name}={show(v)}" for name, v in values.items() if v is not None)
        return f"GaussianMixture({self.num_components}, {self.covariance_type!r}{given})"

    def marginal(self, columns: int | Sequence[int]) -> "GaussianMixture":
        """The mixture of these columns alone."""
        loc, covariance = self.components.loc, self.components.covariance
        return self._of_columns(self._indices(columns), self.weights, loc, covariance)

    def conditional(self, columns: int | Sequence[int], values: Any) -> "GaussianMixture":
        """The mixture of the other columns, given that these have these values."""
        given, normals = self._indices(columns), self.components
        rest = np.setdiff1d(np.arange(normals.loc.shape[-1]), given)
        values = jnp.ravel(arrays.as_array(values, "values"))
        if len(values) != len(given) or not len(rest):
            raise ValueError("Give one value for each of the columns, and leave one column free.")
        row = jnp.full_like(normals.loc[:1], jnp.nan).at[0, given].set(values)
        each = jax.vmap(conditioning.condition, (0, 0, None))(normals.loc, normals.covariance, row)
        weights = posterior(self.weights, each.log_prob[:, 0])[1]
        loc = normals.loc + each.deviation[:, 0]
        return self._of_columns(rest, weights, loc, each.covariance[:, 0])

    def _indices(self, columns: int | Sequence[int]) -> np.ndarray:
        guards.require_complete(self)
        self._require_single()
        indices = np.arange(self.components.loc.shape[-1])[np.atleast_1d(columns)]
        if len(set(indices)) < len(indices):
            raise ValueError(f"columns names a column twice: {columns}.")
        return indices

    def _of_columns(
        self, columns: np.ndarray, weights: Array, loc: Array, covariance: Array
    ) -> "GaussianMixture":
        # Equal volumes, shapes and orientations do not survive the loss of columns.
        kind = self.covariance_type if self.shared else self.components.covariance_type
        block = covariance[:, columns[:, None], columns]
        return GaussianMixture(
            self.num_components, kind, weights=weights, loc=loc[:, columns], covariance=block
        )

    @property
    def _structure(self) -> Structure | None:
        """For the codes that are neither wholly shared nor wholly free."""
        code = _ALIASES.get(self.covariance_type, self.covariance_type)
        return Structure(*code) if "E" in code and "V" in code else None

    @property
    def _compares_columns(self) -> bool:
        structure = self._structure
        rotates = structure is not None and structure.orientation not in ("I", structure.shape)
        return rotates or super()._compares_columns

    def _ties(self, slot: Slot) -> bool:
        return slot.name == "covariance" and bool(self.shared or self._structure)

    def _slots(self) -> list[Slot]:
        return [
            slot._replace(domain=self._structure)
            if slot.name == "covariance" and self._structure
            else slot
            for slot in super()._slots()
        ]
