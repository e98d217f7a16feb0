"""Time jaxmle and its peers in one run, check their answers, and print the ratios.

Every library runs in a process of its own, under a timeout, and each peer at its better number of
threads. Times are the least of several warm runs, in float32.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import families, mixtures
from benchmarks.case import Case

CASES = {case.name: case for case in (*mixtures.CASES, *families.CASES)}
_SECONDS_PER_TIMING = 0.5
_TOLERANCE = 1e-4


class Result(NamedTuple):
    first_call: float
    seconds: float
    answer: Any


def measure(case: Case, library: str) -> Result:
    run = case.contenders[library](case.data())
    first, best = [], []
    for amount in case.amounts:
        times: list[float] = []
        while len(times) < 2 or (sum(times[1:]) < _SECONDS_PER_TIMING and len(times) < 200):
            start = time.perf_counter()
            answer = run(amount)
            times.append(time.perf_counter() - start)
        first.append(times[0])
        best.append(min(times))
    if len(best) == 2:
        best = [(best[1] - best[0]) / (case.amounts[1] - case.amounts[0])]
    return Result(first[0], best[0] / (1 if library == "jaxmle" else case.peer_share), answer)


def in_subprocess(case: Case, library: str, threads: int | None, timeout: float) -> Result | str:
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if threads else ()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result"
        command = [sys.executable, "-m", "benchmarks", case.name, "--worker", library, str(path)]
        environment = os.environ | dict.fromkeys(names, str(threads))
        try:
            done = subprocess.run(
                command, env=environment, timeout=timeout, capture_output=True, text=True
            )
        except subprocess.TimeoutExpired:
            return "timed out"
        if done.returncode:
            return "failed: " + (done.stderr.strip().splitlines() or ["killed"])[-1][:80]
        return Result(*pickle.loads(path.read_bytes()))


def compare(case: Case, timeout: float) -> bool:
    """Print one case, and say whether jaxmle's answer held up."""
    data, ours = case.data(), in_subprocess(case, "jaxmle", None, timeout)
    print(f"\n{case.name}")
    if isinstance(ours, str):
        print(f"  jaxmle        {ours}")
        return False
    score, ratios, sound = case.score(data, ours.answer), [], True
    print(f"  jaxmle        {ours.seconds * 1e3:11.3f} ms", end="   ")
    print(f"first call {ours.first_call:.1f} s, score {score:.5f}")
    for peer in list(case.contenders)[1:]:
        # XLA sizes its own thread pool.
        settings = (None,) if peer == "gmmx" else case.threads
        tries = [in_subprocess(case, peer, threads, timeout) for threads in settings]
        results = [result for result in tries if isinstance(result, Result)]
        if not results:
            print(f"  {peer:13} {tries[0]}")
            continue
        best = min(results, key=lambda result: result.seconds)
        gap = case.score(data, best.answer) - score
        verdict = "same answer" if abs(gap) <= _TOLERANCE else f"score {gap:+.5f}"
        sound &= not gap > _TOLERANCE and (abs(gap) <= _TOLERANCE or not case.same_answer)
        ratios.append(best.seconds / ours.seconds)
        print(f"  {peer:13} {best.seconds * 1e3:11.3f} ms {ratios[-1]:9.1f}×  {verdict}")
    if ratios:
        print(f"  over the fastest peer: {min(ratios):.1f}×", flush=True)
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on case names")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--timeout", type=float, default=45, help="seconds for each process")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        warnings.simplefilter("ignore")
        library, path = args.worker
        Path(path).write_bytes(pickle.dumps(tuple(measure(CASES[args.pattern], library))))
        return 0
    cases = [case for name, case in CASES.items() if re.search(args.pattern, name)]
    if args.list:
        print("\n".join(case.name for case in cases))
        return 0
    print(f"JAX {version('jax')}, {os.cpu_count()} cores; the score is the log-likelihood per row")
    unsound = [case.name for case in cases if not compare(case, args.timeout)]
    if unsound:
        print("\nAnswers differ in:", ", ".join(unsound))
    return int(bool(unsound) or not cases)


if __name__ == "__main__":
    sys.exit(main())
