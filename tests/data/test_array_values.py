"""DataFrames, arrays and dicts keep their numbers, categories and missing values."""

from datetime import date
from decimal import Decimal
from math import inf, nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import coo_matrix

from unswayed.data.arrays import as_table, has_names
from unswayed.data.table import has_values
from unswayed.errors import UnswayedError, UnswayedWarning


def cells(X):
    table = as_table(X, None, "the model", keep_values=True)
    return [dict.fromkeys(table.features(i), 1) | table.values(i) for i in range(len(table))]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([-2.5, nan, inf]), [-2.5, None, inf]),
        (pd.Series([0.1, 0, 1], dtype="float32"), [float(np.float32(0.1)), 0, 1]),
        (pd.Series([True, None, False], dtype="boolean"), [1, None, 0]),
        (pd.Series([7, pd.NA, 0], dtype="Int64"), [7, None, 0]),
        (pd.Series([7, None, Decimal("0.5")], dtype=object), [7, None, 0.5]),
        (pd.Series(["NO", None, ""]), ["NO", None, ""]),
        (pd.Series(["b", None, "a"], dtype="category"), ["b", None, "a"]),
        (pd.Series([30, 0, None], dtype="category"), [30, 0, None]),
        (pd.Series([[1], {"a": 2}, b"x"]), [[1], {"a": 2}, b"x"]),
        (pd.Series([date(2020, 1, 2), pd.NaT, 0]), [date(2020, 1, 2), None, 0]),
        (pd.Series([nan, 2, 0], dtype="Sparse[float]"), [None, 2, 0]),
    ],
)
def test_a_column_of_a_frame_keeps_its_values(column, expected):
    for frame in pd.DataFrame({"a": column}), pd.DataFrame({"a": column, "b": [1, 0, 1]}):
        assert [row.get("a", 0) for row in cells(frame)] == expected


def test_every_container_gives_the_same_cells():
    rows = [{"x0": -1.5, "x1": "UPX"}, {"x0": None, "x1": None}, {"x0": 1, "x1": "none"}]
    lists = [list(row.values()) for row in rows]
    for X in rows, pa.Table.from_pylist(rows), pd.DataFrame(rows), np.array(lists, object), lists:
        assert cells(X) == rows
    assert has_names(rows)
    numbers = np.array([[0, -3], [nan, 1]])
    masked = np.ma.masked_equal([[0, -3], [9, 1]], 9)
    for X in numbers, coo_matrix(numbers), numbers.astype(np.float16), masked:
        assert cells(X) == [{"x1": -3}, {"x0": None, "x1": 1}]


def test_only_integers_that_float64_changes_count_as_converted():
    frame = pd.DataFrame({"x0": [2**53 + 1, 1], "x1": [2**60, 1]})
    forms = [frame.to_numpy(), frame.astype("Int64"), pa.table(frame), frame.to_dict("records")]
    for X in frame, frame.assign(x2=0.5), *forms:
        assert as_table(X, None, "", keep_values=True).provenance.converted == {"x0"}


def test_bits_stay_a_plain_table():
    table = as_table(pd.DataFrame({"a": [True, False], "b": [0, 1]}), None, "", keep_values=True)
    assert not has_values(table)
    assert table.X.dtype == np.float32


@pytest.mark.parametrize(("values", "row"), [([3, "12 KB", 5], 1), (["3", "12", "5"], 0)])
def test_numbers_that_become_categories_give_a_warning(values, row):
    with pytest.warns(UnswayedWarning, match=f"X, row {row}: 'size' holds"):
        assert cells(pd.DataFrame({"size": values})) == [{"size": value} for value in values]


def test_a_row_that_is_no_dict_of_names_is_refused():
    with pytest.raises(UnswayedError, match="Row 1 must map names to values"):
        cells([{"a": 1}, {3: 1}])
