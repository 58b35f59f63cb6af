"""One small table as text, and what it must be read as."""

CSV = "id,a,b c,label\nx,1,0,1\ny,0,1,0\nz,1,1,1\n"
JSONL = """\
{"id": "x", "label": 1, "features": ["a"]}
{"id": "y", "label": 0, "features": ["b c"]}
{"id": "z", "label": 1, "features": ["b c", "a", "a"]}
"""
EXPECTED = [("x", 1, ["a"]), ("y", 0, ["b c"]), ("z", 1, ["a", "b c"])]


def contents(table):
    assert set(table.X.data) <= {1}
    return [(table.ids[i], table.y[i], sorted(table.features(i))) for i in range(len(table))]
