"""Tests that `FeatureEncoder` encodes a stream of rows as it does a table, in bounded memory."""

import pytest
from scipy.sparse import vstack

from unswayed import Threat
from unswayed.data.row_batch import RowBatch, row_batches
from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.models.encoder import FeatureEncoder


@pytest.fixture
def encoder():
    return FeatureEncoder(
        canonicalizer=Threat.load("windows-api"),
        vocabulary=["k.dll:OpenA", "k.dll:Sleep"],
        features=["Open", "Sleep"],
    )


@pytest.mark.parametrize(
    ("limit", "batch_sizes"), [("MAX_BATCH_ROWS", [2, 2]), ("_MAX_BATCH_NAMES", [1, 3])]
)
def test_a_stream_is_encoded_like_a_table(encoder, limit, batch_sizes, monkeypatch):
    monkeypatch.setattr(f"unswayed.data.row_batch.{limit}", 2)
    rows = [
        Row("aliases", features=["k.dll:OpenA", "n.dll:OpenW"]),
        Row("empty", features=[]),
        Row("unreadable", unreadable="truncated"),
        Row("unknown name", features=["k.dll:Other", "k.dll:SleepEx"]),
    ]
    batches = list(row_batches(rows))
    assert [len(batch.rows) for batch in batches] == batch_sizes
    streamed = vstack([encoder.encode_batch(batch).tocsr() for batch in batches])
    for X in streamed, encoder.encode(table_from_rows(rows)):
        assert X.toarray().tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]


def test_the_cache_of_names_does_not_grow_without_limit(encoder, monkeypatch):
    monkeypatch.setattr("unswayed.models.encoder._MAX_CACHED_NAMES", 10)
    rows = (Row("", features=[f"{number}.dll:Open"]) for number in range(100))
    assert encoder.encode_batch(RowBatch.from_rows(rows)).tocsr()[:, 0].sum() == 100
    assert len(encoder._column_cache) <= 10
