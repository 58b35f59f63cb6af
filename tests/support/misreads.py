"""Helpers for testing that a table's columns and labels are not misread."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from unswayed import UnswayedWarning

# The last two are features, although they are named like a label and like an index.
NAMES = ["SEND_SMS", "INTERNET", "y", "index"]
_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(_RANDOM.integers(0, 2, (400, 4)), columns=NAMES)
LABELS = ((FRAME @ [3, 1, 1, 1] + _RANDOM.normal(0, 0.5, 400)) > 3).astype(int)


def no_warnings():
    """Return a context in which a warning from Unswayed fails the test."""
    return warnings.catch_warnings(action="error", category=UnswayedWarning)


def convert_text(run, text, *options, name="t.csv"):
    """Save text as a table, and run `convert` to see which rows it is read as."""
    Path(name).write_text(text)
    return run("convert", name, "-o", "-", *options)
