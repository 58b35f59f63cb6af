"""Tests that a detector's model file keeps its scores, and that an edited file is refused."""

import json
import pickle
import zipfile

import pytest
from support.paths import RELEASED

import unswayed
from unswayed import Detector, UnswayedError
from unswayed.util.files import write_lines


@pytest.mark.parametrize("method", ["certified", "natural", "normalized"])
def test_a_saved_model_gives_identical_scores(table, tmp_path, method):
    threat = {
        "naming": "windows-api",
        "add": {"except": ["@*"], "budget": 3},
        "remove": {"features": ["Sleep"]},
    }
    detector = Detector(threat, method=method, fpr=0.1, free_share=0.3).fit(table)
    detector.save(tmp_path / "a")
    loaded = unswayed.load(tmp_path / "a")
    assert (loaded.decision_function(table.X) == detector.decision_function(table)).all()
    assert (loaded.floor(table) == detector.floor(table)).all()
    assert (loaded.threat_, loaded.validation_) == (detector.threat_, detector.validation_)
    loaded.fit(table).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_file_of_format_1_scores_as_it_always_did(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.write(RELEASED / "format-1.json", "model.json")
    detector = unswayed.load(tmp_path / "m")
    rows = [[], ["x.dll:WinExecEx"], ["ws2_32.dll:#23"], ["ws2_32.dll:#23", "WinExec"]]
    assert detector.decision_function(rows).tolist() == [0.25, 1.5, -0.5, 1.5]
    assert detector.floor(rows).tolist() == [-1.5, 1.5, -0.5, 1.5]


def test_a_file_of_format_2_scores_as_it_always_did():
    detector = unswayed.load(RELEASED / "format-2.unswayed")
    scores = detector.decision_function([["WinExec"], ["Sleep"], [], ["WinExec", "Sleep"]])
    assert scores == pytest.approx([3.302830931, 0, -0.059781982, 3.383919775], abs=1e-8)


def test_a_file_of_format_3_scores_as_it_always_did():
    detector = unswayed.load(RELEASED / "format-3.unswayed")
    rows = [["WinExec"], ["Sleep"], [], ["WinExec", "@signer", "socket"]]
    scores = [0.676893, -0.566279, -0.539773, 0.737042]
    floors = [0.388526, -0.836156, -0.836156, 0.345905]
    assert detector.decision_function(rows) == pytest.approx(scores, abs=1e-6)
    assert detector.floor(rows) == pytest.approx(floors, abs=1e-6)


def test_a_file_of_format_4_scores_as_it_always_did():
    detector = unswayed.load(RELEASED / "format-4.unswayed")
    rows = [[], ["n.dll:NtRead", "@perm"], ["k.dll:OpenA", "k.dll:Send", "@signer"]]
    scores = [-0.46319622453302145, -0.09698894806206226, -0.178064058534801]
    floors = [-1.5343663888052106, -1.4167762286961079, -0.178064058534801]
    assert detector.decision_function(rows).tolist() == scores
    assert detector.floor(rows).tolist() == floors


# For each reason for a refusal, edits of `model.json` that must cause it.
EDITS = {
    "certificate does not hold": [
        lambda doc: doc["core"]["trees"][3]["leaves"].reverse(),
        lambda doc: doc["core"]["trees"][0]["leaves"].__setitem__(0, 9.0),
        lambda doc: doc["threat"].update(remove={}),
        lambda doc: doc.update(core=doc["free"]),
    ],
    "distinct normal forms": [
        lambda doc: doc["features"].__setitem__(0, doc["features"][1]),
        lambda doc: doc["features"].__setitem__(0, "k.dll:SleepEx"),
        lambda doc: doc["threat"].update(swap=[doc["features"][:2]]),
    ],
    "submodels are not those": [
        lambda doc: doc["settings"].update(method="natural"),
        lambda doc: doc.update(core=None),
    ],
    "is refused": [
        lambda doc: doc["core"].update(cut=float("nan")),
        lambda doc: doc["core"]["trees"][0]["nodes"].pop(),
        lambda doc: doc.update(extra=1),
        lambda doc: doc["validation"]["fpr"].update(total=0),
        lambda doc: doc["history"]["malware"]["floors"].pop(),
        lambda doc: doc["history"]["malware"]["parts"].pop("free"),
        lambda doc: doc.pop("threat"),
    ],
    "this release reads format 1": [
        lambda doc: doc.update(version=99),
        lambda doc: doc.update(naming_version=2),
    ],
}


@pytest.mark.parametrize(
    ("cause", "edit"), [(cause, edit) for cause, edits in EDITS.items() for edit in edits]
)
def test_an_edited_file_is_refused(model_file, tmp_path, cause, edit):
    document = json.loads(zipfile.Path(model_file, "model.json").read_text("utf-8"))
    edit(document)
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(UnswayedError, match=cause):
        unswayed.load(tmp_path / "m")


def test_other_files_are_refused(model_file, detector, tmp_path):
    whole = model_file.read_bytes()
    for content in b"", whole[:-40], whole[:99] + b"damage" + whole[105:], pickle.dumps(detector):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(UnswayedError, match="not a model file"):
            unswayed.load(tmp_path / "m")


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def lines():
        yield b"new"
        raise KeyboardInterrupt

    path = tmp_path / "rows.jsonl"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_lines(path, lines())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_audit_does_not_take_a_pickled_detector_for_a_model_file(
    run, detector, rows_file, tmp_path
):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(detector))
    result = run("audit", "m.pkl", rows_file)
    assert (result.status, "this is a pickle" in result.err) == (2, True)
