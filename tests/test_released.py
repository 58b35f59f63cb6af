"""What users wrote against, or stored with, an earlier release keeps working."""

import json

import numpy as np
import pytest
import torch
from surface import RELEASED, SNAPSHOT, breaks, surface

import unswayed
from unswayed.modelfile.archive import FORMAT_VERSION

RECORD = json.loads((RELEASED / "scores.json").read_text())
# The format with which each kind of model came.
KINDS = {
    "certified": 1, "natural": 1, "certified-mlp": 2, "unified": 2, "trades": 3, "images": 3,
    "rewrites": 4, "leaning": 5, "calibrated": 5,
}  # fmt: skip
MODELS = [
    f"{version}-{kind}.unswayed"
    for kind, first in KINDS.items()
    for version in range(first, FORMAT_VERSION + 1)
]


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_scores_as_it_did_for_the_code_that_wrote_it(name, run):
    path, expected = RELEASED / "models" / name, RECORD["models"][name]
    assert run("info", path).status == 0
    unswayed.load(path).save("again")
    for model in map(unswayed.load, (path, "again")):
        if "logits" in expected:
            logits = model(torch.linspace(0, 1, 16).reshape(1, 1, 4, 4))[0].tolist()
            assert logits == pytest.approx(expected["logits"], abs=1e-6)
        else:
            scores, floors = model.decision_function(RECORD["rows"]), model.floor(RECORD["rows"])
            assert scores == pytest.approx(expected["scores"], abs=1e-12)
            assert floors == pytest.approx(expected["floors"] or -np.inf, abs=1e-12)


def test_the_public_surface_is_the_recorded_one():
    recorded, current = json.loads(SNAPSHOT.read_text()), surface()
    assert breaks(recorded, current) == []
    assert current == recorded, "If the additions are meant, run: python tests/surface.py"


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        ({"f": ["a#0", "b#1=2", "c#2=3"], "g": []}, False),
        ({}, True),
        ({"f": ["b#0=2", "a#1"]}, True),
        ({"f": ["a#0", "b#1=3"]}, True),
        ({"f": ["a#0", "b#1=2", "c"]}, True),
    ],
)
def test_only_optional_additions_are_no_break(now, is_break):
    assert bool(breaks({"f": ["a#0", "b#1=2"]}, now)) == is_break
