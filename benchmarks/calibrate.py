"""What `calibrate` does to false alarms.

calibrate.py simulate           how often the true rate exceeds the one asked for
calibrate.py files TABLE DIR    on harmless programs; DIR has a folder for each package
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

DRAWS, SEEDS, HALVINGS = 100_000, 5, 20
ASKED = (0.05, None), (0.05, 0.95), (0.01, None), (0.01, 0.95)


def simulate():
    """Each part's scores are uniform and independent, so the true rate of any cuts is known."""
    random = np.random.default_rng(0)
    print("rate | rows | free share | exceeded, plain | at 95% confidence")
    for rate, rows, share in (0.001, 2995, 0), (0.001, 10_000, 0), (0.01, 5000, 0.1):
        exceeded = np.zeros(2)
        alarms = [
            false_positives_by_submodel(rate, share, rows, confidence)
            for confidence in (None, 0.95)
        ]
        for _ in range(DRAWS):
            scores = dict(zip(("core", "free"), random.random((2, rows)), strict=True))
            exceeded += [
                1 - np.prod([*choose_thresholds(scores, own).values()]) > rate for own in alarms
            ]
        print(rate, rows, share, *(f"{count / DRAWS:.2%}" for count in exceeded), sep=" | ")


def programs(folder):
    """Distinct readable files, and each one's package."""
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
    """Calibrates on half of the packages, and counts false alarms on the others."""
    table, (harmless, packages) = unswayed.read_table(training), programs(folder)
    names, random = np.unique(packages), np.random.default_rng(0)
    print(f"{len(harmless):,} files of {len(names)} packages")
    print("budget | cut | false alarms: mean, 5% and 95% of runs | runs above | certified FNR")
    for budget in None, 5:
        runs = {key: [] for key in ("as trained", *ASKED)}
        for seed in range(SEEDS):
            threat = {"naming": "windows-api", "add": {"budget": budget}}
            detector = unswayed.Detector(threat, fpr=0.05, random_state=seed).fit(table)
            for _ in range(HALVINGS):
                is_cut_on = np.isin(packages, random.permutation(names)[::2])
                cut_on, others = harmless[is_cut_on], harmless[~is_cut_on]
                before = detector.validation_.certified_fnr.value
                runs["as trained"].append((detector.predict(others).mean(), before))
                for asked in ASKED:
                    if len(cut_on) * asked[0] >= 3:
                        new = detector.calibrate(cut_on, *asked)
                        missed = new.calibration_.certified_fnr.value
                        runs[asked].append((new.predict(others).mean(), missed))
        for key, own in runs.items():
            alarms, missed = np.transpose(own)
            spread = "{:.1%}, {:.1%} to {:.1%}".format(
                alarms.mean(), *np.quantile(alarms, [0.05, 0.95])
            )
            above = f"{np.sum(alarms > (0.05 if key == 'as trained' else key[0]))} of {len(own)}"
            print(budget, key, spread, above, f"{missed.mean():.1%}", sep=" | ")


if __name__ == "__main__":
    warnings.simplefilter("ignore", unswayed.UnswayedWarning)
    match sys.argv[1:]:
        case ["simulate"]:
            simulate()
        case ["files", training, folder]:
            files(training, folder)
        case _:
            sys.exit(__doc__)
