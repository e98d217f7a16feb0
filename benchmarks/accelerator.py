"""Cases that are sized for a GPU, with every peer on the same card: python -m benchmarks --gpu"""

import functools
import os
from typing import Any

from benchmarks import mixtures
from benchmarks.case import Case, Run
from benchmarks.mixtures import Data

_NUM_SMALL, _NUM_LOOPED, _SMALL_STEPS = 100_000, 50, 20


def _on_card(array: Any) -> Any:
    import torch

    return torch.as_tensor(array, device="cuda")


def _sklearn_model(data: Data, **options: Any) -> Any:
    os.environ["SCIPY_ARRAY_API"] = "1"
    import sklearn
    from sklearn.mixture import GaussianMixture

    sklearn.set_config(array_api_dispatch=True)
    return GaussianMixture(
        data.size, covariance_type=data.covariance_type, init_params="random_from_data", **options
    )


def _sklearn_answer(model: Any) -> Any:
    return tuple(a.cpu().numpy() for a in (model.weights_, model.means_, model.covariances_))


def _sklearn_steps(data: Data) -> Run:
    start = map(_on_card, (data.weights, data.means, data.covariances))
    names = "weights_init", "means_init", "precisions_init"
    model, x = _sklearn_model(data, tol=0, **dict(zip(names, start, strict=True))), _on_card(data.x)
    return lambda steps: _sklearn_answer(model.set_params(max_iter=steps).fit(x))


def _sklearn_loop(data: Data) -> Run:
    model, x = _sklearn_model(data, random_state=0), _on_card(data.x[:_NUM_LOOPED])
    return lambda _: tuple(zip(*(_sklearn_answer(model.fit(one)) for one in x), strict=True))


def _pomegranate_steps(data: Data) -> Run:
    import torch

    torch.set_default_device("cuda")
    return mixtures.pomegranate_steps(data)


def _gmmx_lanes(data: Data) -> Run:
    """gmmx has no loop-free start, so it is given the true means, nearly."""
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    start = GaussianMixtureModelJax.from_squeezed(data.means, data.covariances, data.weights)
    fitter, x = EMFitter(max_iter=_SMALL_STEPS, tol=0.0), jax.device_put(data.x)

    def fit(x: Any) -> Any:
        model = fitter.fit(x, start).gmm
        return model.weights.ravel(), model.means[0, ..., 0], model.covariances.values[0]

    batched = jax.jit(jax.vmap(fit))
    return lambda _: jax.device_get(batched(x))


def _jaxmle_lanes(data: Data) -> Run:
    run = mixtures.jaxmle_steps(data)
    return lambda _: run(_SMALL_STEPS)


_STEPS = {"jaxmle": mixtures.jaxmle_steps, "scikit-learn": _sklearn_steps}
_STEPS |= {"pomegranate": _pomegranate_steps, "gmmx": mixtures.gmmx_steps}
_small = functools.partial(mixtures.small_sets, _NUM_SMALL)
_ON_CARD: dict[str, Any] = {"target": 3, "threads": (None,)}
CASES = [
    mixtures.step_case("step", _STEPS, 10_000_000, 16, 64, **_ON_CARD),
    mixtures.step_case("step spherical", _STEPS, 1_000_000, 128, 1024, "spherical", **_ON_CARD),
    Case(
        f"{_SMALL_STEPS} steps on {_NUM_SMALL} sets",
        _small,
        {"jaxmle": _jaxmle_lanes, "gmmx": _gmmx_lanes},
        mixtures.score,
        **_ON_CARD,
    ),
    Case(
        f"default on {_NUM_SMALL} sets",
        _small,
        {"jaxmle": mixtures.jaxmle_default, "scikit-learn": _sklearn_loop},
        mixtures.score,
        peer_share=_NUM_LOOPED / _NUM_SMALL,
        same_answer=False,
        **_ON_CARD,
    ),
]
