"""Measure the certified FNR on ClaMP's PE headers, beside monotone LightGBM on the same splits.

python benchmarks/clamp.py              on the test rows
python benchmarks/clamp.py validation   on the validation rows, for trying out settings

The threat is ../shared/data/numeric/clamp.toml. The splits and the baseline's settings are those of
../shared/yardstick.py: 60/20/20 by distinct row, with five seeds. The baseline leaves out the
features that may change freely, and is monotone in those that may grow, so its score is its floor.
"""

import sys
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import unswayed

sys.path.insert(0, str(Path(__file__).parents[2] / "shared"))
import yardstick

TABLE = yardstick.DATA / "numeric/ClaMP_Integrated-5184.csv.gz"
THREAT = yardstick.DATA / "numeric/clamp.toml"
LABEL = "class"


def split(frame, seed):
    """Return (X, y) for training, validation and testing, with no row in two of them."""
    rows = frame.drop_duplicates()
    forms = rows.groupby(list(rows.columns.drop(LABEL)), sort=False).ngroup().to_numpy()
    order = np.random.default_rng(seed).permutation(forms.max() + 1)
    parts = np.split(order, [int(0.6 * len(order)), int(0.8 * len(order))])
    frames = [rows[np.isin(forms, part)] for part in parts]
    return [(part.drop(columns=LABEL), part[LABEL].to_numpy()) for part in frames]


def baseline(train, validation, measured, threat):
    """Return the certified FNR of monotone LightGBM in percent, at each FPR."""
    names = [name for name in train[0] if not threat.changes_of(name)]
    settings = {
        "objective": "binary",
        "monotone_constraints": [int(threat.can_add(name)) for name in names],
        "min_data_in_leaf": 3,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    train_set, validation_set = (lightgbm.Dataset(X[names], y) for X, y in (train, validation))
    stopping = lightgbm.early_stopping(50, verbose=False)
    model = lightgbm.train(settings, train_set, 1000, [validation_set], callbacks=[stopping])
    X, y = measured
    scores = model.predict(X[names], raw_score=True)
    return yardstick.certified_fnr(y, scores, scores)


def ours(train, validation, measured, threat):
    """Return the certified FNR of a detector in percent, at each FPR."""
    detector = unswayed.Detector(threat, fpr=0.05, free_share=0).fit(*train, validation=validation)
    X, y = measured
    return yardstick.certified_fnr(y, detector.decision_function(X), detector.floor(X))


def main(rows="test"):
    warnings.simplefilter("ignore", unswayed.UnswayedWarning)
    frame = pd.read_csv(TABLE)
    threat = unswayed.Threat.load(THREAT)
    splits = [split(frame, seed) for seed in yardstick.SEEDS]
    measured = {"validation": 1, "test": 2}[rows]
    print(f"Certified FNR in percent on the {rows} rows, at an FPR of {yardstick.FPRS}.")
    means = []
    for learner in baseline, ours:
        fnrs = [learner(*parts[:2], parts[measured], threat) for parts in splits]
        print(f"{learner.__name__:9}", np.mean(fnrs, axis=0).round(1), flush=True)
        means.append(np.mean(fnrs))
    print(f"Our mean is {means[1] / means[0]:.3f} of the baseline's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
