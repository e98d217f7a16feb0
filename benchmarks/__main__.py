"""Time jaxmle and its peers in one run, check their answers, and print the ratios.

Every library runs in a process of its own, under a timeout, and each peer at its better number of
threads. Times are the least of several warm runs, in float32.
"""

import argparse
import collections
import functools
import json
import os
import pickle
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import accelerator, families, mixtures, regressions, timing
from benchmarks.case import Case

_TOLERANCE = 1e-4


def compare(case: Case, args: argparse.Namespace, limits: tuple[float, float]) -> dict[str, Any]:
    """Print one case, and return its record."""
    print(f"\n{case.name}")
    data = case.data()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "case").write_bytes(pickle.dumps((case.contenders, data, case.amounts)))
        pythons, names = (sys.executable, *args.also), [*case.contenders][1:]
        run = functools.partial(timing.in_subprocess, folder, timeout=args.timeout)
        tries = collections.defaultdict(list)
        for _ in range(args.rounds):
            for python in pythons:
                tries[python].append(run("jaxmle", None, python=python))
            for peer in names:
                # XLA sizes its own thread pool.
                tries[peer] += [run(peer, n) for n in ((None,) if peer == "gmmx" else case.threads)]
    ours = [_fastest(tries[python]) for python in pythons]
    peers = {peer: _fastest(tries[peer]) for peer in names}

    record: dict[str, Any] = {"name": case.name, "target": case.target, "sound": False}
    if failures := [result for result in ours if isinstance(result, str)]:
        print(f"  {'jaxmle':16} {failures[0]}")
        return record
    scores = [case.score(data, result.answer) for result in ours]
    for result, score in zip(ours, scores, strict=True):
        line = f"{result.seconds * 1e3:11.3f} ms   first call {result.first_call:.1f} s"
        if case.floor is not None:
            floor = max(work / rate for work, rate in zip(case.floor(data), limits, strict=True))
            line += f", {floor / result.seconds:.0%} of the machine's limit"
        print(f"  {'jaxmle':16} {line}, score {score:.5f}")

    record["sound"], times = True, []
    for peer, result in peers.items():
        if isinstance(result, str):
            print(f"  {peer:16} {result}")
            continue
        times.append(result.seconds / case.peer_share)
        gap = case.score(data, result.answer) - min(scores)
        same = abs(gap) <= _TOLERANCE
        record["sound"] &= bool(same or not (case.same_answer or gap > 0))
        verdict = "same answer" if same else f"score {gap:+.5f}"
        print(
            f"  {peer:16} {times[-1] * 1e3:11.3f} ms {times[-1] / ours[0].seconds:9.1f}×  {verdict}"
        )
    if times:
        record["ratios"] = [min(times) / result.seconds for result in ours]
        shown = ", ".join(f"{ratio:.1f}×" for ratio in record["ratios"])
        print(f"  over the fastest peer: {shown} (target {case.target:g}×)", flush=True)
    return record


def _fastest(tries: list[timing.Result | str]) -> timing.Result | str:
    results = [result for result in tries if isinstance(result, timing.Result)]
    return min(results, key=lambda result: result.seconds, default=tries[0])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression on case names")
    parser.add_argument("--gpu", action="store_true", help="run the cases that are sized for a GPU")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each process")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each library in each case")
    parser.add_argument(
        "--also", nargs="*", default=[], metavar="PYTHON", help="time jaxmle in these too"
    )
    parser.add_argument("--save", type=Path, help="write the ratios here, for benchmarks.chart")
    args = parser.parse_args()
    cases = (
        accelerator.CASES if args.gpu else [*mixtures.CASES, *regressions.CASES, *families.CASES]
    )
    cases = [case for case in cases if re.search(args.pattern, case.name)]
    if args.list:
        print("\n".join(case.name for case in cases))
        return 0

    # Processes share the card, so none may reserve it.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    limits = timing.machine_limits()
    print(f"JAX {version('jax')}, {os.cpu_count()} cores; the score is the log-likelihood per row")
    print(f"Limits: {limits[0] / 1e9:,.0f} GFLOP/s in a product, {limits[1] / 1e9:,.0f} GB/s read")
    records = [compare(case, args, limits) for case in cases]
    if args.save:
        args.save.write_text(json.dumps(records, indent=1))
    if unsound := [record["name"] for record in records if not record["sound"]]:
        print("\nAnswers differ in:", ", ".join(unsound))
    return int(bool(unsound) or not cases)


if __name__ == "__main__":
    sys.exit(main())
