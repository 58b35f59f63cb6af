"""Tests that `BinaryRows` gives the results of the SciPy matrix that it stands in for."""

import numpy as np
import pytest

from unswayed.util.binary_rows import BinaryRows, renumber_columns


def dense(rows):
    return rows.tocsr().toarray()


@pytest.mark.parametrize("block_entries", [1, 7, 1000])
@pytest.mark.parametrize("n_columns", [0, 1, 8, 2**29, 2**31 - 1])
def test_columns_are_sorted_without_negatives_or_repeats(block_entries, n_columns, monkeypatch):
    monkeypatch.setattr("unswayed.util.binary_rows._BLOCK_ENTRIES", block_entries)
    rng = np.random.default_rng(0)
    choices = [-1, -5, *{0, n_columns // 2, n_columns - 1}] if n_columns else [-1]
    lists = [rng.choice(choices, rng.integers(6)).tolist() for _ in range(40)]
    columns = np.array([column for each in lists for column in each], np.int32)
    rows = BinaryRows.from_columns(columns, np.cumsum([0, *map(len, lists)]), n_columns)
    found = [part.tolist() for part in np.split(rows.indices, rows.indptr[1:-1])]
    assert found == [sorted({column for column in each if column >= 0}) for each in lists]


@pytest.mark.parametrize("density", [0, 0.1, 0.9])
def test_products_selections_and_renumbering_equal_those_of_a_dense_array(density):
    rng = np.random.default_rng(0)
    array = rng.random((30, 6)) < density
    starts = np.cumsum([0, *array.sum(axis=1)])
    rows = BinaryRows(array.nonzero()[1].astype(np.int32), starts, 6)
    weights = rng.integers(-9, 9, 6).astype(float)
    assert (rows @ weights == array @ weights).all()
    for chosen in rng.random(30) < 0.5, np.array([7, 3, 3]), np.array([], int):
        assert np.array_equal(dense(rows[chosen]), array[chosen])
    merged = renumber_columns(rows, np.array([1, -1, 0, 1, -1, -1], np.int32), 2)
    assert np.array_equal(dense(merged).T, [array[:, 2], array[:, 0] | array[:, 3]])
