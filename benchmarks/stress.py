"""Default fits of generated problems, in float32 and float64, against SciPy in float64.

python -m benchmarks.stress [--problems 360] [--seed 0] [part of a case's name ...]
"""

import argparse
import collections
import operator
import zlib

import jax
import numpy as np

import jaxmle as jm
from benchmarks import stress_families, stress_models
from benchmarks.stress_reference import best_maximum, climb

CASES = stress_families.CASES + stress_models.CASES
MAX_ROWS = 256
SLACK = 0.005
"""The log-likelihood that is lost a tenth of a standard error from the maximum."""
VERDICTS = ("right", "no maximum", "refused", "lower maximum", "wrong")


def generate(case, seed, index):
    rng = np.random.default_rng([seed, zlib.crc32(case.name.encode()), index])
    return case.draw(rng, int(stress_families.between(rng, 2, MAX_ROWS + 1)))


def fit_padded(case, problem, dtype):
    """With rows of zero weight, so that one program serves every size."""

    def pad(values):
        widths = [(0, MAX_ROWS - len(values))] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, widths).astype(dtype)

    data = {} if problem.covariates is None else {"covariates": pad(problem.covariates)}
    data["sample_weight"] = pad(np.ones(len(problem.x)))
    x = case.pack(pad(problem.x))
    with jax.enable_x64(dtype is np.float64):
        return jax.device_get(jm.fit(case.model, x, start=case.start, throw=False, **data))


def estimates(case, fit):
    return [np.asarray(operator.attrgetter(name)(fit.model), float) for name in case.links]


def rounding_loss(case, problem, values, dtype):
    """The log-likelihood that two rounding errors in every parameter can cost."""
    peak, total = case.log_likelihood(problem, values), 0
    for index, value in enumerate(values):
        for entry in np.eye(value.size).reshape(-1, *value.shape):
            nudged = (value * (1 + sign * entry * np.finfo(dtype).eps) for sign in (-2, 2))
            others = ([*values[:index], new, *values[index + 1 :]] for new in nudged)
            losses = [peak - case.log_likelihood(problem, other) for other in others]
            total += max(loss if np.isfinite(loss) else 0 for loss in [*losses, 0])
    return total


def judge(case, problem, best, fit, dtype):
    """One of `VERDICTS`. `best` is the reference's maximum, or `None` if it found none."""
    if fit.status > jm.Status.BOUNDARY:
        return "no maximum" if best is None else "refused"
    values = estimates(case, fit)
    value = case.log_likelihood(problem, values)
    if not (np.isfinite(value) and case.exists(problem)):
        return "wrong"
    misreport = abs(fit.log_likelihood - value) - 1e-5 * abs(value)
    if best is not None and max(abs(best.value - value), misreport) <= SLACK:
        return "right"
    slack = SLACK + rounding_loss(case, problem, values, dtype)
    nearest = climb(case, problem, values)
    if nearest is None or nearest.value - value > slack or misreport > slack + slack**0.5:
        return "wrong"
    return "right" if best is None or best.value - value <= slack else "lower maximum"


@np.errstate(all="ignore")
def study(case, seed, count):
    """The verdicts for each dtype, with a line printed for each fit that is at fault."""
    verdicts = collections.Counter()
    for index in range(count):
        problem = generate(case, seed, index)
        best = best_maximum(case, problem)
        for dtype in (np.float32, np.float64):
            fit = fit_padded(case, problem, dtype)
            verdict = judge(case, problem, best, fit, dtype)
            verdicts[dtype.__name__, verdict] += 1
            if verdict in VERDICTS[2:]:
                about = f"{len(problem.x)} rows, {dtype.__name__}, {jm.Status(fit.status).name}"
                print(f"    {verdict}: {case.name}, problem {index}, {about}")
    return verdicts


def report(name, verdicts):
    cells = (f"{verdicts['float32', v]} / {verdicts['float64', v]}" for v in VERDICTS)
    print(f"| {name} | {verdicts.total() // 2} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--problems", type=int, default=360, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"| float32 / float64 | problems | {' | '.join(VERDICTS)} |")
    total = collections.Counter()
    for case in CASES:
        if any(name in case.name for name in options.names):
            verdicts = study(case, options.seed, round(options.problems * case.share))
            report(case.name, verdicts)
            total += verdicts
            jax.clear_caches()
    report("All", total)


if __name__ == "__main__":
    main()
