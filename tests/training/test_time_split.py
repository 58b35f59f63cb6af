"""Tests of splitting a table into consecutive periods of time."""

import numpy as np
import pytest
from support.row_files import table_with_times

from unswayed import Threat, UnswayedError
from unswayed.data.times import parse_times
from unswayed.training import splits
from unswayed.training.splits import split_by_time


def test_periods_follow_each_other_and_keep_equal_times_together():
    times = np.random.default_rng(0).integers(20, size=400).tolist()
    periods = splits.by_time(table_with_times(times), Threat(), 0)
    train, validation, test = map(parse_times, periods)
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert [len(period) for period in periods] == pytest.approx([240, 80, 80], abs=20)
    assert list(map(len, split_by_time(table_with_times([1, 1, 2, 2, *[3] * 50]), [0.6, 0.8]))) == [
        2,
        2,
        50,
    ]
    with pytest.raises(UnswayedError, match="needs 2 different times"):
        split_by_time(table_with_times([1] * 9), [0.75])
    with pytest.raises(UnswayedError, match="No row from '2' to '2' is malicious"):
        split_by_time(table_with_times([1, 1, 2]), [0.75])
