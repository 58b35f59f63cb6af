"""Measure how time and memory grow with the input, and how much a second worker helps.

python benchmarks/scale.py train SMALL.jsonl LARGE.jsonl
python benchmarks/scale.py client SMALL.jsonl LARGE.jsonl   `train` on a local cluster
python benchmarks/scale.py scan SMALL.jsonl LARGE.jsonl MODEL
python benchmarks/scale.py extract N_FILES FOLDER...   `extract` on one worker and on two
python benchmarks/scale.py workers COMMAND...          any command on one worker and on two
"""

import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

from extract import link_corpus
from speed import UNSWAYED, interleaved_medians, measure, measure_own_memory

N_PARTS = 10


def compare_sizes(small, large, arguments_for):
    """Run one command on a small and on a large file, and print how its costs grow."""
    small_seconds, small_memory = measure(UNSWAYED, *arguments_for(small))
    large_seconds, large_memory = measure(UNSWAYED, *arguments_for(large))
    print(f"Small file: {small_seconds:.1f} s, with a peak memory of {small_memory:.0f} MB")
    print(f"Large file: {large_seconds:.1f} s, with a peak memory of {large_memory:.0f} MB")
    print(
        f"The large file takes {large_seconds / small_seconds:.2f} times as long, "
        f"and {large_memory / small_memory:.2f} times as much memory."
    )


def train(folder, small, large):
    compare_sizes(
        small, large, lambda rows: ["train", rows, "--threat", "windows-api", "-o", folder / "m"]
    )


def client(folder, *files):
    """Divide each file into parts, train on two local workers, and print the client's memory."""
    parts = [folder / f"{number}.jsonl" for number in range(N_PARTS)]
    call = "train", *parts, "--threat", "windows-api", "--scheduler", "local", "--jobs", 2
    memories = []
    for file in files:
        with Path(file).open("rb") as lines, ExitStack() as stack:
            outputs = cycle([stack.enter_context(part.open("wb")) for part in parts])
            for line, output in zip(lines, outputs, strict=False):
                output.write(line)
        seconds, largest, own = measure_own_memory(*call, "-o", folder / "m")
        memories.append(own)
        print(f"{seconds:.1f} s; client: {memories[-1]:.0f} MB; largest process: {largest:.0f} MB")
    print(f"The client takes {memories[-1] / memories[0]:.2f} times the memory on the large file.")


def scan(_, small, large, model):
    compare_sizes(small, large, lambda rows: ["scan", model, rows, "--json"])


def workers(_, *arguments):
    """Time a whole command on one and on two local workers, including the cluster's start."""
    run_with_workers = partial(measure, UNSWAYED, *arguments, "--scheduler", "local", "--jobs")
    (one, _), (two, _) = interleaved_medians(
        partial(run_with_workers, 1), partial(run_with_workers, 2)
    )
    print(f"One worker: {one:.1f} s; two workers: {two:.1f} s")
    print(f"Two workers are {one / two:.2f} times as fast as one.")


def extract(folder, count, *paths):
    link_corpus(folder / "corpus", paths, int(count))
    workers(folder, "extract", folder / "corpus", "-o", folder / "rows")


if __name__ == "__main__":
    benchmarks = {
        "train": train,
        "client": client,
        "scan": scan,
        "extract": extract,
        "workers": workers,
    }
    if len(sys.argv) < 3 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
