"""Certified FNR by budget, on the yardstick's tables and splits.

budgets.py budgets   one model for each split and budget, fitted for 5%
budgets.py rates     a model fitted for each rate, read at that rate alone
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import unswayed

sys.path.insert(0, str(Path(__file__).parents[2] / "shared"))
import yardstick

BUDGETS = None, 1, 5, 20, 100
RATES = 0.001, *yardstick.FPRS


def certified_fnr(parts, threat, budget, fpr):
    rules = {"add": {"budget": budget}} | ({} if threat == "add" else {"naming": threat})
    train, validation, (rows, labels) = (
        ([row["features"] for row in part], np.array([row["label"] for row in part]))
        for part in parts
    )
    detector = unswayed.Detector(rules, fpr=fpr, free_share=0).fit(*train, validation=validation)
    return yardstick.certified_fnr(labels, detector.decision_function(rows), detector.floor(rows))


def one_split(verb, task):
    warnings.simplefilter("ignore", unswayed.UnswayedWarning)
    (name, threat), seed = task
    parts = yardstick.split(yardstick.load(name), threat, seed)
    fit = partial(certified_fnr, parts, threat)
    if verb == "budgets":
        figures = {budget or "unlimited": fit(budget, 0.05) for budget in BUDGETS}
    else:
        yardstick.FPRS, figures = RATES, {}
        for budget in None, 5:
            by_fit = np.array([fit(budget, rate) for rate in RATES])
            figures[f"{budget or 'unlimited'}, for 5%"] = by_fit[RATES.index(0.05)]
            figures[f"{budget or 'unlimited'}, for each"] = by_fit.diagonal()
    return {"baseline": yardstick.baseline(parts, threat), **figures}


def main(verb):
    with ProcessPoolExecutor() as pool:
        tasks = product(yardstick.THREATS.items(), yardstick.SEEDS)
        splits = list(pool.map(partial(one_split, verb), tasks))
    shape = len(yardstick.THREATS), len(yardstick.SEEDS), -1
    figures = {key: np.reshape([split[key] for split in splits], shape) for key in splits[0]}
    print("model", *yardstick.THREATS, "ratio", "ratio at each rate", sep=" | ")
    for key, own in figures.items():
        tables = [", ".join(f"{v:.1f}" for v in table) for table in own.mean(axis=1)]
        by_rate = own.mean(axis=(0, 1)) / figures["baseline"].mean(axis=(0, 1))
        ratio = f"{own.mean() / figures['baseline'].mean():.3f}"
        print(key, *tables, ratio, by_rate.round(3), sep=" | ")
    if verb == "budgets":
        print("Points above our own unlimited detector, with the standard error over splits:")
        for budget in BUDGETS[1:]:
            gaps = (figures[budget] - figures["unlimited"]).mean(axis=2)
            cells = (f"{g.mean():+.1f} ± {g.std(ddof=1) / len(g) ** 0.5:.1f}" for g in gaps)
            print(budget, *cells, sep=" | ")


if __name__ == "__main__":
    if sys.argv[1:] not in (["budgets"], ["rates"]):
        sys.exit(__doc__)
    main(sys.argv[1])
