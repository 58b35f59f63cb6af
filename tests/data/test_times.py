"""Tests of parsing the samples' times, so that they can be put in order."""

import numpy as np
import pytest
from support.row_files import table_with_times

from unswayed import UnswayedError
from unswayed.data.times import parse_times


@pytest.mark.parametrize(
    "times",
    [
        ["2018-02", "2018/03/01", "2018-03-01 10:00", "2018-03-01T10:00:01Z"],
        ["2024-03-01T12:00+05:00", "2024-03-01T08:00Z", " 2024-03-01 08:00:00.5 "],
        [9, "10", 10.5, "1.7e9"],
    ],
)
def test_times_are_put_in_order(times):
    assert (np.diff(parse_times(table_with_times(times))) > 0).all()


@pytest.mark.parametrize("unclear", ["01/02/2024", "soon", "2024-13-01", 20240101, ["x"], "1e999"])
def test_an_unclear_time_is_refused_with_its_row(unclear):
    with pytest.raises(UnswayedError, match=r"'r1' has the time .* year first"):
        parse_times(table_with_times([1 if unclear == "1e999" else "2024-01-01", unclear]))
