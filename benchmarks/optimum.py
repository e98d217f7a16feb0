"""How often a default Gaussian mixture fit reaches the best known optimum, over 20 seeds.

python -m benchmarks.optimum
"""

import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.mixture import GaussianMixture

import jaxmle as jm

_SEEDS = range(20)
_SKLEARN_TYPES = {"VVV": "full", "V": "full", "EEE": "tied", "E": "tied"}
_SKLEARN_TYPES |= {"VVI": "diag", "VII": "spherical"}


def _tally(fit: Any, best: float) -> tuple[int, float]:
    fit(0)
    start = time.perf_counter()
    hits = sum(abs(float(fit(seed)) - best) <= 0.1 for seed in _SEEDS)
    return hits, (time.perf_counter() - start) / len(_SEEDS) * 1e3


def _row(name: str, case: dict[str, Any], model: Any, x: np.ndarray) -> tuple[int, int | None]:
    def ours(seed: int) -> Any:
        return jm.fit(model, x, key=jax.random.key(seed)).log_likelihood

    def theirs(seed: int) -> float:
        points, kind = x.reshape(len(x), -1), _SKLEARN_TYPES[case["covariance"]]
        peer = GaussianMixture(case["components"], covariance_type=kind, random_state=seed)
        return peer.fit(points).score(points) * len(x)

    hits, milliseconds = _tally(ours, case["log_likelihood"])
    line, peer_hits = f"{name:24} {hits:6} {milliseconds:8.1f}", None
    if case["covariance"] in _SKLEARN_TYPES:
        peer_hits, milliseconds = _tally(theirs, case["log_likelihood"])
        line += f" {peer_hits:14} {milliseconds:8.1f}"
    print(line, flush=True)
    return hits, peer_hits


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import reference

    print(f"{'':24} jaxmle       ms   scikit-learn       ms")
    rows = [
        _row(name, case, reference.template(name), reference.read(name)[0])
        for name, case in reference.CASES.items()
        if case["kind"] == "mixture" and case["family"].endswith("Normal") and "covariance" in case
    ]
    for library, column in zip(("jaxmle", "scikit-learn"), zip(*rows, strict=True), strict=True):
        hits = [count for count in column if count is not None]
        print(f"{library}: {sum(hits)} of {len(hits) * len(_SEEDS)} runs")


if __name__ == "__main__":
    main()
