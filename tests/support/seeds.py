"""Helpers for seeded tests."""

from contextlib import contextmanager

import pytest


def slow_after(count, values):
    """Return values for `parametrize`, of which `make quick` runs only the first `count`."""
    return [
        pytest.param(value, marks=pytest.mark.slow if index >= count else ())
        for index, value in enumerate(values)
    ]


@contextmanager
def noting_seed(seed):
    """Name the seed in any failure, for a test that adds up its findings over many seeds."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"Failed with seed {seed!r}")
        raise
