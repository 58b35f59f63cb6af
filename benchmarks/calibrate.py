"""Measure how well `calibrate` keeps the false-positive rate (FPR) at or under its target.

python benchmarks/calibrate.py simulate          how often the true FPR exceeds the target
python benchmarks/calibrate.py files TABLE DIR   the same on benign programs

TABLE is the training data, and DIR has a folder of programs for each software package.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from speed import UNSWAYED

import unswayed
from unswayed.training.thresholds import choose_thresholds, false_positives_by_submodel

N_DRAWS = 100_000
N_SEEDS = 5
N_SPLITS = 20
# Each is a target FPR, and the confidence with which it must hold, if any.
TARGETS = (0.05, None), (0.05, 0.95), (0.01, None), (0.01, 0.95)


def simulate():
    """Count how often the true FPR exceeds the target, on simulated scores.

    The scores of the two submodels are uniform and independent, so the true FPR of any pair of
    thresholds is known.
    """
    random = np.random.default_rng(0)
    print("The last two columns give the share of draws in which the true FPR exceeds the target.")
    print("target FPR | benign samples | free share | without a confidence | at 95% confidence")
    for rate, n_samples, share in (0.001, 2995, 0), (0.001, 10_000, 0), (0.01, 5000, 0.1):
        exceeded = np.zeros(2)
        allowances = [
            false_positives_by_submodel(rate, share, n_samples, confidence)
            for confidence in (None, 0.95)
        ]
        for _ in range(N_DRAWS):
            scores = dict(zip(("core", "free"), random.random((2, n_samples)), strict=True))
            exceeded += [
                1 - np.prod([*choose_thresholds(scores, allowed).values()]) > rate
                for allowed in allowances
            ]
        print(rate, n_samples, share, *(f"{count / N_DRAWS:.2%}" for count in exceeded), sep=" | ")


def read_programs(folder):
    """Return a table of the distinct readable programs, and the package of each."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        call = UNSWAYED, "extract", folder, "--label", "0", "-o", rows
        subprocess.run(call, stderr=subprocess.DEVNULL)
        table = unswayed.read_table(rows)
    table = table[table.y == 0]
    digests = [row.sha256 for row in table.details]
    table = table[np.sort(np.unique(digests, return_index=True)[1])]
    return table, np.array([Path(name).relative_to(folder).parts[0] for name in table.ids])


def files(training, folder):
    """Calibrate on half of the packages, and count the false positives on the other half."""
    table = unswayed.read_table(training)
    benign, packages = read_programs(folder)
    names = np.unique(packages)
    random = np.random.default_rng(0)
    print(f"{len(benign):,} files of {len(names)} packages")
    print(
        "budget | threshold (target FPR, confidence) | FPR: mean, 5th to 95th percentile of runs | "
        "runs above the target | certified FNR"
    )
    for budget in None, 5:
        runs = {key: [] for key in ("as trained", *TARGETS)}
        for seed in range(N_SEEDS):
            threat = {"naming": "windows-api", "add": {"budget": budget}}
            detector = unswayed.Detector(threat, fpr=0.05, random_state=seed).fit(table)
            for _ in range(N_SPLITS):
                is_for_calibration = np.isin(packages, random.permutation(names)[::2])
                calibration_set = benign[is_for_calibration]
                held_out = benign[~is_for_calibration]
                trained_fnr = detector.validation_.certified_fnr.value
                runs["as trained"].append((detector.predict(held_out).mean(), trained_fnr))
                for target in TARGETS:
                    if len(calibration_set) * target[0] >= 3:
                        calibrated = detector.calibrate(calibration_set, *target)
                        certified_fnr = calibrated.calibration_.certified_fnr.value
                        runs[target].append((calibrated.predict(held_out).mean(), certified_fnr))
        for key, results in runs.items():
            if not results:
                print(budget, key, "too few files for this target", sep=" | ")
                continue
            fprs, certified_fnr = np.transpose(results)
            summary = "{:.1%}, {:.1%} to {:.1%}".format(
                fprs.mean(), *np.quantile(fprs, [0.05, 0.95])
            )
            above = f"{np.sum(fprs > (0.05 if key == 'as trained' else key[0]))} of {len(results)}"
            print(budget, key, summary, above, f"{certified_fnr.mean():.1%}", sep=" | ")


if __name__ == "__main__":
    warnings.simplefilter("ignore", unswayed.UnswayedWarning)
    match sys.argv[1:]:
        case ["simulate"]:
            simulate()
        case ["files", training, folder]:
            files(training, folder)
        case _:
            sys.exit(__doc__)
