"""Tests that no proof or certificate rests on a signer that is given as a category."""

import pandas as pd
import pytest
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from unswayed import Detector, UnswayedError, audit

KEY = "key-sha256:" + "a" * 64
ROWS = [{"f": 1}, {"f": 1, "@signer": KEY}] * 40
LABELS = [0, 1] * 40
REFUSAL = "verified signers as categories"


@pytest.mark.parametrize("vectorizer", [DictVectorizer(), FeatureHasher(16)])
def test_a_pipeline_on_names_is_audited_with_the_signer_as_a_feature(vectorizer):
    model = make_pipeline(vectorizer, LogisticRegression()).fit(ROWS, LABELS)
    with pytest.raises(UnswayedError, match=REFUSAL):
        audit(model, ROWS[1:2], [1], "add")
    [row] = audit(model, [{"f": 1, f"@signer={KEY}": 1}], [1], "add:0").rows
    assert (row.status, row.witness.remove) == ("evaded", [f"@signer={KEY}"])


@pytest.mark.parametrize("category", [KEY, f"@signer={KEY}"])
def test_a_column_of_signers_is_refused_in_audits_and_in_training(category):
    frame = pd.DataFrame({"@signer": ["none", category] * 40})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame, LABELS)
    with pytest.raises(UnswayedError, match=REFUSAL):
        audit(model, frame, LABELS, "add")
    with pytest.raises(UnswayedError, match=REFUSAL):
        Detector("add").fit(frame, LABELS)


def test_a_signer_by_name_stays_an_ordinary_category():
    rows = [{"f": 1}, {"f": 1, "@signer": "Contoso"}] * 40
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(rows, LABELS)
    assert audit(model, rows[1:2], [1], {"add": {"features": ["g"]}}).rows[0].status == "proved"
