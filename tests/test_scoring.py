"""Tests of `Scorer`: its verdicts, and its use from several threads and other processes."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.paths import RELEASED
from support.pe_fixture import build_pe

import unswayed
from unswayed.data.rows import Row
from unswayed.data.table import table_from_rows
from unswayed.modelfile import read_model
from unswayed.scoring import Scorer
from unswayed.workflows.synthetic import synthetic_rows

NAMES = ["k.dll:OpenA", "k.dll:OpenW", "k.dll:Send", "n.dll:NtRead", "k.dll:Copy", "@signer", "x"]


@pytest.fixture
def small_batches(monkeypatch):
    """Make batches short, and the cache of names so small that it is emptied all the time."""
    monkeypatch.setattr("unswayed.data.row_batch.MAX_BATCH_ROWS", 16)
    monkeypatch.setattr("unswayed.models.encoder._MAX_CACHED_NAMES", 5)


def scan(scorer, rows, **options):
    return [verdict for batch in scorer.scan_rows(rows, **options) for verdict in batch]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("kind", ["certified", "certified-mlp", "leaning", "natural", "rewrites"])
def test_verdicts_agree_with_the_detector(kind):
    path = RELEASED / "models" / f"7-{kind}.unswayed"
    masks = np.random.default_rng(0).random((100, len(NAMES))) < 0.5
    rows = [Row(str(i), features=np.compress(m, NAMES).tolist()) for i, m in enumerate(masks)]
    verdicts = scan(Scorer.from_bundle(read_model(path)), rows)

    detector = unswayed.load(path)
    table = table_from_rows(rows)
    assert [v.id for v in verdicts] == table.ids
    assert [v.score for v in verdicts] == detector.decision_function(table).tolist()
    assert [v.verdict == "malicious" for v in verdicts] == detector.predict(table).tolist()
    floors = [-np.inf if v.floor is None else v.floor for v in verdicts]
    assert floors == detector.floor(table).tolist()
    assert [v.certified for v in verdicts] == [floor > 0 for floor in floors]
    radii = [np.inf if v.radius == "unlimited" else v.radius or 0 for v in verdicts]
    assert radii == detector.radius(table).tolist()


def test_an_unreadable_row_is_never_called_benign(model_file):
    [verdict] = scan(Scorer.from_bundle(read_model(model_file)), [Row("a", unreadable="truncated")])
    assert (verdict.verdict, verdict.reason, verdict.score) == ("unreadable", "truncated", None)


def test_scanning_leaves_the_rows_as_they_were(model_file):
    rows = synthetic_rows(20, seed=2)
    explained = scan(Scorer.from_bundle(read_model(model_file)), rows, explain=True)
    assert any(verdict.explanation for verdict in explained)
    assert rows == synthetic_rows(20, seed=2)


@pytest.mark.usefixtures("small_batches")
def test_threads_that_share_a_scorer_get_the_verdicts_of_a_single_thread(model_file):
    streams = [synthetic_rows(64, seed) for seed in range(4)]
    expected = [
        scan(Scorer.from_bundle(read_model(model_file)), rows, explain=True) for rows in streams
    ]
    shared = Scorer.from_bundle(read_model(model_file))  # The threads also race to fill its caches.
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(streams)) as pool:
            found = list(pool.map(lambda rows: scan(shared, rows, explain=True), streams))
    finally:
        sys.setswitchinterval(usual_interval)
    assert found == expected


def test_a_scorer_that_has_been_used_pickles_without_the_names_that_it_has_seen(model_file):
    scorer = Scorer.from_bundle(read_model(model_file))
    rows = [*synthetic_rows(20, seed=2), Row("a", features=["only in the input"])]
    verdicts = scan(scorer, rows)
    content = pickle.dumps(scorer)
    assert b"only in the input" not in content
    assert scan(pickle.loads(content), rows) == verdicts


def test_the_commands_that_scan_load_neither_scikit_learn_nor_pytorch():
    code = (
        "import sys\n"
        "from unswayed.workflows import calibrate, diff, scan\n"
        "from unswayed.training import calibration\n"
        "assert not {'sklearn', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", ["certified", "leaning", "rewrites"])
def test_scanning_a_program_with_trees_loads_no_slow_library(kind, tmp_path):
    program = tmp_path / "a.exe"
    program.write_bytes(build_pe([("k.dll", ["OpenA", "Send"])]))
    code = (
        "import atexit, sys, unswayed.cli\n"
        "slow = {'scipy', 'pyarrow', 'pandas', 'numba', 'lightgbm', 'duckdb', 'tqdm', 'xopen'}\n"
        "atexit.register(lambda: print('loaded:', *slow & sys.modules.keys()))\n"
        "unswayed.cli.main()"
    )
    model = RELEASED / "models" / f"7-{kind}.unswayed"
    command = [sys.executable, "-c", code, "scan", model, program, "--json"]
    verdict, loaded = subprocess.check_output(command, text=True).splitlines()
    assert '"score":' in verdict
    assert loaded == "loaded:"
