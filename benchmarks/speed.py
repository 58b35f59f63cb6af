"""Speed and memory, each as a ratio against a peer in the same run.

python benchmarks/speed.py help
python benchmarks/speed.py train ROWS.jsonl
python benchmarks/speed.py scan SMALL.jsonl LARGE.jsonl
python benchmarks/speed.py extract FOLDER...
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNSWAYED = Path(sys.executable).with_name("unswayed")
REPEATS = 3
CORPUS = 5000

JSON_LOOP = """
import json, sys
for line in open(sys.argv[1], encoding="utf-8"):
    json.loads(line)
"""
# The whole command, with a clock on its calls of lightgbm.train.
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
PEFILE_LOOP = """
import sys, pefile
for path in open(sys.argv[1], encoding="utf-8").read().splitlines():
    pefile.PE(path, fast_load=True).parse_data_directories([1, 13])
"""


def measure(*command, output=os.devnull):
    """Wall seconds and peak megabytes of one run."""
    with Path(output).open("wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def in_turn(*jobs, repeats=REPEATS):
    """The medians of each job's figures. Jobs take turns, so that drift hits them alike."""
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    return [
        list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    ]


def help_(_):
    (ours, _), (peer, _) = in_turn(
        lambda: measure(UNSWAYED, "--help"),
        lambda: measure(sys.executable, "-c", "pass"),
        repeats=21,
    )
    print(f"--help {ours:.3f} s, python -c pass {peer:.3f} s: {ours / peer:.1f} times")


def train(folder, rows):
    def once():
        call = "train", rows, "--threat", "windows-api", "-o", folder / "m"
        figures = measure(sys.executable, "-c", TIMED_TRAIN, *call, output=folder / "out")
        return *figures, float((folder / "out").read_text().split()[-1])

    [(ours, memory, fits)] = in_turn(once)
    print(f"train {ours:.1f} s, its LightGBM fits {fits:.1f} s: {ours / fits:.2f} times")
    print(f"peak memory {memory:.0f} MB")


def scan(folder, small, large):
    measure(UNSWAYED, "train", small, "--threat", "windows-api", "-o", folder / "m")
    (ours, memory), (peer, _), (_, less) = in_turn(
        lambda: measure(UNSWAYED, "scan", folder / "m", large, "--json"),
        lambda: measure(sys.executable, "-c", JSON_LOOP, large),
        lambda: measure(UNSWAYED, "scan", folder / "m", small, "--json"),
    )
    print(f"scan {ours:.1f} s, json.loads {peer:.1f} s: {ours / peer:.2f} times")
    print(f"peak memory {memory:.0f} MB, and {less:.0f} MB on the small file")


def corpus(folder, paths, count):
    """Links to the programs under `paths`, again and again. Each is parsed anew."""
    from unswayed.extractors.files import find_samples

    distinct = [file.resolve() for path in paths for file in find_samples(Path(path))]
    folder.mkdir()
    links = [folder / f"{number:08}.exe" for number in range(count)]
    for link, file in zip(links, itertools.cycle(distinct)):
        link.symlink_to(file)
    return links, distinct


def extract(folder, *paths):
    """Whole commands on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    files, distinct = corpus(folder / "corpus", paths, CORPUS)
    (folder / "files").write_text("\n".join(map(str, files)), "utf-8")
    (ours, _), (peer, _), (start, _) = in_turn(
        lambda: measure(UNSWAYED, "extract", *files, "--jobs", 1, "-o", folder / "rows"),
        lambda: measure(sys.executable, "-c", PEFILE_LOOP, folder / "files"),
        lambda: measure(UNSWAYED, "extract", files[0], "-o", folder / "rows"),
    )
    print(f"{CORPUS} files, {len(distinct)} distinct; start-up takes {start:.1f} s of ours")
    print(f"extract {ours:.1f} s, pefile {peer:.1f} s: {peer / ours:.1f} times its rate")


if __name__ == "__main__":
    benchmarks = {"help": help_, "train": train, "scan": scan, "extract": extract}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
