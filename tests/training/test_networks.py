"""Network detectors: their objectives, training loop and checkpoints."""

from itertools import product

import numpy as np
import pytest
import torch

import unswayed
from unswayed import Detector, UnswayedError, UnswayedWarning
from unswayed.attacks import RFGSM, GreedyByGrad
from unswayed.models import mlp
from unswayed.training import loop, networks, objectives
from unswayed.training.checkpoint import Checkpoint
from unswayed.util.arrays import to_sparse

pytestmark = pytest.mark.usefixtures("small_networks")


@pytest.mark.slow
def test_each_objective_resists_the_attack_that_it_trains_against(table):
    rows = table[:500]

    def lost(method, attack):
        # From seed 0, the narrow layers of one of these die.
        detector = Detector("windows-api-paper", method=method, model="mlp", random_state=1)
        scorer = detector.set_params(epochs=5).fit(rows)._model.model
        module, x = mlp.MLP.from_network(scorer.free.model), scorer.encode(rows)
        scores = attack(module, x, rows.y, scorer.threat, scorer.features).scores
        return (scores[rows.y == 1] <= scorer.free.threshold).float().mean()

    assert lost("natural", RFGSM()) > 0.95
    assert max(lost("additive", RFGSM()), lost("unified", RFGSM())) < 0.7
    assert lost("adversarial", GreedyByGrad()) < 0.7
    assert lost("trades", GreedyByGrad()) < 0.7


def test_the_loss_weighs_malware_more(table):
    module, X, y = mlp.MLP.random(table.shape[1], loop.seeded()), table.X[:9], table.y[:9]
    objective = objectives.Objective(
        networks.TorchDiscreteSet.from_threat(unswayed.Threat(), ["a"], "cpu")
    )
    [(loss, _)] = objective.losses(module, (X, y), 9, loop.seeded())
    logits = module.network().score(X)
    expected = np.where(y == 1, 1.2 * np.logaddexp(0, -logits), np.logaddexp(0, logits)).mean()
    assert loss.item() == pytest.approx(expected)


def test_trades_adds_the_divergence_at_the_enumerated_worst_row():
    module = mlp.MLP([(torch.tensor([[2.0], [-1.0], [-3.0], [0.5]]), torch.tensor([0.5]))])
    cube = np.array(list(product([False, True], repeat=4)))
    columns = networks.TorchDiscreteSet.from_threat(
        unswayed.Threat.load("add"), list("abcd"), "cpu"
    )
    y, logits = np.arange(16) % 3 % 2, module.network().score(to_sparse(cube))
    worst = np.array([logits[(cube >= row).all(axis=1)].min() for row in cube])
    p, q = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-worst))
    drift = y * (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
    clean = np.where(y == 1, -1.2 * np.log(p), -np.log(1 - p))
    for beta in 0, 3:
        objective = objectives.Objective.from_config("trades", columns, beta)
        [(loss, _)] = objective.losses(module, (to_sparse(cube), y), 16, loop.seeded())
        assert loss.item() == pytest.approx((clean + beta * drift).mean(), rel=1e-5)


def walk(validation_loss, loss=lambda weight: -weight):
    """A weight that rises by 1 in each of 5 epochs."""
    module = torch.nn.Linear(1, 1)
    module.bias.data[:] = 0
    losses, checks = (lambda _, f=f: [(f(module.bias.sum()), 1)] for f in (loss, validation_loss))
    optimizer = torch.optim.SGD([module.bias], 1)
    loop.train(
        module, optimizer, loop.TrainingTask("", 5, 0, losses, 1, checks), Checkpoint(None, b"")
    )
    return module.bias.item()


def test_the_epoch_with_the_lowest_validation_loss_is_kept():
    assert walk(lambda weight: (weight - 3).abs()) == 3


def test_a_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(UnswayedError, match="epoch 2: the loss is inf"):
        walk(lambda weight: 1 / (weight - 2))
    with pytest.raises(UnswayedError, match="epoch 1: the loss is nan"):
        walk(abs, lambda weight: weight / weight)


@pytest.mark.slow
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
