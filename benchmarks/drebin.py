"""Train on all of Drebin, beside the linear baseline of ../shared/yardstick.py.

python benchmarks/drebin.py budgets    the yardstick's three random splits, under several budgets
python benchmarks/drebin.py families   five splits in which no malware family is on two sides
python benchmarks/drebin.py defaults   the time and memory of `train` with its default options

Each time is the CPU time from the files to a model.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from speed import interleaved_medians, measure_own_memory

sys.path.insert(0, str(Path(__file__).parents[2] / "shared"))
import yardstick

FPRS = 0.001, 0.01, 0.05
N_FOLDS = 5


def random_splits(rows):
    return [yardstick.split(rows, "add", seed) for seed in yardstick.SEEDS[:3]]


def family_splits(rows):
    """Divide the distinct samples into folds. Each is the test set once, and validates once.

    A malware family stays whole, and goes to the fold that has the least malware so far. Benign
    samples have no family, and are divided at random.
    """
    distinct = [row for part in yardstick.split(rows, "add", 0) for row in part]
    sizes = Counter(row["family"] for row in distinct if row["label"])
    fold_sizes, fold_of = np.zeros(N_FOLDS), {}
    for family, size in sizes.most_common():
        fold_of[family] = int(fold_sizes.argmin())
        fold_sizes[fold_of[family]] += size
    print(f"{len(sizes)} families; malware in each fold: {fold_sizes.astype(int).tolist()}")
    folds = [[] for _ in range(N_FOLDS)]
    for index, row in enumerate(distinct):
        folds[fold_of[row["family"]] if row["label"] else index % N_FOLDS].append(row)
    rotations = (folds[start:] + folds[:start] for start in range(N_FOLDS))
    return [
        ([row for fold in rest for row in fold], validation, test)
        for test, validation, *rest in rotations
    ]


def write_split(folder, parts):
    paths = [folder / f"{name}.jsonl" for name in ("train", "validation", "test")]
    for part, path in zip(parts, paths, strict=True):
        yardstick.write(part, path)
    return paths


def run_baseline(paths, budget):
    """Return the baseline's certified FNRs, followed by its CPU time, as the yardstick takes it."""
    start = yardstick.cpu_seconds()
    parts = [[json.loads(line) for line in path.read_text().splitlines()] for path in paths]
    fnrs = yardstick.linear_baseline(parts, FPRS, budget)
    return [*fnrs, yardstick.cpu_seconds() - start]


def train(paths, threat, *options):
    """Run `unswayed train`, and return its CPU time and its peak memory."""
    call = "train", paths[0], "--validation", paths[1], "--threat", threat, *options
    seconds, _, memory = measure_own_memory(*call, "-o", paths[0].with_name("m"), cpu=True)
    return seconds, memory


def compare(folder, splits, budgets):
    """Print the certified FNR of both learners, as a mean over the splits."""
    figures = {}
    for parts in splits:
        paths = write_split(folder, parts)
        for budget in budgets:
            threat = f"add:{budget}" if budget else "add"
            seconds, _ = train(paths, threat, "--fpr", FPRS[1], "--free-share", 0)
            fnrs = yardstick.checked_fnr(folder / "m", parts[0], parts[2], FPRS, budget)
            figures.setdefault((threat, "baseline"), []).append(run_baseline(paths, budget))
            figures.setdefault((threat, "Unswayed"), []).append([*fnrs, seconds])
    print(f"Certified FNR in percent at an FPR of {FPRS}, CPU seconds, and each split's mean FNR")
    for key, runs in figures.items():
        runs = np.array(runs)
        print(*key, runs.mean(axis=0).round(1), runs[:, :-1].mean(axis=1).round(1), sep=" | ")


def defaults(folder, rows):
    paths = write_split(folder, yardstick.split(rows, "add", 0))
    (ours, memory), (core_alone, _), (baseline,) = interleaved_medians(
        lambda: train(paths, "add"),
        lambda: train(paths, "add", "--fpr", FPRS[1], "--free-share", 0),
        lambda: run_baseline(paths, None)[-1:],
    )
    print(f"Default options: {ours:.1f} s and {memory:.0f} MB")
    print(f"The yardstick's options: {core_alone:.1f} s; the baseline: {baseline:.1f} s")
    print(f"With default options, train takes {ours / baseline:.1f} times the baseline's time.")


if __name__ == "__main__":
    benchmarks = {
        "budgets": lambda folder, rows: compare(folder, random_splits(rows), (None, 20, 5)),
        "families": lambda folder, rows: compare(folder, family_splits(rows), (None, 5)),
        "defaults": defaults,
    }
    if len(sys.argv) != 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), yardstick.load("drebin"))
