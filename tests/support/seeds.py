"""Helpers for seeded tests."""

from contextlib import contextmanager


@contextmanager
def noting_seed(seed):
    """Name the seed in any failure, for a test that adds up its findings over many seeds."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"Failed with seed {seed!r}")
        raise
