"""Draw the ratios that `python -m benchmarks --save RATIOS` wrote, beside their targets.

python -m benchmarks.chart RATIOS docs/benchmarks.svg "JAX 0.10.2" "JAX 0.12.2"
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def draw(source: str, target: str, *labels: str) -> None:
    """`labels` name the interpreters that jaxmle was timed in."""
    records = [record for record in json.loads(Path(source).read_text()) if "ratios" in record]
    records = [
        r for r in records if r["target"] != 2 or not r["name"].startswith(("small", "large"))
    ]
    places, ratios = np.arange(len(records)), np.array([record["ratios"] for record in records])
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.28 * len(records)), layout="constrained")
    for column, label, marker in zip(ratios.T, labels, "os", strict=False):
        axes.plot(column, places, marker, label=label, alpha=0.8)
    axes.plot([record["target"] for record in records], places, "k|", markersize=12, label="target")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_yticks(places, [record["name"] for record in records])
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(records), -1))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(*sys.argv[1:])
