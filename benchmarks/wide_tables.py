"""Measure the CPU time and peak memory of reading synthetic tables of every shape and format.

python benchmarks/wide_tables.py [--shapes 60x227610 ...] [--formats csv ...] [--cells counts]
                                 [--names NAMES.json.gz] [--write] [--folder KEEP_HERE]

Each file is read by `read_table` and by a peer, each in a new process: pandas for CSV, Parquet and
Excel, scikit-learn for svmlight, and SciPy for .npz. A DataFrame is converted as `Detector.fit`
converts it, and its peer is SciPy. The figures leave out starting Python and importing
libraries. Memory is the growth of the peak, and is compared with the file's size. For Excel and
.npz, which are zip archives, that is the unpacked size. `--write` also measures `unswayed convert`
from JSON Lines to each format.
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
import tempfile
import zipfile
from itertools import count, cycle, islice
from multiprocessing import get_context
from pathlib import Path

SHAPES = ["60x227610", "60x22761", "2000x22761", "200000x100"]
PANDAS = "import pandas, pyarrow.parquet, openpyxl"
LIBRARIES = "import duckdb, openpyxl, pyarrow.compute, pyarrow.parquet, scipy.sparse"
# For each format: its file's name, and the imports and the call of its peer.
FORMATS = {
    "csv": ("t.csv", PANDAS, "pandas.read_csv(path)"),
    "parquet": ("t.parquet", PANDAS, "pandas.read_parquet(path)"),
    "parts": ("parts.parquet", PANDAS, "pandas.read_parquet(path)"),
    "row-groups": ("groups.parquet", PANDAS, "pandas.read_parquet(path)"),
    "lists": ("lists.parquet", PANDAS, "pandas.read_parquet(path)"),
    "xlsx": ("t.xlsx", PANDAS, "pandas.read_excel(path)"),
    "svmlight": ("t.svm", "from sklearn import datasets", "datasets.load_svmlight_file(path)"),
    "npz": ("t.npz", "import numpy, scipy.sparse", "dict(numpy.load(path))"),
    "frame": ("t.frame", "import scipy.sparse", "scipy.sparse.csr_matrix(frame.to_numpy())"),
}
WRITTEN = "csv", "lists", "xlsx", "svmlight", "npz"
N_PARTS = 4
MAX_SHEET_COLUMNS = 16_000
MAX_SHEET_CELLS = 2_000_000

LOAD_FRAME = "import pandas; frame = pandas.read_pickle(path)"
# The peak is reset after the set-up, which Linux allows through /proc.
MEASURED = """
import re, sys, time
def memory(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
path = sys.argv[1]
{setup}
open("/proc/self/clear_refs", "w").write("5")
before, start = memory("VmRSS"), time.process_time()
{call}
print(time.process_time() - start, memory("VmHWM") - before)
"""


def column_names(n_columns, names_file):
    """Return distinct names: those of a file, with suffixes if it has too few, or made-up ones."""
    if names_file:
        # Excel cannot store a control character, and `convert` refuses one in a header.
        given = list(filter(str.isprintable, json.loads(gzip.decompress(names_file.read_bytes()))))
    else:  # Imports of C++ functions make a few names very long.
        given = [f"lib{i % 300}.dll:Function{i}" + "@@" * 250 * (i == 7) for i in range(20_000)]
    numbered = zip(cycle(given), count())
    return [
        name if i < len(given) else f"{name}_{i // len(given)}"
        for name, i in islice(numbered, n_columns)
    ]


def synthetic_frame(n_rows, n_columns, cells, names_file):
    """Return a label and features, of which 1% are not 0, or all if `cells` is "floats"."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    if cells == "floats":
        X = rng.random((n_rows, n_columns)).round(4)
    else:
        X = (rng.random((n_rows, n_columns), np.float32) < 0.01).astype(np.int8)
    if cells == "counts":
        X *= rng.integers(1, 20, X.shape, np.int8)
    X[:, [0, -1]] = 1  # This shows how svmlight's columns are numbered.
    frame = pd.DataFrame(X, columns=column_names(n_columns, names_file))
    frame.insert(0, "label", (np.arange(n_rows) % 2).astype(X.dtype))
    return frame


def write_files(folder, formats, *frame_arguments):
    """Write one synthetic table in each of the formats, and as JSON Lines."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import scipy.sparse
    from openpyxl import Workbook
    from sklearn.datasets import dump_svmlight_file

    frame = synthetic_frame(*frame_arguments)
    header, cells = list(frame), frame.to_numpy()
    names, X, y = header[1:], scipy.sparse.csr_matrix(cells[:, 1:]), cells[:, 0].astype(int)
    listed = [[names[column] for column in row.indices] for row in X]
    with (folder / "t.jsonl").open("w") as stream:
        for label, features in zip(y.tolist(), listed, strict=True):
            print(json.dumps({"label": label, "features": features}), file=stream)
    table = pa.table(list(np.ascontiguousarray(cells.T)), names=header)
    part_rows = -(-len(y) // N_PARTS)
    for name in formats:
        path = folder / FORMATS[name][0]
        if name == "csv":
            with path.open("w", newline="") as stream:
                csv.writer(stream).writerow(header)
                csv.writer(stream).writerows(row.tolist() for row in cells)
        elif name in ("parquet", "row-groups"):
            pq.write_table(table, path, part_rows if name == "row-groups" else None)
        elif name == "parts":
            path.mkdir(exist_ok=True)
            for start in range(0, len(y), part_rows):
                pq.write_table(table.slice(start, part_rows), path / f"{start}.parquet")
        elif name == "lists":
            pq.write_table(pa.table({"label": y, "features": listed}), path)
        elif name == "xlsx":
            workbook = Workbook(write_only=True)
            sheet = workbook.create_sheet()
            for row in [header, *cells.tolist()]:
                sheet.append(row)
            workbook.save(path)
        elif name == "svmlight":
            dump_svmlight_file(X.astype(float), y, str(path))
            path.with_suffix(".names").write_text("\n".join(names))
        elif name == "npz":
            arrays = {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": X.shape}
            np.savez_compressed(path, format=b"csr", names=names, y=y, **arrays)
        elif name == "frame":
            frame.to_pickle(path)


def measure(path, setup, call):
    """Return the CPU seconds and the extra bytes of a call, in a new process."""
    script = MEASURED.format(setup=setup, call=call)
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"This failed on {path}: {call}\n{done.stderr}")
    return tuple(map(float, done.stdout.split()[-2:]))


def size_of(path):
    """Return the bytes of a file, of a folder, or of the contents of a zip archive."""
    if path.is_dir():
        return sum(map(size_of, path.iterdir()))
    if path.suffix in (".xlsx", ".npz"):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    names_size = size_of(path.with_suffix(".names")) if path.suffix == ".svm" else 0
    return path.stat().st_size + names_size


def report(shape, work, size, ours, peer=None, csv_seconds=None):
    """Print one line of the results."""
    seconds, memory = ours
    line = f"{shape:>11} {work:<16}{size / 1e6:8.1f}{seconds:8.2f}{memory / 1e6:8.0f}"
    line += f"{seconds / size * 1e6:8.2f}{memory / size:8.1f}"
    line += f"{seconds / peer[0]:8.2f}{memory / max(peer[1], 1):8.2f}" if peer else " " * 16
    print(line + (f"{seconds / csv_seconds:8.2f}" if csv_seconds else ""), flush=True)


def run_shape(shape, folder, arguments):
    """Write the files of one shape unless the folder has them, and measure each."""
    n_rows, n_columns = map(int, shape.split("x"))
    fits_a_sheet = n_columns <= MAX_SHEET_COLUMNS and n_rows * n_columns <= MAX_SHEET_CELLS
    formats = [name for name in arguments.formats if name != "xlsx" or fits_a_sheet]
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in formats if not (folder / FORMATS[name][0]).exists()]:
        with get_context("spawn").Pool(1) as pool:  # This gives the memory back afterwards.
            table = n_rows, n_columns, arguments.cells, arguments.names
            pool.apply(write_files, (folder, missing, *table))
    csv_seconds = None
    for name in formats:
        file_name, peer_setup, peer_call = FORMATS[name]
        path = folder / file_name
        setup, call = f"{LIBRARIES}; from unswayed import read_table", "read_table(path)"
        if name == "frame":
            setup = f"from unswayed.data.arrays import as_table; {LOAD_FRAME}"
            call = "as_table(frame, None, 'Detector', keep_values=True)"
            peer_setup += f"; {LOAD_FRAME}"
        ours = measure(path, setup, call)
        peer = None if arguments.no_peers else measure(path, peer_setup, peer_call)
        csv_seconds = ours[0] if name == "csv" else csv_seconds
        report(shape, f"read {name}", size_of(path), ours, peer, csv_seconds)
        if arguments.write and name in WRITTEN:
            output = folder / f"written-{file_name}"
            setup = f"{LIBRARIES}; import unswayed.workflows.convert as c"
            call = f"c.convert([c.Path(path)], c.Path({str(output)!r}), c.ReadOptions())"
            ours = measure(folder / "t.jsonl", setup, call)
            report(shape, f"write {name}", size_of(output), ours)


def main():
    """Measure every shape in every format."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--shapes", nargs="+", default=[*SHAPES, "100x16000", "10000x100"])
    parser.add_argument("--formats", nargs="+", default=list(FORMATS), choices=FORMATS)
    parser.add_argument("--cells", default="bits", choices=["bits", "counts", "floats"])
    parser.add_argument("--names", type=Path, help="a gzipped JSON list of column names")
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--folder", type=Path, help="a folder in which to keep the tables")
    arguments = parser.parse_args()
    titles = "MB", "CPU s", "peak MB", "s/MB", "mem/MB", "s/peer", "mem/pr", "s/CSV"
    print(f"{'synthetic':>11} {'':<16}" + "".join(f"{title:>8}" for title in titles))
    with tempfile.TemporaryDirectory() as scratch:
        for shape in arguments.shapes:
            folder = (arguments.folder or Path(scratch)) / f"{arguments.cells}-{shape}"
            run_shape(shape, folder, arguments)


if __name__ == "__main__":
    main()
