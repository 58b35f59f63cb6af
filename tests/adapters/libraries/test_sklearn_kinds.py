"""What a scikit-learn model shows about its input columns, through all of its steps."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, naive_bayes, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from support.pipelines import GRID, bagging, fitted_pipeline, histograms, logistic, one_hot

from unswayed.adapters.libraries.sklearn.kinds import column_kinds


@pytest.mark.parametrize(
    ("kind", "numeric"),
    [
        ("logistic", set()),
        ("forest", {0, 1}),
        ("scaled boosting", {0, 1}),
        ("bagged trees", {0, 1}),
        ("soft voting", {0, 1}),
        ("isotonic forest", {0, 1}),
        ("gaussian", {0}),
        ("categorical histograms", {0, 1}),
        ("ordinal, as frames", {0, 1}),
        ("unknown branch", {0}),
    ],
)
def test_numbers_are_traced_to_their_columns(kind, numeric):
    model, table, _ = fitted_pipeline(kind)
    assert column_kinds(model, table.shape[1], None).numeric == numeric


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(random_state=0),
        ExtraTreeClassifier(random_state=0),
        ensemble.ExtraTreesClassifier(5, random_state=0),
        bagging(DecisionTreeClassifier()),
        histograms(),
        make_pipeline(preprocessing.StandardScaler(), DecisionTreeClassifier()),
        make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), logistic()),
        make_pipeline(SimpleImputer(strategy="constant", fill_value=-1), DecisionTreeClassifier()),
        make_pipeline(KNNImputer(), DecisionTreeClassifier()),
        make_pipeline(preprocessing.MinMaxScaler((0, 9)), histograms()),
    ],
)
def test_missing_values_are_no_evidence_of_numbers(model):
    rng = np.random.default_rng(0)
    X = rng.choice([0, 1, np.nan], (200, 4))
    X[:, 0] = np.where(np.isnan(X[:, 0]), np.nan, 1)
    y = np.isnan(X).sum(axis=1) + np.nansum(X[:, 2:], axis=1) + rng.normal(size=200) > 2
    assert not column_kinds(model.fit(X, y), 4, None).numeric


@pytest.mark.parametrize(
    "kind", ["categorical histograms", "one-hot", "strict one-hot", "infrequent", "target encoding"]
)
def test_categories_are_traced_to_their_columns(kind):
    kinds = column_kinds(fitted_pipeline(kind)[0], 4, None)
    assert kinds.categories == {3: GRID["packer"]}
    assert kinds.refuses_unseen == ({3} if kind == "strict one-hot" else set())


def test_an_imputers_marker_is_a_category_and_a_missing_value_is_none():
    X = pd.DataFrame({"a": ["x", "?", "y", "x"], "b": ["x", None, "y", "x"]})
    imputer = SimpleImputer(missing_values="?", strategy="most_frequent")
    columns = make_column_transformer(
        (one_hot(), ["b"]), (make_pipeline(imputer, one_hot()), ["a"])
    )
    model = make_pipeline(columns, logistic()).fit(X, [0, 1, 0, 1])
    assert column_kinds(model, 2, None).categories == {0: ["x", "y", "?"], 1: ["x", "y"]}


def test_codes_are_categories_only_where_they_are_the_users_own():
    kinds = column_kinds(naive_bayes.CategoricalNB().fit([[0], [2]], [0, 1]), 1, None)
    assert (kinds.categories, kinds.refuses_unseen) == ({0: [0, 1, 2]}, {0})
    assert not column_kinds(fitted_pipeline("binned bayes")[0], 3, None).categories


def test_a_vectorizer_marks_its_column_as_text():
    X = pd.DataFrame({"size": [1, 2], "subject": ["free prize", "see you"]})
    columns = make_column_transformer((TfidfVectorizer(), "subject"), remainder="passthrough")
    assert column_kinds(make_pipeline(columns, logistic()).fit(X, [1, 0]), 2, None).text == {1}
