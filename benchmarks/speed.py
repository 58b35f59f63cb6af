"""Measure the time and memory of whole commands, each against a reference in the same run.

python benchmarks/speed.py help                           against starting Python
python benchmarks/speed.py train ROWS.jsonl               against the LightGBM fits within it
python benchmarks/speed.py scan SMALL.jsonl LARGE.jsonl   against only parsing the JSON

The other benchmarks import their timing helpers from this file.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNSWAYED = Path(sys.executable).with_name("unswayed")
REPEATS = 3

JSON_LOOP = """
import json, sys
for line in open(sys.argv[1], encoding="utf-8"):
    json.loads(line)
"""
# This runs the whole command, and then prints the seconds that it spent in lightgbm.train.
TIMED_TRAIN = """
import atexit, sys, time, lightgbm, unswayed.cli
train, spent = lightgbm.train, []
def timed(*arguments, **keywords):
    start = time.perf_counter()
    booster = train(*arguments, **keywords)
    spent.append(time.perf_counter() - start)
    return booster
lightgbm.train = timed
atexit.register(lambda: print(sum(spent)))
unswayed.cli.main(sys.argv[1:])
"""


def measure(*command, output=os.devnull):
    """Run a command once, and return its wall time in seconds and its peak memory in MB."""
    with Path(output).open("wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This command failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def timed(job):
    """Wrap a function so that it returns its wall time and its result, or 0 if it has none."""

    def run():
        start = time.perf_counter()
        result = job()
        return time.perf_counter() - start, result or 0

    return run


def interleaved_medians(*jobs, repeats=REPEATS):
    """Run the jobs repeatedly, and return the medians of the figures that each one returns.

    The jobs alternate, so that a change in the machine's load affects all of them alike.
    """
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    return [
        list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    ]


def help_(_):
    (ours, _), (reference, _) = interleaved_medians(
        lambda: measure(UNSWAYED, "--help"),
        lambda: measure(sys.executable, "-c", "pass"),
        repeats=21,
    )
    print(f"unswayed --help: {ours:.3f} s; python -c pass: {reference:.3f} s")
    print(f"--help takes {ours / reference:.1f} times as long as starting Python.")


def train(folder, rows):
    def run_once():
        call = "train", rows, "--threat", "windows-api", "-o", folder / "m"
        figures = measure(sys.executable, "-c", TIMED_TRAIN, *call, output=folder / "out")
        return *figures, float((folder / "out").read_text().split()[-1])

    [(ours, memory, fits)] = interleaved_medians(run_once)
    print(f"train: {ours:.1f} s; the LightGBM fits within it: {fits:.1f} s")
    print(f"The whole command takes {ours / fits:.2f} times as long as its LightGBM fits.")
    print(f"Peak memory: {memory:.0f} MB")


def scan(folder, small, large):
    measure(UNSWAYED, "train", small, "--threat", "windows-api", "-o", folder / "m")
    (ours, memory), (reference, _), (_, small_memory) = interleaved_medians(
        lambda: measure(UNSWAYED, "scan", folder / "m", large, "--json"),
        lambda: measure(sys.executable, "-c", JSON_LOOP, large),
        lambda: measure(UNSWAYED, "scan", folder / "m", small, "--json"),
    )
    print(f"scan of the large file: {ours:.1f} s; json.loads on each line: {reference:.1f} s")
    print(f"scan takes {ours / reference:.2f} times as long as only parsing the file.")
    print(f"Peak memory: {memory:.0f} MB on the large file, {small_memory:.0f} MB on the small one")


if __name__ == "__main__":
    benchmarks = {"help": help_, "train": train, "scan": scan}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
