"""Timing one library on one case, in a process of its own.

Run as a module, this is that process: python -m benchmarks.timing LIBRARY FOLDER
"""

import os
import pickle
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.case import Run

_SECONDS_PER_TIMING = 0.5
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Result(NamedTuple):
    first_call: float
    seconds: float
    answer: Any


def measure(run: Run, amounts: tuple[int, ...] = (1,)) -> Result:
    first, best = [], []
    for amount in amounts:
        times: list[float] = []
        while len(times) < 2 or (sum(times[1:]) < _SECONDS_PER_TIMING and len(times) < 200):
            start = time.perf_counter()
            answer = run(amount)
            times.append(time.perf_counter() - start)
        first.append(times[0])
        best.append(min(times))
    if len(best) == 2:
        best = [(best[1] - best[0]) / (amounts[1] - amounts[0])]
    return Result(first[0], best[0], answer)


def in_subprocess(
    folder: Path, library: str, threads: int | None, timeout: float, python: str = sys.executable
) -> Result | str:
    """`folder` holds the pickled contenders, data and amounts, in a file named `case`."""
    command = [python, "-m", "benchmarks.timing", library, str(folder)]
    environment = os.environ | dict.fromkeys(_THREAD_VARIABLES if threads else (), str(threads))
    try:
        done = subprocess.run(
            command, env=environment, timeout=timeout, capture_output=True, text=True
        )
    except subprocess.TimeoutExpired:
        return "timed out"
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line]
        return "failed: " + (errors or ["killed"])[-1][:100]
    return Result(*pickle.loads((folder / "result").read_bytes()))


def machine_limits() -> tuple[float, float]:
    """Float32 operations per second in a matrix product, and bytes read per second."""
    import jax
    import jax.numpy as jnp

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    tall = jnp.tile(matrix, (8, 1))
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    squaring = measure(lambda _: product(matrix, matrix).block_until_ready())
    reading = measure(lambda _: product(tall, matrix[0]).block_until_ready())
    return 2 * size**3 / squaring.seconds, tall.nbytes / reading.seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    library, folder = sys.argv[1], Path(sys.argv[2])
    contenders, data, amounts = pickle.loads((folder / "case").read_bytes())
    result = measure(contenders[library](data), amounts)
    (folder / "result").write_bytes(pickle.dumps(tuple(result)))
