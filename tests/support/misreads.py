"""A small frame, and ways to see how the commands read a table."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from unswayed import UnswayedWarning

NAMES = ["SEND_SMS", "INTERNET", "y", "index"]
_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(_RANDOM.integers(0, 2, (400, 4)), columns=NAMES)
LABELS = ((FRAME @ [3, 1, 1, 1] + _RANDOM.normal(0, 0.5, 400)) > 3).astype(int)


def no_warnings():
    return warnings.catch_warnings(action="error", category=UnswayedWarning)


def converted(run, text, *options, name="t.csv"):
    Path(name).write_text(text)
    return run("convert", name, "-o", "-", *options)
