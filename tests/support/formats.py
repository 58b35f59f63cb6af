"""One small table in several forms, and ways to read it back."""

import pandas as pd

from support.tables import contents
from unswayed import read_table

FRAME = pd.DataFrame({"id": list("xyz"), "a": [1, 0, 1], "b c": [0, 1, 1], "label": [1, 0, 1]})
X, Y, NAMES = FRAME[["a", "b c"]].to_numpy(), FRAME["label"].to_numpy(), ["a", "b c"]


def rows(path, **options):
    return contents(read_table(path, **options))
