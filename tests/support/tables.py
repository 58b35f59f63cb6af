"""One small table in several forms, and what each of them must be read as."""

import pandas as pd

from unswayed import read_table

CSV = "id,a,b c,label\nx,1,0,1\ny,0,1,0\nz,1,1,1\n"
JSONL = """\
{"id": "x", "label": 1, "features": ["a"]}
{"id": "y", "label": 0, "features": ["b c"]}
{"id": "z", "label": 1, "features": ["b c", "a", "a"]}
"""
FRAME = pd.DataFrame({"id": list("xyz"), "a": [1, 0, 1], "b c": [0, 1, 1], "label": [1, 0, 1]})
NAMES = ["a", "b c"]
X = FRAME[NAMES].to_numpy()
Y = FRAME["label"].to_numpy()
EXPECTED = [("x", 1, ["a"]), ("y", 0, ["b c"]), ("z", 1, ["a", "b c"])]


def contents(table):
    """Return the id, the label and the sorted features of each sample, as in `EXPECTED`."""
    assert set(table.X.data) <= {1}
    return [(table.ids[i], table.y[i], sorted(table.features(i))) for i in range(len(table))]


def read_contents(path, **options):
    return contents(read_table(path, **options))
