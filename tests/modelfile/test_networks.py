"""Tests that the model file of a network detector is refused if its weights were edited."""

import zipfile

import numpy as np
import pytest
import safetensors.numpy

import unswayed
from unswayed import Detector, UnswayedError

pytestmark = pytest.mark.usefixtures("small_networks")


# For each reason for a refusal, an edit of the tensors that must cause it.
EDITS = {
    "certificate does not hold": lambda t: t.update({"core.0.weight": -t["core.0.weight"]}),
    "not finite": lambda t: t.update({"core.1.bias": t["core.1.bias"] * np.nan}),
    "do not fit together": lambda t: t.update({"core.1.bias": t["core.1.bias"][1:]}),
    "does not fit its features": lambda t: t.update({"core.0.weight": t["core.0.weight"][1:]}),
    "lacks the tensor": lambda t: t.pop("core.2.bias"),
    "not float32": lambda t: t.update({"core.1.bias": t["core.1.bias"].astype(np.int8)}),
}


@pytest.mark.parametrize("cause", EDITS)
def test_edited_weights_are_refused(table, tmp_path, cause):
    Detector(model="mlp", epochs=1).fit(table).save(tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "m", "w") as edited:
        tensors = safetensors.numpy.load(good.read("weights.safetensors"))
        EDITS[cause](tensors)
        edited.writestr("model.json", good.read("model.json"))
        edited.writestr("weights.safetensors", safetensors.numpy.save(tensors))
    with pytest.raises(UnswayedError, match=cause):
        unswayed.load(tmp_path / "m")
