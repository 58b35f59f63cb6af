"""How time and memory grow with the rows, and the rate with the workers.

python benchmarks/scale.py train SMALL.jsonl LARGE.jsonl
python benchmarks/scale.py scan SMALL.jsonl LARGE.jsonl MODEL
python benchmarks/scale.py extract FILES FOLDER...
python benchmarks/scale.py workers COMMAND...
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from speed import UNSWAYED, corpus, in_turn, measure


def grow(small, large, call):
    (seconds, memory), (longer, more) = (measure(UNSWAYED, *call(rows)) for rows in (small, large))
    print(f"{seconds:.1f} s and {longer:.1f} s: {longer / seconds:.2f} times")
    print(f"{memory:.0f} MB and {more:.0f} MB: {more / memory:.2f} times")


def train(folder, small, large):
    grow(small, large, lambda rows: ["train", rows, "--threat", "windows-api", "-o", folder / "m"])


def scan(_, small, large, model):
    grow(small, large, lambda rows: ["scan", model, rows, "--json"])


def workers(_, *call):
    """Whole commands, with the start of the cluster."""
    local = partial(measure, UNSWAYED, *call, "--scheduler", "local", "--jobs")
    (one, _), (two, _) = in_turn(partial(local, 1), partial(local, 2))
    print(f"one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times the rate")


def extract(folder, count, *paths):
    corpus(folder / "corpus", paths, int(count))
    workers(folder, "extract", folder / "corpus", "-o", folder / "rows")


if __name__ == "__main__":
    benchmarks = {"train": train, "scan": scan, "extract": extract, "workers": workers}
    if len(sys.argv) < 3 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
