"""Network detectors: their training loop, their certificate and their files."""

import json
import random
import subprocess
import sys
import zipfile
from itertools import product

import numpy as np
import pytest
import safetensors.numpy
import torch
from support.oracle import NAMES, ROWS, Oracle, random_rows, random_threat

import unswayed
from unswayed import Detector, UnswayedError, UnswayedWarning
from unswayed.attacks import RFGSM, GreedyByGrad
from unswayed.models import mlp
from unswayed.models.network import Network
from unswayed.models.rows import sparse
from unswayed.models.scorer import METHODS
from unswayed.proofs.monotone import lowering_features
from unswayed.threats.moves import Freedom
from unswayed.training import loop, networks, objectives
from unswayed.training.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("small_networks")


def fit(rng, threat, method, names=NAMES, **settings):
    rows, labels = random_rows(rng, names, 128)
    detector = Detector(threat, method=method, model="mlp", epochs=2, fpr=0.3, **settings)
    return detector.fit(rows, labels, validation=(rows, labels))


@pytest.mark.parametrize("seed", range(25))
def test_no_reachable_row_scores_under_a_network_floor(seed):
    rng = random.Random(seed)
    threat = random_threat(rng)
    detector, oracle = fit(rng, threat, "certified", free_share=seed % 2 / 2), Oracle(threat)
    score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    for row, floor in zip(ROWS, detector.floor(ROWS), strict=True):
        assert min(score[z] for z in oracle.reachable(row)) >= floor


def test_the_check_of_signs_passes_no_network_that_a_move_can_lower():
    rng, passed = np.random.default_rng(0), 0
    cube = np.array(list(product([False, True], repeat=4)))
    for _ in range(400):
        shapes = (4, 3), (3, 2), (2, 1)
        network = Network(
            [(rng.normal(size=s) * (rng.random(s) < 0.6), rng.normal(size=s[1])) for s in shapes]
        )
        doubted = [lowering_features(network, Freedom([up] * 4, [not up] * 4)) for up in (1, 0)]
        for j, rise in product(range(4), (True, False)):
            before = cube[cube[:, j] != rise]
            change = network.score(sparse(before ^ (np.arange(4) == j))) - network.score(
                sparse(before)
            )
            if j not in doubted[not rise]:
                assert change.min() >= 0
                passed += change.any()
    assert passed > 100


@pytest.mark.parametrize("method", ["unified", "normalized"])
@pytest.mark.parametrize("seed", range(8))
def test_no_swap_moves_a_normalised_network(seed, method):
    rng = random.Random(seed)
    threat = random_threat(rng) | {"naming": "windows-api", "swap": [NAMES[3:5]]}
    detector = fit(rng, threat, method, rng.sample(NAMES, 6))
    swaps = Oracle({key: threat[key] for key in ("naming", "swap")})
    score = {row: detector.decision_function([row])[0] for row in ROWS}
    assert list(score.values()) == detector.decision_function(ROWS).tolist()
    assert len(set(score.values())) > 4
    for row in ROWS:
        assert {score[z] for z in swaps.reachable(row)} == {score[row]}


@pytest.mark.parametrize("method", METHODS)
def test_a_network_trains_saves_scans_and_audits(run, rows_file, table, method, tmp_path):
    call = "train", rows_file, "--threat", "windows-api", "--method", method, "--model", "mlp"
    assert run(*call, "--epochs", 1, "--device", "cpu", "-o", "m").status == 0
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    again = Detector("windows-api", method=method, model="mlp", epochs=1, device="cpu").fit(table)
    verdicts = run("scan", "m", rows_file, "--json", "--explain").lines
    assert [verdict["score"] for verdict in verdicts] == again.decision_function(table).tolist()
    explanations = [verdict["explanation"] for verdict in verdicts if verdict["certified"]]
    assert bool(explanations) == (method == "certified")
    for names in explanations[:20]:
        floors = again.floor([names, *({*names} - {name} for name in names)])
        assert floors[0] > 0 >= max(floors[1:])
    report = unswayed.audit(unswayed.load("m"), table[:60])
    assert report.counts["proved" if method == "certified" else "evaded"] > 0


def test_each_objective_resists_the_attack_that_it_trains_against(table):
    rows = table[:500]

    def lost(method, attack):
        # From seed 0, the narrow layers of one of these die.
        detector = Detector("windows-api-paper", method=method, model="mlp", random_state=1)
        scorer = detector.set_params(epochs=5).fit(rows)._model.scorer
        module, x = mlp.MLP.of(scorer.free.model), scorer.encode(rows)
        scores = attack(module, x, rows.y, scorer.threat, scorer.features).scores
        return (scores[rows.y == 1] <= scorer.free.cut).float().mean()

    assert lost("natural", RFGSM()) > 0.95
    assert max(lost("additive", RFGSM()), lost("unified", RFGSM())) < 0.7
    assert lost("adversarial", GreedyByGrad()) < 0.7
    assert lost("trades", GreedyByGrad()) < 0.7


def test_the_loss_weighs_malware_more(table):
    module, X, y = mlp.MLP.random(table.shape[1], loop.seeded()), table.X[:9], table.y[:9]
    objective = objectives.Objective(networks.Columns.of(unswayed.Threat(), ["a"], "cpu"))
    [(loss, _)] = objective.losses(module, (X, y), 9, loop.seeded())
    logits = module.network().score(X)
    expected = np.where(y == 1, 1.2 * np.logaddexp(0, -logits), np.logaddexp(0, logits)).mean()
    assert loss.item() == pytest.approx(expected)


def test_trades_adds_the_divergence_at_the_enumerated_worst_row():
    module = mlp.MLP([(torch.tensor([[2.0], [-1.0], [-3.0], [0.5]]), torch.tensor([0.5]))])
    cube = np.array(list(product([False, True], repeat=4)))
    columns = networks.Columns.of(unswayed.Threat.load("add"), list("abcd"), "cpu")
    y, logits = np.arange(16) % 3 % 2, module.network().score(sparse(cube))
    worst = np.array([logits[(cube >= row).all(axis=1)].min() for row in cube])
    p, q = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-worst))
    drift = y * (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
    clean = np.where(y == 1, -1.2 * np.log(p), -np.log(1 - p))
    for beta in 0, 3:
        objective = objectives.Objective.of("trades", columns, beta)
        [(loss, _)] = objective.losses(module, (sparse(cube), y), 16, loop.seeded())
        assert loss.item() == pytest.approx((clean + beta * drift).mean(), rel=1e-5)


def walk(validation_loss, loss=lambda weight: -weight):
    """A weight that rises by 1 in each of 5 epochs."""
    module = torch.nn.Linear(1, 1)
    module.bias.data[:] = 0
    losses, checks = (lambda _, f=f: [(f(module.bias.sum()), 1)] for f in (loss, validation_loss))
    optimizer = torch.optim.SGD([module.bias], 1)
    loop.train(module, optimizer, loop.Plan("", 5, 0, losses, 1, checks), Checkpoint(None, b""))
    return module.bias.item()


def test_the_epoch_with_the_lowest_validation_loss_is_kept():
    assert walk(lambda weight: (weight - 3).abs()) == 3


def test_a_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(UnswayedError, match="epoch 2: the loss is inf"):
        walk(lambda weight: 1 / (weight - 2))
    with pytest.raises(UnswayedError, match="epoch 1: the loss is nan"):
        walk(abs, lambda weight: weight / weight)


@pytest.mark.parametrize("method", ["certified", "unified"])
def test_an_interrupted_training_resumes_to_the_same_model(
    run, rows_file, monkeypatch, tmp_path, method
):
    call = "train", rows_file, "--threat", "add", "--method", method, "--model", "mlp"
    call += "--epochs", 3, "--fpr", 0.2, "--free-share", 0.5, "--device", "cpu"
    run(*call, "-o", "whole")
    validate, epochs = loop._validate, []

    def interrupted(*arguments):
        epochs.append(arguments)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(loop, "_validate", interrupted)
    assert run(*call, "-o", "m").status == 130
    assert "Resuming after epoch 2" in run(*call, "-o", "m").err
    assert len(epochs) == 1 + (6 if method == "certified" else 3)
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "whole"]


def test_a_checkpoint_of_other_work_is_not_resumed(table, tmp_path, monkeypatch):
    monkeypatch.setattr(networks.Runtime, "discard_checkpoints", lambda _: None)
    detector = Detector(method="natural", model="mlp", epochs=1, checkpoint=tmp_path / "c")
    detector.fit(table)
    with pytest.warns(UnswayedWarning, match="other rows or settings"):
        detector.fit(table[1:])
    (tmp_path / "c.free.checkpoint").write_bytes(b"torn")
    with pytest.warns(UnswayedWarning, match="damaged"):
        detector.fit(table)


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


WITHOUT_TORCH = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from unswayed.cli import main

main()
"""


def test_without_torch_a_network_still_scans_and_training_names_the_install_line(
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


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "unified", "model": "trees"}, "needs gradients"),
        ({"epochs": 3}, "Trees have no epochs"),
        ({"model": "cnn"}, "is not one of"),
        ({"model": "mlp", "epochs": 0}, "at least one epoch"),
        ({"model": "mlp", "device": "cuda:99"}, "finds no device"),
        ({"model": "mlp", "device": "gpu"}, "is not auto, cpu"),
    ],
)
def test_settings_that_cannot_work_are_refused(table, settings, cause):
    with pytest.raises(UnswayedError, match=cause):
        Detector(**settings).fit(table)
