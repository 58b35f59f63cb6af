"""Rows and helpers for audits of models whose input is converted."""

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

ONE = {"add": {"budget": 1}}
STARTS = np.random.default_rng(1).choice(len(SPACE), 60, replace=False)
ROWS, ALL_MALICIOUS = SPACE[STARTS], np.ones(len(STARTS), int)


def truth(flags):
    """The status of each audited row, by enumeration from the model's verdicts on SPACE."""
    return [
        "missed" if not flags[row] else "proved" if flags[reachable(row, ONE)].all() else "evaded"
        for row in STARTS
    ]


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
    if isinstance(model, lightgbm.LGBMClassifier):
        model.booster_.save_model("m")
    elif isinstance(model, xgboost.XGBClassifier):
        Path("m").write_bytes(model.get_booster().save_raw("json"))
    elif isinstance(model, ensemble.ExtraTreesClassifier):
        Path("m").write_bytes(skl2onnx.to_onnx(model, X[:1]).SerializeToString())
    else:
        skops.io.dump(model, "m")
    return "m"
