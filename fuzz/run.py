"""Fuzz a reader, the threat parser or the model loader with atheris. Not part of CI.

pip install atheris
python fuzz/run.py TARGET [libFuzzer's options, such as -max_total_time=60]

Any outcome but a result or an UnswayedError stops the run, and its input is saved as crash-*.
"""

import io
import sys
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["unswayed", "openpyxl", "tomllib"]):
    from unswayed import Threat, UnswayedError, read_table
    from unswayed.adapters.dispatch import adapt
    from unswayed.adapters.model_files import load_foreign_model
    from unswayed.data.rows import ReadOptions
    from unswayed.data.table import table_of_names
    from unswayed.extractors.programs import read_program
    from unswayed.modelfile import read_model
    from unswayed.report.info import info_text
    from unswayed.workflows.convert import convert
    from unswayed.workflows.export import export
    from unswayed.workflows.info import read_info
    from unswayed.workflows.scan import scan

ROOT = Path(__file__).parents[1]
MODELS = sorted((ROOT / "tests/released/models").glob("6-*"))
ROWS = """\
{"id": "a", "label": 1, "time": "2024-01-02", "features": ["k.dll:OpenA", "@perm"]}
{"sha256": "b", "label": -1, "appeared": "2018-01", "imports": {"WS2_32.dll": ["ordinal23"]}}
{"id": "c", "Label": "benign", "features": ["k.dll:Send"]}
"""
SEPARATOR = b"\n--member--\n"


def unzipped(path):
    """A checksum would stop nearly every mutation, so members are fuzzed and then zipped."""
    with zipfile.ZipFile(path) as archive:
        return SEPARATOR.join(n.encode() + b"\n" + archive.read(n) for n in archive.namelist())


def zipped(data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for member in data.split(SEPARATOR):
            name, _, content = member.partition(b"\n")
            archive.writestr(name.decode(errors="replace").strip("\0") or "x", content)
    return stream.getvalue()


def converted(folder, suffix):
    convert([folder / "rows.jsonl"], folder / f"input.{suffix}", ReadOptions())
    return [folder / f"input.{suffix}"]


def exported(folder):
    for model in MODELS:
        with suppress(UnswayedError):
            export(model, folder / f"{model.stem}.onnx")
            yield folder / f"{model.stem}.onnx"


def programs(folder):
    sys.path.append(str(ROOT / "tests"))
    from support.pe_fixture import build_pe

    imports = [("a.dll", ["Sleep", 17])]
    for bits in 32, 64:
        (folder / f"{bits}").write_bytes(build_pe(imports, imports, bits=bits))
        yield folder / f"{bits}"


def use_threat(path):
    threat = Threat.load(path)
    threat.describe()
    threat.allows(["k.dll:OpenA"], ["x:OpenW", "@perm"])


def use_model(path):
    info_text(read_info(path))
    list(scan(read_model(path), [path.with_name("rows.jsonl")], ReadOptions(), True, 1, None))


def use_graph(path):
    if (model := load_foreign_model(path)) is not None:
        rows = table_of_names([["k.dll:OpenA", "@perm"]])
        adapt(model, rows, None, Threat.load("add"), None, None, ())


def use_program(path):
    row = read_program(path)
    assert (row.features is None) == bool(row.unreadable)


# For each target: its suffix, what is done with the file, and the files to start from.
TARGETS = {
    **{
        suffix: (suffix, read_table, lambda folder, suffix=suffix: converted(folder, suffix))
        for suffix in ("csv", "csv.gz", "svm", "parquet", "npz", "xlsx")
    },
    "jsonl": ("jsonl", read_table, lambda folder: [folder / "rows.jsonl"]),
    "program": ("exe", use_program, programs),
    "threat": ("toml", use_threat, lambda _: ROOT.glob("examples/*.toml")),
    "model": ("unswayed", use_model, lambda _: MODELS),
    "archive": ("zip", use_model, lambda _: MODELS[:1]),
    "onnx": ("onnx", use_graph, exported),
}


def main(folder, target, options):
    suffix, use, seeds = TARGETS[target]
    is_zip = suffix in ("npz", "xlsx", "unswayed")
    (folder / "rows.jsonl").write_text(ROWS)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds(folder)):
        (corpus / str(number)).write_bytes(unzipped(seed) if is_zip else seed.read_bytes())

    def once(data):
        (path := folder / f"input.{suffix}").write_bytes(zipped(data) if is_zip else data)
        with suppress(UnswayedError):
            use(path)

    replays = any(not option.startswith("-") for option in options)
    atheris.Setup([sys.argv[0], "-timeout=20", *options, *[str(corpus)] * (not replays)], once)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1], sys.argv[2:])
