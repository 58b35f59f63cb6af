"""`Normalizer` as a scikit-learn transformer."""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from unswayed import Normalizer


def test_a_normalizer_makes_any_model_blind_to_unseen_spellings(table):
    pipeline = make_pipeline(Normalizer(), LogisticRegression()).fit(table, table.y)
    respelt = [[f"new.dll:{n.partition(':')[2]}Ex" for n in table.features(i)] for i in range(50)]
    assert (pipeline.decision_function(respelt) == pipeline.decision_function(table[:50])).all()


def test_a_normalizers_columns():
    normalizer = Normalizer().fit([["k.dll:OpenA", "n.dll:OpenW"], ["@Ex"]])
    assert list(normalizer.get_feature_names_out()) == ["@Ex", "Open"]
    rows = [["OpenA", "OpenW", "Other"], []]
    assert normalizer.transform(rows).toarray().tolist() == [[0, 1], [0, 0]]
