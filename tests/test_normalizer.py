"""Tests of `Normalizer` as a scikit-learn transformer."""

import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from unswayed import Normalizer


def test_a_normalizer_protects_any_model_from_aliases_that_it_never_saw(table):
    pipeline = make_pipeline(Normalizer(), LogisticRegression()).fit(table, table.y)
    aliased = [[f"new.dll:{n.partition(':')[2]}Ex" for n in table.features(i)] for i in range(50)]
    assert (pipeline.decision_function(aliased) == pipeline.decision_function(table[:50])).all()


def test_a_normalizer_has_one_column_for_each_swap_group():
    normalizer = Normalizer().fit([["k.dll:OpenA", "n.dll:OpenW"], ["@Ex"]])
    assert list(normalizer.get_feature_names_out()) == ["@Ex", "Open"]
    rows = [["OpenA", "OpenW", "Other"], []]
    assert normalizer.transform(rows).toarray().tolist() == [[0, 1], [0, 0]]


def test_a_normalizer_that_has_been_used_stores_nothing_more():
    rows = [["k.dll:OpenA"], ["k.dll:Send"]]
    normalizer = Normalizer().fit(rows)
    normalizer.transform(rows)
    fitted = {"threat_", "has_names_", "feature_names_in_", "n_features_in_", "vocabulary_"}
    assert vars(normalizer).keys() == {"threat", "feature_names", *fitted}
    assert skops.io.get_untrusted_types(data=skops.io.dumps(normalizer)) == [
        "unswayed.normalizer.Normalizer",
        "unswayed.threats.rules.Rule",
        "unswayed.threats.threat.Threat",
    ]
