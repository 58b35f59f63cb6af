"""Tests that labels are read as their author meant them, or that ambiguity is reported."""

from pathlib import Path

import numpy as np
import pytest
from support.misreads import FRAME, LABELS, NAMES, convert_text

from unswayed import Detector, UnswayedError, UnswayedWarning, audit, read_table


@pytest.fixture(scope="module")
def model():
    return Detector(fpr=0.1).fit(FRAME, LABELS)


def read_labels(run, labels, *options):
    """Return what a column of labels is read as, or the error message if it is refused."""
    result = convert_text(run, "label,a\n" + "".join(f"{label},1\n" for label in labels), *options)
    return [row.get("label") for row in result.lines] if result.status == 0 else result.err


def test_labels_that_may_mean_something_else_get_a_warning(run, model):
    Path("a.csv").write_text("label,a\n0,1\n")
    Path("b.csv").write_text("label,a\ntrojan,1\nworm,1\n")
    for files in ("a.csv", "b.csv"), ("b.csv", "a.csv"):
        with pytest.warns(UnswayedWarning, match="'worm' is read as benign"):
            read_table(files, positive="trojan")
    assert (
        "--positive 0" in convert_text(run, "is_benign,a\n1,1\n", "--label-column", "is_benign").err
    )
    with pytest.warns(UnswayedWarning, match="label -1 are unlabelled"):
        audit(model, FRAME, 2 * LABELS - 1)
    with pytest.warns(UnswayedWarning, match="of its validation malware"):
        model.calibrate(FRAME[LABELS == 1], 0.05)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["1", "0", "NA", "?", "unknown"], "", [1, 0, None, None, None]),
        (["S", "NA", "B"], "--positive S", [1, None, 0]),
        (["1", "-1"], "--positive 1", [1, 0]),
        (["1", "-1"], "--positive -1", [0, 1]),
        (["1", "0"], "--positive 0", [0, 1]),
        (["1", "2"], "--positive 2", [0, 1]),
        (["trojan", "benign", "malware"], "--positive trojan", [1, 0, 1]),
        (["trojan", "malware"], "--positive trojan", [1, 1]),
        (["attack", "normal"], "", [1, 0]),
        (["1", "0", "-1"], "--positive 1 --negative 0", [1, 0, None]),
        (["S", "B", "0"], "--positive S --negative B", [1, 0, 0]),
    ],
)
def test_labels_are_read_as_the_options_say(labels, options, expected, run):
    assert read_labels(run, labels, *options.split()) == expected


@pytest.mark.parametrize("labels", [["1", "0", "-1"], ["-1", "1", "0"], ["1", "benign", "worm"]])
def test_a_third_label_is_never_benign(labels, run):
    message = read_labels(run, labels, "--positive", "1")
    assert all(f"'{label}'" in message for label in labels)
    assert "--negative" in message


def test_each_file_may_have_its_own_benign_label_but_not_minus_one_beside_zero(run):
    for name, labels in ("a", "S B"), ("b", "1 0"), ("c", "1 -1"):
        Path(f"{name}.csv").write_text("label,a\n" + "".join(f"{x},1\n" for x in labels.split()))
    assert read_table("a.csv", "b.csv", positive="S").y.tolist() == [1, 0, 1, 0]
    with pytest.raises(UnswayedError, match="only one can be taken as benign"):
        read_table("b.csv", "c.csv", positive=1)


def test_minus_one_can_be_the_malicious_label_of_svmlight(run):
    Path("t.names").write_text("a\nb\n")
    result = convert_text(run, "-1 1:1\n1 2:1\n", "--positive", "-1", name="t.svm")
    assert [row["label"] for row in result.lines] == [1, 0]


def test_fit_does_not_certify_the_benign_class():
    with pytest.raises(UnswayedError, match="y == 'attack'"):
        Detector().fit(FRAME, np.where(LABELS, "attack", "normal"))
    with pytest.warns(UnswayedWarning, match="'adware', 'fine' the second counts as malicious"):
        Detector(fpr=0.1).fit(FRAME, np.where(LABELS, "adware", "fine"))


def test_the_label_and_id_columns_are_reported_with_any_doubts(run):
    assert (
        "the label column is 'Class'; the id column is 'MD5'"
        in convert_text(run, "MD5,a,Class\nx,1,0\n").err
    )
    words = "spam,free,class,call\n1,1,0,1\n0,0,1,1\n"
    assert "'spam', 'class' could each be the label" in convert_text(run, words).err
    result = convert_text(run, words, "--label-column", "spam")
    assert [(r["label"], r["features"]) for r in result.lines] == [
        (1, ["free", "call"]),
        (0, ["class", "call"]),
    ]
    assert "between feature columns" in convert_text(run, "junk,a,y,b\n1,1,0,1\n").err
    assert "If 'Result' is the label" in convert_text(run, "a,b,Result\n1,0,1\n").err
    assert convert_text(run, "a,b,CLASS_LABEL\n1,0,1\n").lines[0]["label"] == 1
    assert convert_text(run, "label,spam,a\n0,1,0\n").lines[0]["features"] == ["spam"]


@pytest.mark.parametrize("copy", [LABELS, 1 - LABELS])
def test_a_feature_that_equals_the_label_gets_a_warning(copy, run):
    table = FRAME[NAMES[:2]].assign(verdict2=copy)
    for label, name in enumerate(["good.csv", "bad.csv"]):
        table[label == LABELS].to_csv(name, index=False)
    call = "train", "--benign", "good.csv", "--malicious", "bad.csv", "--threat", "add", "-o", "m"
    assert "'verdict2' equals the label" in run(*call).err
    assert "equals the label" not in run(*call, "--ignore-column", "verdict2").err
