"""Tests of the public `Scanner`: that it agrees with the command, and what it does about faults."""

import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
from support.archives import zip_of
from support.faulty_parser import MAGIC, FaultyExtractor
from support.paths import RELEASED
from support.sample_files import synthetic_programs
from support.signing import authority, identity, sign

from unswayed import Detector, Scanner, UnswayedError, UnswayedWarning, load
from unswayed.extractors.base import EXTRACTORS
from unswayed.workflows.synthetic import synthetic_rows

PROGRAMS = synthetic_programs(12, seed=4)
ARCHIVE = zip_of({f"in/{number}.dll": each for number, each in enumerate(PROGRAMS)} | {"a": b"a"})
FILES = {"a.exe": PROGRAMS[0], "b.exe": PROGRAMS[1], "c.zip": ARCHIVE, "d.exe": b"", "e": b"text"}


@pytest.fixture(scope="module")
def scanner(model_file):
    with Scanner(model_file, explain=True, jobs=2) as scanner:
        yield scanner


def test_files_get_the_verdicts_of_the_command(scanner, run, model_file, rows_file):
    Path("folder").mkdir()
    for name, content in FILES.items():
        Path(name).write_bytes(content)
        Path("folder", name).write_bytes(content)
    by_bytes = [each for name in FILES for each in scanner.scan_bytes(FILES[name], name=name)]
    assert (
        msgspec.to_builtins(by_bytes)
        == run("scan", model_file, *FILES, "--json", "--explain").lines
    )
    assert {each.verdict for each in by_bytes} == {"malicious", "benign", "unreadable"}

    paths = ["folder", rows_file, *FILES]
    expected = run("scan", model_file, *paths, "--json", "--explain").lines
    assert msgspec.to_builtins(scanner.scan_paths(iter(paths))) == expected
    assert scanner.scan_paths("a.exe") == scanner.scan_bytes(memoryview(PROGRAMS[0]), "a.exe")


@pytest.mark.parametrize("kind", ["certified", "certified-mlp", "leaning", "values"])
def test_rows_get_the_verdicts_of_the_command(run, kind):
    model = RELEASED / "models" / f"9-{kind}.unswayed"
    names = load(model).feature_names_in_
    random = np.random.default_rng(0)
    rows = [{"features": random.choice(names, 3, replace=False).tolist()} for _ in range(30)]
    rows += [{"id": 7, "values": {name: value}} for name in names for value in (2.5, "a", None)]
    rows += [{"sha256": "ab", "label": "?", "features": []}, {"unreadable": "it is cut off"}]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = run("scan", model, "rows.jsonl", "--json").out.replace("rows.jsonl:", "rows:")
    verdicts = Scanner(model).scan_rows(iter(rows))
    assert msgspec.to_builtins(verdicts) == list(map(json.loads, expected.splitlines()))


def test_a_row_may_be_any_collection_of_names(detector):
    names = synthetic_rows(2, seed=4)[1].features
    forms = [names, tuple(names), set(names), np.array(names), list(np.array(names)), iter(names)]
    forms += [{"values": dict.fromkeys(names, np.int64(1))}, {"Features": np.array(names)}]
    scores = [verdict.score for verdict in Scanner(detector).scan_rows(forms)]
    assert scores == detector.decision_function([names]).tolist() * len(forms)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("k.dll:Sleep", "it is of the type str, and must be a dict or a list"),
        (None, "it is of the type NoneType"),
        ({"size": 3}, "there is no list of features, and no `values`"),
        ({"features": "k.dll:Sleep"}, "Expected `array | null`, got `str`"),
        ([b"k.dll:Sleep"], "Expected `str`, got `bytes`"),
        ([0, 1, 1], "Expected `str`, got `int`"),
        ({1: 2}, "the key '1' is not a string"),
        ({"values": {1: 2}}, "the key '1' is not a string"),
        ({"values": {"a": [1]}}, "the value of 'a' is not a number"),
        ({"values": {"a": object()}}, "it is not like JSON: it holds an object of the type object"),
    ],
)
def test_a_faulty_row_is_named_with_the_cause(scanner, row, cause):
    with pytest.raises(UnswayedError) as error:
        scanner.scan_rows([[], row])
    assert str(error.value).startswith(f"rows, row 2: {cause}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scanner: scanner.scan_rows({"features": []}), "Put a single row in a list"),
        (lambda scanner: scanner.scan_bytes("a.exe"), "give its path to scan_paths"),
        (lambda scanner: scanner.scan_bytes(b"MZ", None), "name must be a string"),
        (lambda scanner: scanner.scan_paths(b"MZ"), "bytes to scan_bytes"),
        (lambda scanner: scanner.scan_paths(["absent.exe"]), "no such file"),
        (lambda _: Scanner("absent.unswayed"), "cannot be read"),
        (lambda _: Scanner(3), "a model file's path or a fitted Detector"),
        (lambda _: Scanner("m", jobs=0), "jobs must be"),
        (lambda _: Scanner("m", timeout=float("nan")), "timeout must be"),
    ],
)
def test_a_wrong_argument_gets_a_remedy(scanner, call, message):
    with pytest.raises(UnswayedError, match=message):
        call(scanner)


def test_an_unfitted_detector_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        Scanner(Detector())


def test_it_warns_of_foreign_names_until_it_has_seen_one_that_the_model_knows(model_file, recwarn):
    scanner = Scanner(model_file)
    with pytest.warns(UnswayedWarning, match="shares no feature"):
        scanner.scan_rows([["foreign"]])
    scanner.scan_bytes(PROGRAMS[0])
    scanner.scan_rows([["foreign"]])
    assert not recwarn


def test_threads_get_the_verdicts_of_a_single_thread(scanner):
    contents = [*PROGRAMS, *(zip_of({"a.exe": each}) for each in PROGRAMS)] * 3
    expected = list(map(scanner.scan_bytes, contents))
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(scanner.scan_bytes, contents)) == expected


@pytest.fixture
def faulty_parser():
    EXTRACTORS.register(FaultyExtractor())
    yield
    EXTRACTORS.unregister(FaultyExtractor.name)


@pytest.mark.usefixtures("faulty_parser")
def test_a_crash_or_a_hang_loses_only_that_file(model_file):
    with Scanner(model_file, timeout=1) as scanner:
        for fault in b"crash", b"hang":
            [verdict] = scanner.scan_bytes(MAGIC + fault)
            assert (verdict.verdict, verdict.score) == ("unreadable", None)
            assert "crashed or hung" in verdict.reason
        assert scanner.scan_bytes(MAGIC + b"nothing")[0].score is not None


@pytest.mark.parametrize("is_closed", [True, False])
def test_the_children_end_when_it_is_closed_or_collected(model_file, is_closed):
    earlier = set(psutil.Process().children())
    scanner = Scanner(model_file)
    for _ in range(3):
        scanner.scan_bytes(ARCHIVE)
    [child] = set(psutil.Process().children()) - earlier
    if is_closed:
        scanner.close()
        with pytest.raises(UnswayedError, match="has been closed"):
            scanner.scan_bytes(PROGRAMS[0])
    else:
        del scanner
        gc.collect()
    assert not child.is_running()


def test_a_script_needs_no_main_guard_and_loads_no_scikit_learn(model_file, tmp_path):
    (tmp_path / "a.zip").write_bytes(ARCHIVE)
    (tmp_path / "script.py").write_text(
        "import sys, unswayed\n"
        "verdicts = unswayed.Scanner(sys.argv[1]).scan_paths(['a.zip'])\n"
        "print(len(verdicts), {'sklearn', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "script.py", model_file]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "12 set()\n", "")


def test_long_names_are_not_kept_in_memory(scanner):
    name = "k.dll:" + "x" * 100_000
    n_references = sys.getrefcount(name)
    scanner.scan_rows([[name]])
    assert sys.getrefcount(name) == n_references


def test_a_trusted_signer_counts_as_it_does_for_the_command(run, model_file):
    vendor = identity("Vendor", authority("Root"))
    Path("trusted.pem").write_text(vendor.pem)
    signed = {f"{number}.exe": sign(each, vendor) for number, each in enumerate(PROGRAMS[:2])}
    Path("a.zip").write_bytes(zip_of(signed | {"unsigned.exe": PROGRAMS[1]}))
    Path("a.exe").write_bytes(signed["1.exe"])
    paths = "a.exe", "a.zip"
    expected = run("scan", model_file, *paths, "--json", "--trusted-signers", "trusted.pem").lines
    verdicts = Scanner(model_file, trusted_signers="trusted.pem").scan_paths(paths)
    assert msgspec.to_builtins(verdicts) == expected
    assert [verdict.verdict for verdict in verdicts] == ["benign"] * 3 + ["malicious"]
