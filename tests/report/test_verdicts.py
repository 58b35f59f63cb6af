"""Tests of the table of verdicts that `scan` prints."""

import pytest

from unswayed.report.verdicts import LAYOUTS
from unswayed.results.detection import Verdict

ZEROS = [f"{name} = 0" for name in "abcdef"]


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [
        ([], "the features that it lacks"),
        (["a = 0", "size = 10"], "a = 0, size = 10"),
        ([*ZEROS, "size = 10"], "size = 10, 6 features that are 0 (--json lists them)"),
    ],
)
def test_an_explanation_counts_its_zeros_if_they_are_many(explanation, expected):
    verdict = Verdict(
        id="x", verdict="malicious", score=1.0, floor=1.0, certified=True, explanation=explanation
    )
    lines = LAYOUTS["text"].lines([verdict]).decode().splitlines()
    assert lines[-1] == f"    certified by: {expected}"
