"""The audit handles the less common variants of XGBoost, LightGBM and skops files."""

import json
from pathlib import Path

import numpy as np
import pytest
import xgboost
from scipy.stats import loguniform
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support.conversions import ROWS, audit_file, save, true_statuses
from support.zoo import NAMES, SPACE, X, Y, lightgbm_classifier, zoo_model

from unswayed import Normalizer
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump


@pytest.mark.parametrize("objective", ["binary:hinge", "multi:softmax"])
def test_an_xgboost_file_that_gives_classes_is_converted(objective, run, without_enumeration):
    options = {"objective": objective, "max_depth": 3}
    options |= {"num_class": 2} if "multi" in objective else {}
    booster = xgboost.train(options, xgboost.DMatrix(X, Y), 6)
    Path("m").write_bytes(booster.save_raw("ubj"))
    found = [row["status"] for row in audit_file(run, "m", ROWS)["rows"]]
    assert found == true_statuses(booster.predict(xgboost.DMatrix(SPACE)) == 1)


def test_a_lightgbm_file_with_a_sigmoid_for_each_class_is_converted(run, without_enumeration):
    model = lightgbm_classifier(objective="multiclassova", num_class=2).fit(X, Y)
    found = [row["status"] for row in audit_file(run, save(model), ROWS)["rows"]]
    assert found == true_statuses(model.predict(SPACE) == 1)


def test_darts_weights_are_found_where_either_version_keeps_them():
    booster = zoo_model("xgboost dart").model.get_booster()
    document = json.loads(booster.save_raw("json"))
    stored = document["learner"]["gradient_booster"]
    model = stored.get("gbtree", stored)["model"]
    weights = stored.get("weight_drop") or model.pop("weight_drop")
    margins = booster.predict(xgboost.DMatrix(SPACE), output_margin=True)
    for layout in (
        {"gbtree": {"model": model}, "weight_drop": weights},
        {"model": model | {"weight_drop": weights}},
    ):
        document["learner"]["gradient_booster"] = layout
        trees = XGBoostDump(json.dumps(document).encode()).to_trees(1, None)
        assert np.ptp(trees.score(SPACE) - margins) < 1e-5


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_pipeline(
            Normalizer({"rewrite": [{"from": ["a"], "to": ["b"]}]}, feature_names=NAMES),
            LogisticRegression(),
        ),
        lambda: model_selection.GridSearchCV(
            lightgbm_classifier(), {"max_depth": [2, 3]}, scoring="roc_auc"
        ),
        lambda: model_selection.RandomizedSearchCV(
            LogisticRegression(), {"C": loguniform(1, 9)}, n_iter=2, random_state=0
        ),
        lambda: model_selection.TunedThresholdClassifierCV(LogisticRegression(), scoring="f1"),
    ],
)
@pytest.mark.slow
def test_a_skops_file_with_a_rewrite_a_search_or_a_tuned_threshold_opens(make, run):
    model = make().fit(X, Y)
    found = [row["status"] for row in audit_file(run, save(model), ROWS)["rows"]]
    assert found == true_statuses(model.predict(SPACE) == 1)


@pytest.mark.parametrize("start", [b"binf", b""])
def test_xgboosts_old_format_is_named(start, run):
    Path("m").write_bytes(start + bytes(136) + b"\x0f" + bytes(7) + b"binary:logistic")
    result = run("audit", "m", "m", "--threat", "add")
    assert (result.status, "XGBoost's old binary format" in result.err) == (2, True)
