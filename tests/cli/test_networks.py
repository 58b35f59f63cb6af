"""Tests that train and use neural detectors through the command line, also without PyTorch."""

import json
import subprocess
import sys

import pytest
from support.seeds import slow_after

import unswayed
from unswayed import Detector
from unswayed.models.detector_model import METHODS

pytestmark = pytest.mark.usefixtures("small_networks")


@pytest.mark.parametrize("method", slow_after(1, METHODS))
def test_a_network_trains_saves_scans_and_audits(run, rows_file, table, method, tmp_path):
    call = "train", rows_file, "--threat", "windows-api", "--method", method, "--model", "mlp"
    assert run(*call, "--epochs", 1, "--device", "cpu", "-o", "m").status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    from_python = Detector("windows-api", method=method, model="mlp", epochs=1, device="cpu").fit(
        table
    )
    verdicts = run("scan", "m", rows_file, "--json", "--explain").lines
    assert [verdict["score"] for verdict in verdicts] == from_python.decision_function(
        table
    ).tolist()
    explanations = [verdict["explanation"] for verdict in verdicts if verdict["certified"]]
    assert bool(explanations) == (method == "certified")
    for names in explanations[:20]:
        floors = from_python.floor([names, *({*names} - {name} for name in names)])
        assert floors[0] > 0 >= max(floors[1:])
    report = unswayed.audit(unswayed.load("m"), table[:60])
    assert report.counts["proved" if method == "certified" else "evaded"] > 0


# A script that runs the command as if PyTorch were not installed.
WITHOUT_TORCH = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from unswayed.cli import main

main()
"""


@pytest.mark.slow
def test_without_torch_a_network_still_scans_and_training_says_how_to_install_it(
    table, rows_file, tmp_path
):
    def without_torch(*arguments):
        command = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    Detector(model="mlp", epochs=1).fit(table).save(tmp_path / "m")
    verdicts = without_torch("scan", "m", rows_file, "--json").stdout.splitlines()
    assert json.loads(verdicts[0])["floor"] == unswayed.load(tmp_path / "m").floor(table[:1])[0]
    refusal = without_torch("train", rows_file, "--threat", "add", "--method", "unified", "-o", "n")
    assert refusal.returncode == 2
    assert 'pip install ".[torch]"' in refusal.stderr
