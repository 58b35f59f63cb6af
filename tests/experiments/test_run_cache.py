"""Test the files in which experiments keep their finished runs."""

import pytest

from unswayed import UnswayedError
from unswayed.experiments.run_cache import CachedRun
from unswayed.results.comparison import Run


def test_a_model_is_trained_again_only_if_one_of_its_files_is_missing(tmp_path):
    folder = tmp_path / "runs"
    cached = CachedRun(folder, "name", Run)
    checkpoints = []

    def train(runtime):
        checkpoints.append(runtime.checkpoint)
        cached.model_path.write_text("model")
        return Run(seconds=1.5, rates={})

    cached.ensure_trained("cpu", train)
    cached.ensure_trained("cpu", train)
    assert checkpoints == [folder / "name"]
    assert (folder / "name.json").read_text() == '{"seconds":1.5,"rates":{}}'
    for missing in "name.json", "name.unswayed":
        (folder / missing).unlink()
        cached.ensure_trained("cpu", train)
    assert len(checkpoints) == 3
    assert cached.read_record() == Run(seconds=1.5, rates={})


def test_a_damaged_record_is_refused_with_its_path(tmp_path):
    (tmp_path / "name.json").write_text('{"seconds":')
    with pytest.raises(UnswayedError, match=r"name\.json: this run is damaged"):
        CachedRun(tmp_path, "name", Run).read_record()
