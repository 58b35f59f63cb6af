"""Samples and helpers for auditing the zoo's models, and their files, under one addition."""

import json
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import skl2onnx
import skops.io
import xgboost
from sklearn import ensemble

from support.zoo import NAMES, SPACE, X, reachable

ONE_ADDITION = {"add": {"budget": 1}}
ROW_INDICES = np.random.default_rng(1).choice(len(SPACE), 60, replace=False)
ROWS = SPACE[ROW_INDICES]
ALL_MALICIOUS = np.ones(len(ROW_INDICES), int)


def true_statuses(flags):
    """Return the status of each of ROWS, by enumeration from the model's verdicts on SPACE."""

    def status(row):
        if not flags[row]:
            return "missed"
        return "proved" if flags[reachable(row, ONE_ADDITION)].all() else "evaded"

    return [status(row) for row in ROW_INDICES]


def audit_file(run, model, cells, *options):
    """Audit a model file on a CSV of malicious rows, and return the report."""
    pd.DataFrame(cells, columns=NAMES).assign(label=1).to_csv("r.csv", index=False, na_rep="?")
    Path("names").write_text("\n".join(NAMES))
    Path("t.toml").write_text("[add]\nbudget = 1")
    call = "audit", model, "r.csv", "--threat", "t.toml", "--feature-names", "names", "--json", "-"
    result = run(*call, *options)
    assert result.status == 0, result.err
    return json.loads(result.out)


def save(model):
    """Save a model in its library's format, and return the file's name. Extra trees go to ONNX."""
    if isinstance(model, lightgbm.LGBMClassifier):
        model.booster_.save_model("m")
    elif isinstance(model, xgboost.XGBClassifier):
        Path("m").write_bytes(model.get_booster().save_raw("json"))
    elif isinstance(model, ensemble.ExtraTreesClassifier):
        Path("m").write_bytes(skl2onnx.to_onnx(model, X[:1]).SerializeToString())
    else:
        skops.io.dump(model, "m")
    return "m"
