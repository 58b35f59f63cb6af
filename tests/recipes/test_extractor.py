"""The recipe for a new kind of file: subclass `Extractor`, and register an instance.

The toy format here is a shopping list. A real extractor would be a new module in
`src/unswayed/extractors/` that holds the class and the call of `EXTRACTORS.register`.
"""

import json
import random
from pathlib import Path

import pytest
from support.pe_fixture import build_pe

from unswayed.extractors.base import EXTRACTORS, Extraction, Extractor, UnreadableError

MAGIC = b"%SHOPPING-LIST\n"


class ShoppingListExtractor(Extractor):
    """Gives a feature for each item of a list, which has one on each line and ends in `END`."""

    name = "shopping-list"
    description = "shopping lists"
    suffixes = (".shopping",)

    def sniff(self, header):
        return header.startswith(MAGIC)

    def extract(self, data):
        lines = data[len(MAGIC) :].decode(errors="backslashreplace").splitlines()
        if not self.sniff(data[: len(MAGIC)]) or lines[-1:] != ["END"]:
            raise UnreadableError("it is not a complete shopping list")
        return Extraction(features=sorted({f"item:{line}" for line in lines[:-1]}))


@pytest.fixture(autouse=True)
def _registered():
    EXTRACTORS.register(ShoppingListExtractor())
    yield
    EXTRACTORS.unregister("shopping-list")


def write_list(path, items):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(MAGIC + "".join(f"{item}\n" for item in [*items, "END"]).encode())


@pytest.fixture
def mixed_folder(run):
    """Make a folder with two lists, a damaged one, a Windows program, and an unrelated file."""
    write_list("files/a.shopping", ["milk", "durian"])
    write_list("files/b.csv", ["milk"])  # The content counts, and not the name.
    Path("files/c.shopping").write_text("milk\n")
    Path("files/d.exe").write_bytes(build_pe([("a.dll", ["Sleep"])]))
    Path("files/readme.txt").write_text("hello")
    return "files"


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--scheduler", "local"], marks=pytest.mark.slow)]
)
def test_extract_reads_each_file_with_its_own_extractor(run, mixed_folder, options):
    result = run("extract", mixed_folder, "-o", "rows.jsonl", "--jobs", 1, *options)
    rows = [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
    assert [(Path(row["id"]).name, row.get("features")) for row in rows] == [
        ("a.shopping", ["item:durian", "item:milk"]),
        ("b.csv", ["item:milk"]),
        ("c.shopping", None),
        ("d.exe", ["a.dll:Sleep"]),
    ]
    assert result.status == 3
    assert "c.shopping is unreadable: it is not a complete shopping list" in result.err
    assert "1 file other than" in result.err
    assert "shopping lists" in result.err


def test_a_detector_is_trained_on_folders_and_scans_new_files(run, mixed_folder):
    rng = random.Random(0)
    groceries = [f"grocery {number}" for number in range(20)]
    for number in range(150):
        write_list(f"benign/{number}.shopping", rng.sample(groceries, 4))
        write_list(f"malicious/{number}.shopping", [*rng.sample(groceries, 4), "durian"])
    folders = "--benign", "benign", "--malicious", "malicious"
    trained = run("train", *folders, "--threat", "add", "--fpr", 0.1, "--jobs", 1, "-o", "model")
    assert trained.status == 0, trained.err

    verdicts = run("scan", "model", mixed_folder, "--json", "--jobs", 1).lines
    assert [(line["verdict"], line["certified"]) for line in verdicts[:3]] == [
        ("malicious", True),
        ("benign", False),
        ("unreadable", False),
    ]


def test_a_sample_is_never_overwritten(run, mixed_folder):
    result = run("extract", "files/a.shopping", "-o", "files/b.csv")
    assert result.status == 2
    assert "shopping lists are never overwritten" in result.err
