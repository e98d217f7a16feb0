"""Memory, accuracy and rate on large data: in memory, and streamed. It needs Linux's /proc.

Each measurement has a process of its own. Streamed rows are stretches of random length from a
pool of random numbers, so generating them costs nothing and their float64 sums are known.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmle as jm

_POOL_SIZE = 2**23
_MEANS, _WEIGHTS = np.array([96.0, 100.0, 105.0]), [0.2, 0.5, 0.3]
MODELS = {"Normal": jm.Normal(), "mixture of 3": jm.Mixture(jm.Normal(), 3)}


def pool() -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(rng.choice(_MEANS, _POOL_SIZE, p=_WEIGHTS)).astype(np.float32)


def stretches(rows: int) -> Iterator[slice]:
    rng = np.random.default_rng(1)
    while rows:
        length = min(int(rng.integers(1, 2**20)), rows)
        first = int(rng.integers(_POOL_SIZE - length))
        yield slice(first, first + length)
        rows -= length


def resident_bytes(field: str) -> int:
    """`VmRSS` is the memory now, and `VmHWM` the most so far."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def seconds(function: Callable[[], Any]) -> float:
    """The least of two runs, after one that compiles."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return min(times[1:])


def working_memory(rows: int, count: int) -> tuple[float, float]:
    """A mixture fit's buffers, and its growth in resident memory, in units of the data."""
    rng = np.random.default_rng(0)
    centres = 4 * rng.standard_normal((count, 8), np.float32)
    x = rng.standard_normal((rows, 8), np.float32) + centres[rng.integers(count, size=rows)]
    x = jax.block_until_ready(jax.device_put(x))
    fit = jax.jit(lambda x: jm.fit(jm.GaussianMixture(count), x, max_steps=1)).lower(x).compile()
    Path("/proc/self/clear_refs").write_text("5")  # VmHWM starts again from VmRSS
    before = resident_bytes("VmRSS")
    jax.block_until_ready(fit(x))
    growth = resident_bytes("VmHWM") - before
    return fit.memory_analysis().temp_size_in_bytes / x.nbytes, growth / x.nbytes


def streamed(name: str, rows: int) -> tuple[Any, int, float, int]:
    """The default fit, its passes, the seconds of a warm pass, and the peak resident memory."""
    values, starts = pool(), []

    def batches() -> Iterator[np.ndarray]:
        starts.append(time.perf_counter())
        return (values[part] for part in stretches(rows))

    fit = jax.device_get(jm.fit_stream(MODELS[name], batches))
    peak, passes, ends = resident_bytes("VmHWM"), len(starts), []
    if name == "Normal":
        return fit, passes, seconds(lambda: jm.fit_stream(MODELS[name], batches)), peak
    steps = {"start": fit.model, "tol": 0, "max_steps": 2, "throw": False}
    jm.fit_stream(
        MODELS[name], batches, callback=lambda _: ends.append(time.perf_counter()), **steps
    )
    return fit, passes, min(np.diff(ends)), peak


def in_memory(name: str, rows: int) -> tuple[float, float]:
    """The seconds of the default fit and of one pass, with the rows already on the device."""
    x, model = jax.device_put(np.resize(pool(), rows)), MODELS[name]
    whole = seconds(lambda: jm.fit(model, x))
    if name == "Normal":
        return whole, whole
    steps = {"start": jm.fit(model, x).model, "tol": 0, "throw": False}
    one, four = (seconds(lambda n=n: jm.fit(model, x, max_steps=n, **steps)) for n in (1, 4))
    return whole, (four - one) / 3


def errors(fit: Any, rows: int) -> tuple[float, float]:
    """Relative to float64 sums at the estimate: of the parameters, and of the log-likelihood."""
    counts = np.zeros(_POOL_SIZE + 1)
    for part in stretches(rows):
        counts[[part.start, part.stop]] += 1, -1
    x, counts = pool().astype(float), np.cumsum(counts)[:-1]
    normals = getattr(fit.model, "components", fit.model)
    ours = np.array([getattr(fit.model, "weights", 1), normals.loc, normals.scale], float)
    weights, loc, scale = ours.reshape(3, -1, 1)
    joint = weights * np.exp(-(((x - loc) / scale) ** 2) / 2) / (scale * np.sqrt(2 * np.pi))
    shares = joint / joint.sum(0) * counts
    sizes = shares.sum(1)
    means = shares @ x / sizes
    exact = [sizes / rows, means, np.sqrt((shares * (x - means[:, None]) ** 2).sum(1) / sizes)]
    log_likelihood = counts @ np.log(joint.sum(0))
    return np.abs(ours.reshape(3, -1) / exact - 1).max(), abs(
        fit.log_likelihood / log_likelihood - 1
    )


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def show_memory(rows: int) -> None:
    print(f"\nGaussianMixture(K) on {rows:,} × 8, beyond the data and in units of them")
    for count in (2, 16, 64):
        buffers, growth = apart(working_memory, rows, count)
        print(f"  K = {count:2}: buffers {buffers:.2f}, growth in resident memory {growth:.2f}")


def show_times(name: str, sizes: list[int]) -> float:
    """Returns the seconds for each row of a pass, at the largest size."""
    print(f"\n{name} in memory")
    for rows in sizes:
        whole, one = apart(in_memory, name, rows)
        print(f"  {rows:13,} rows: fit {whole:.4f} s, pass {1e9 * one / rows:.2f} ns a row")
    return one / rows


def show_stream(name: str, rows: int, in_memory_time: float | None) -> None:
    fit, passes, one, peak = apart(streamed, name, rows)
    print(f"\n{name} streamed: {rows:,} rows, {passes} passes, {jm.Status(fit.status).name}")
    print(f"  peak resident memory {peak / 1e9:.2f} GB")
    print(
        "  error against float64: parameters {:.1e}, log-likelihood {:.1e}".format(
            *errors(fit, rows)
        )
    )
    share = f", {in_memory_time * rows / one:.0%} of the rate in memory" if in_memory_time else ""
    print(f"  pass {1e9 * one / rows:.2f} ns a row{share}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of memory, times and stream; by default all")
    parser.add_argument("--shrink", type=int, default=1, help="divide the numbers of rows by this")
    options = parser.parse_args()
    parts = options.parts or ("memory", "times", "stream")
    print(f"JAX {version('jax')}, float32")
    if "memory" in parts:
        show_memory(4 * 10**6 // options.shrink)
    for name in MODELS:
        sizes = [10**power // options.shrink for power in (6, 7, 8)]
        in_memory_time = show_times(name, sizes) if "times" in parts else None
        if "stream" in parts:
            show_stream(name, 10**9 // options.shrink, in_memory_time)


if __name__ == "__main__":
    main()
