"""Audits on values in forms of input that are easy to rebuild wrongly.

In each case the model flags the sample and calls a reachable one benign, so a proof would be false.
"""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from unswayed import UnswayedError, audit
from unswayed.verifiers.values.trees.pruning import prune
from unswayed.verifiers.values.trees.search import search
from unswayed.verifiers.values.trees.shrinking import shrink

ADD = {"add": {"features": ["a"]}}


def change(**rule):
    return {"change": [{"features": ["a"], **rule}]}


def assert_evaded(model, sample, threat, reachable):
    assert (model.predict(sample), model.predict(reachable)) == (1, 0)
    [row] = audit(model, sample, [1], threat, feature_names=["a", "b"]).rows
    assert row.status == "evaded"


def test_sparse_integer_columns():
    frame = pd.DataFrame({"a": np.arange(100) % 10, "b": 1}).astype(pd.SparseDtype(int, 0))
    model = LGBMClassifier(verbose=-1).fit(frame, (np.arange(100) % 10 < 5).astype(int))
    assert_evaded(model, frame[2:3], ADD, frame[7:8])


@pytest.mark.parametrize("dtype", [pd.SparseDtype(bool, False), "bool[pyarrow]", "boolean"])
def test_boolean_columns_that_take_any_number_for_true(dtype):
    frame = pd.DataFrame({"a": [True, False] * 9, "b": 0.5}).astype({"a": dtype})
    assert_evaded(
        LogisticRegression().fit(frame, [1, 0] * 9), frame[:1], change(down=2), frame[1:2]
    )


def test_small_integers_beside_float32_are_scaled_in_their_own_precision():
    frame = pd.DataFrame({"a": np.int16([14] * 27 + [22] * 20), "b": np.float32(0.5)})
    columns = make_column_transformer(
        (preprocessing.StandardScaler(), ["a"]), remainder="passthrough"
    )
    model = make_pipeline(columns, DecisionTreeClassifier()).fit(frame, (frame.a > 14).astype(int))
    reachable = frame[-1:].assign(a=np.int16(18))
    assert_evaded(model, frame[-1:], change(down=4, integer=True), reachable)


def spelt_categories(kinds):
    frame = pd.DataFrame({"a": np.linspace(0, 1, 60), "b": pd.Series(kinds * 20, dtype=object)})
    encoder = make_pipeline(
        preprocessing.FunctionTransformer(lambda column: column.astype(str)),
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    columns = make_column_transformer((encoder, ["b"]), remainder="passthrough")
    y = ((frame.b != kinds[0]) | (frame.a < 0.5)).astype(int)
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0)).fit(frame, y), frame


@pytest.mark.parametrize("kinds", [[True, False, None], [80, 443, 8080]])
def test_objects_keep_their_type(kinds):
    model, frame = spelt_categories(kinds)
    assert_evaded(model, frame[:1], change(up=1), frame[:1].assign(a=0.9))


def test_samples_that_the_audit_cannot_rebuild_are_refused():
    model, frame = spelt_categories([80, 443.5, 8080])
    with pytest.raises(UnswayedError, match="one plain type"):
        audit(model, frame, np.ones(len(frame), int), change(up=1))
    rows = [{"api": list(names)} for names in ("a", "b", "ab", "ac")] * 30
    model = make_pipeline(DictVectorizer(), BernoulliNB()).fit(rows, [1, 0, 1, 1] * 30)
    with pytest.raises(UnswayedError, match="do not repeat a name"):
        audit(model, [{"api": ["a", *"b" * 9]}], [1], "add")


def test_normal_quantiles_of_a_sparse_matrix_are_not_monotone():
    a = np.r_[np.zeros(20), 1:81]
    quantiles = preprocessing.QuantileTransformer(n_quantiles=50, output_distribution="normal")
    model = make_pipeline(quantiles, LogisticRegression())
    model.fit(csr_matrix(np.c_[a, np.ones(100)]), ((a == 0) | (a > 30)).astype(int))
    assert_evaded(model, csr_matrix([[0, 1.0]]), ADD, csr_matrix([[2, 1.0]]))


def test_the_unseen_category_stays_unseen_in_float32():
    codes = [0, 2**24, 2**25]
    X = np.float32([[code, 0] for code in [*codes * 30, *range(1, 41)]])
    encoder = preprocessing.OneHotEncoder(categories=[codes, [0]], handle_unknown="ignore")
    model = make_pipeline(encoder, LogisticRegression()).fit(X, [1] * 90 + [0] * 40)
    assert_evaded(model, X[:1], change(), X[-1:])


@pytest.mark.parametrize(
    "step",
    [SimpleImputer(), preprocessing.FunctionTransformer(np.log1p), preprocessing.RobustScaler()],
)
def test_trees_show_a_count_through_the_steps_before_them(step):
    X = np.c_[np.repeat([0.0, 1, 4], [150, 30, 20]), np.zeros(200)]
    model = make_pipeline(step, DecisionTreeClassifier()).fit(X, (X[:, 0] < 2).astype(int))
    assert_evaded(model, X[150:151], ADD, X[-1:])


def test_swaps_and_rewrites_do_not_pass_through_a_number():
    frame = pd.DataFrame([(a, n) for a in (0, 1) for n in range(4)], columns=["a", "n"])
    model = DecisionTreeClassifier().fit(frame, (frame.a + frame.n > 0).astype(int))
    report = audit(model, frame[4:5], [1], {"swap": [["a", "n"]]}, numeric="n")
    assert report.rows[0].status == "proved"
    assert "do not move 'n'" in report.notes[0]
    report = audit(model, frame[4:5], [1], {"rewrite": [{"from": ["a"], "to": ["n"]}]}, numeric="n")
    assert report.rows[0].status == "unknown"
    assert "only to 0/1 features" in report.notes[0]


@pytest.mark.parametrize("category", ["NA", " x"])
def test_a_category_that_a_csv_file_changes_allows_no_proof(category, run):
    frame = pd.DataFrame({"a": np.arange(90), "b": pd.Categorical([category, "yy", "zz"] * 30)})
    model = LGBMClassifier(verbose=-1, min_data_per_group=1).fit(frame, (frame.a > 40).astype(int))
    model.booster_.save_model("m.txt")
    frame.assign(label=1).to_csv("rows.csv", index=False)
    assert "reading a file may change" in run("audit", "m.txt", "rows.csv", "--threat", "add").out


def test_an_audit_needs_no_code_beyond_what_was_compiled_before_it_started():
    X = np.arange(12.0).reshape(6, 2)
    model = DecisionTreeClassifier().fit(X, [1, 1, 1, 0, 0, 0])
    threat = {"add": {"budget": 1}, "change": [{"up": np.float64(0.5)}]}
    assert audit(model, X, [1] * 6, threat).counts["evaded"] == 3
    assert [len(function.signatures) for function in (prune, search, shrink)] == [1, 1, 1]


def test_a_swappable_feature_that_only_the_model_shows_to_be_a_count_is_not_proved():
    frame = pd.DataFrame([(a, b) for a in range(4) for b in (0, 1)], columns=["a", "b"])
    model = DecisionTreeClassifier().fit(frame, frame.a.isin([1, 2]).astype(int))
    report = audit(model, frame[2:3], [1], {"swap": [["a", "b"]]})
    assert report.rows[0].witness.remove == ["a"]
    assert "give --numeric" in report.notes[0]
