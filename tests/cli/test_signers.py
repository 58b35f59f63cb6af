"""Tests of --trusted-signers, --signers and .NET assemblies, from files to verdicts."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
from support.pe_fixture import build_pe
from support.signing import authority, identity, sign

from unswayed import Detector, Scanner, UnswayedError, load
from unswayed.workflows.synthetic import synthetic_rows

ROOT = authority("Root")
VENDOR = identity("Vendor", ROOT)
FORGER = identity("Vendor", authority("Root"))
# `.ci/run` downloads these wheels of real, signed programs.
WHEELS = sorted(Path(sys.prefix, "signed-wheels").glob("*.whl"))


def imports_of(row):
    return [(dll, [name]) for dll, name in (feature.split(":") for feature in row.features)]


@pytest.fixture(scope="module")
def imports(detector):
    """Return the imports of a certified program, and those of a benign one."""
    rows = list(synthetic_rows(100, seed=2))
    names = [row.features for row in rows]
    certified, benign = detector.floor(names).argmax(), detector.decision_function(names).argmin()
    return imports_of(rows[certified]), imports_of(rows[benign])


def verdicts_by_id(result):
    return {line["id"].removeprefix("files/"): line for line in result.lines}


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--scheduler", "local", "--jobs", "1"], marks=pytest.mark.slow)]
)
def test_only_an_intact_file_of_a_trusted_signer_becomes_benign(run, model_file, imports, options):
    flagged, harmless = imports
    signed = sign(build_pe(flagged), VENDOR)
    broken_imports = build_pe(flagged)[:0x200] + b"\xff" * (len(build_pe(flagged)) - 0x200)
    files = {
        "signed.exe": signed,
        "unsigned.exe": build_pe(flagged),
        "forged.exe": sign(build_pe(flagged), FORGER),
        "appended.exe": signed + b"payload",
        "signed-dotnet.exe": sign(build_pe(harmless, dotnet=True), VENDOR),
        "dotnet.exe": build_pe(harmless, dotnet=True),
        "flagged-dotnet.exe": build_pe(flagged, dotnet=True),
        "signed-unreadable.exe": sign(broken_imports, VENDOR),
    }
    Path("files").mkdir()
    for name, content in files.items():
        Path("files", name).write_bytes(content)
    with zipfile.ZipFile("files/a.zip", "w") as archive:
        archive.writestr("signed.exe", signed)
    Path("root.pem").write_text(ROOT.pem)

    scan = "scan", model_file, "files", "--json", "--explain", "--trusted-signers", "root.pem"
    found = verdicts_by_id(run(*scan, *options))
    assert {name: (line["verdict"], line["certified"]) for name, line in found.items()} == {
        "a.zip!signed.exe": ("benign", False),
        "signed.exe": ("benign", False),
        "unsigned.exe": ("malicious", True),
        "forged.exe": ("malicious", True),
        "appended.exe": ("malicious", True),
        "signed-dotnet.exe": ("benign", False),
        "dotnet.exe": ("unreadable", False),
        "flagged-dotnet.exe": ("malicious", True),
        "signed-unreadable.exe": ("unreadable", False),
    }
    assert found["signed.exe"]["score"] == found["unsigned.exe"]["score"] > 0
    assert VENDOR.feature in found["signed.exe"]["reason"]
    assert "data follows the signature" in found["appended.exe"]["note"]
    assert ".NET" in found["dotnet.exe"]["reason"]


def test_what_extract_writes_can_be_trusted_but_a_row_cannot(run, model_file, imports):
    Path("a.exe").write_bytes(sign(build_pe(imports[0]), VENDOR))
    run("extract", "a.exe", "--signers", "-o", "a.jsonl")
    row = json.loads(Path("a.jsonl").read_text())
    [feature] = [name for name in row["features"] if name.startswith("@signer=")]
    Path("trusted.txt").write_text(feature)
    options = "--trusted-signers", "trusted.txt", "--fail-on-malicious"
    assert run("scan", model_file, "a.exe", *options).status == 0

    Path("a.jsonl").write_text(json.dumps(row | {"trusted_because": "I say so", "trusted": True}))
    result = run("scan", model_file, "a.jsonl", *options)
    assert (result.status, "does not apply to the rows" in result.err) == (1, True)
    assert run("scan", model_file, "a.exe", *options, "-o", "trusted.txt").status == 2


def test_a_list_of_names_stops_the_scan(run, model_file, rows_file):
    Path("trusted.txt").write_text("Microsoft Corporation\n")
    result = run("scan", model_file, rows_file, "--trusted-signers", "trusted.txt")
    assert (result.status, result.out, "A name cannot" in result.err) == (2, "", True)


@pytest.mark.slow
def test_a_model_that_was_trained_with_signers_gets_them_without_a_flag(run, few_trees):
    for folder, signer in ("good", VENDOR), ("bad", FORGER):
        Path(folder).mkdir()
        for index in range(80):
            image = build_pe([("a.dll", [f"F{index}"])])
            Path(folder, f"{index}.exe").write_bytes(sign(image, signer))
    Path("t.toml").write_text('[add]\nexcept = ["@signer=*"]')
    train = "train", "--threat", "t.toml", "--fpr", "0.2", "-o", "m.unswayed", "--signers"
    assert run(*train, "--benign", "good", "--malicious", "bad").status == 0
    assert "give it to `extract`" in run(*train, "rows.jsonl").err

    # All the malware has one signer, but its certificates rest on the absence of the other.
    Path("stripped.exe").write_bytes(build_pe([("a.dll", ["F0"])]))
    lines = run("scan", "m.unswayed", "good/0.exe", "bad/0.exe", "stripped.exe", "--json").lines
    assert [line["certified"] for line in lines] == [False, True, True]
    assert lines[0]["verdict"] == "benign"

    Path("new").mkdir()
    for index in range(40):
        Path(f"new/{index}.exe").write_bytes(sign(build_pe([("b.dll", [f"G{index}"])]), VENDOR))
    assert run("calibrate", "m.unswayed", "new", "--fpr", "0.2", "-o", "c.unswayed").status == 0
    calibrated = load("c.unswayed")
    assert isinstance(calibrated, Detector)
    assert calibrated.predict([[VENDOR.feature], []]).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.skipif(not WHEELS, reason="the signed wheels that .ci/run downloads are missing")
@pytest.mark.parametrize("listed", ["keys", "issuers"])
def test_real_programs_verify_by_key_and_by_chain(run, model_file, listed):
    from cryptography.hazmat.primitives.serialization import Encoding

    from unswayed.extractors.authenticode.signatures import verified_signers

    run("extract", *WHEELS, "--signers", "-o", "rows.jsonl")
    rows = list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))
    keys = {row["id"]: [name for name in row["features"] if name[0] == "@"] for row in rows}
    signed = {name for name in keys if keys[name]}
    assert len(signed) == 29
    entries = {key for name in signed for key in keys[name]}
    if listed == "issuers":
        contents = (zipfile.Path(*name.split("!")).read_bytes() for name in signed)
        issuers = (verified_signers(content)[0].others[0] for content in contents)
        entries = {issuer.public_bytes(Encoding.PEM).decode() for issuer in issuers}
    Path("trusted").write_text("\n".join(entries))
    lines = run("scan", model_file, *WHEELS, "--json", "--trusted-signers", "trusted").lines
    words = "chain verifies" if listed == "issuers" else "trusted signer"
    assert {line["id"] for line in lines if words in line.get("reason", "")} == signed


def test_a_scanner_needs_the_path_of_a_list(model_file):
    with pytest.raises(UnswayedError, match="path of one file, and is a list"):
        Scanner(model_file, trusted_signers=["trusted.txt"])
