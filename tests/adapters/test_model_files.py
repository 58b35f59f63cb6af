"""The command on other libraries' model files."""

import json
import pickle
from pathlib import Path

import joblib
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from support.zoo import NAMES, X, Y, extreme, light, specimen

from unswayed import audit

THREAT = {"add": {"budget": 1, "features": list("bcdeij")}}
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture
def audited(run):
    FRAME[NAMES[::-1]].astype(int).assign(label=Y)[:80].to_csv("rows.csv", index=False)
    Path("t.toml").write_text('[add]\nbudget = 1\nfeatures = ["b", "c", "d", "e", "i", "j"]')
    Path("names.txt").write_text("\ufeff" + " \r\n".join(NAMES) + "\r\n\r\n")
    Path("names.json").write_text(json.dumps(NAMES))
    return lambda *more: run("audit", more[0], "rows.csv", "--threat", "t.toml", *more[1:])


def save(model, name):
    if name.endswith(".skops"):
        skops.io.dump(model, name)
    else:
        getattr(model, "booster_", model).save_model(name)


def assert_as_from_python(result, model, form=lambda rows: rows, **options):
    assert result.status == 0, result.err
    expected = audit(model, form(X[:80]), Y[:80], THREAT, feature_names=NAMES, **options)
    assert {"proved", "evaded"} <= set(expected.counts)
    got = [row["status"] for row in json.loads(result.out)["rows"]]
    assert got == [row.status for row in expected.rows]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (light, "m.txt"),
        (extreme, "m.json"),
        (extreme, "m.ubj"),
        *(
            (make, "m.skops")
            for make in (LogisticRegression, DecisionTreeClassifier, light, extreme)
        ),
        (lambda: HistGradientBoostingClassifier(max_iter=8), "m.skops"),
    ],
)
def test_a_model_file_brings_its_names(audited, make, name):
    model = make().fit(FRAME, Y)
    save(model, name)
    assert_as_from_python(audited(name, "--json", "-"), model)


@pytest.mark.parametrize(
    ("kind", "name", "names"),
    [
        ("lightgbm", "m.txt", "names.txt"),
        ("xgboost, sparse", "m.json", "names.json"),
        ("xgboost, stopped early", "m.json", "names.json"),
        ("forest, malware first", "m.skops", "names.txt"),
        ("boosting", "m.skops", "names.txt"),
    ],
)
def test_a_nameless_model_needs_a_file_of_names(audited, kind, name, names):
    case = specimen(kind)
    save(case.model, name)
    assert "--feature-names" in audited(name).err
    result = audited(name, "--feature-names", names, "--json", "-")
    assert_as_from_python(result, case.model, case.form)


def test_a_pipeline_with_our_normalizer_opens_from_skops(audited):
    model = specimen("normalized logistic").model
    save(model, "m.skops")
    assert_as_from_python(audited("m.skops", "--json", "-"), model)


def test_the_threshold_moves_the_cut_and_the_gate_reads_the_upper_bound(audited):
    model = light().fit(FRAME, Y)
    save(model, "m.txt")
    assert_as_from_python(audited("m.txt", "--threshold", 0.7, "--json", "-"), model, threshold=0.7)
    assert audited("m.txt", "--max-robust-fnr", 0.99).status == 0
    assert audited("m.txt", "--max-robust-fnr", 0.99, "--time-limit", 0).status == 1


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    "write",
    [
        lambda name: Path(name).write_bytes(pickle.dumps(Trap())),
        lambda name: Path(name).write_bytes(pickle.dumps(Trap(), 0)),
        lambda name: joblib.dump(Trap(), name, compress=3),
        lambda name: torch.save(Trap(), name),
    ],
)
@pytest.mark.parametrize("name", ["m.pkl", "m.skops"])
def test_a_pickle_is_refused_with_the_way_to_convert_it(audited, write, name):
    write(name)
    result = audited(name)
    assert result.status == 2
    assert "pickle" in result.err
    assert "skops.io.dump" in result.err
    assert not Path("sprung").exists()


class Unheard(LogisticRegression):
    pass


def looped():
    model = DecisionTreeClassifier(max_depth=3).fit(FRAME, Y)
    model.tree_.children_left[1] = 1
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Unheard().fit(FRAME, Y), "could run code"),
        (lambda: BaggingClassifier().fit(FRAME, Y), "cannot be checked"),
        (looped, "malformed"),
        (LogisticRegression, "not fitted"),
        (lambda: {"weights": [1]}, "cannot be audited"),
    ],
)
def test_a_skops_file_that_cannot_be_vouched_for_is_refused(audited, make, message):
    save(make(), "m.skops")
    result = audited("m.skops")
    assert (result.status, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("make", "name"),
    [(light, "m.txt"), (extreme, "m.json"), (extreme, "m.ubj"), (light, "m.skops")],
)
def test_a_file_cut_short_is_an_error(audited, make, name):
    save(make().fit(FRAME, Y), name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 3])
    result = audited(name)
    assert (result.status, f"error: {name}: " in result.err) == (2, True), result.err


def test_a_foreign_model_needs_a_threat(run, audited):
    save(light().fit(FRAME, Y), "m.txt")
    result = run("audit", "m.txt", "rows.csv")
    assert (result.status, "--threat" in result.err) == (2, True)
