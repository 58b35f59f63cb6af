"""Tests of neural detectors: their objectives, the training loop and its checkpoints."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import unswayed
from unswayed import Detector, UnswayedError, UnswayedWarning
from unswayed.attacks import RFGSM, GreedyByGrad
from unswayed.models import mlp
from unswayed.models.detector_model import METHODS
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.training.neural import loop
from unswayed.training.neural.checkpoint import Checkpoint
from unswayed.training.neural.discrete.objectives import OBJECTIVES, discrete_steps
from unswayed.training.runtime import Runtime
from unswayed.util.arrays import to_sparse

pytestmark = pytest.mark.usefixtures("small_networks")


@pytest.mark.slow
def test_each_objective_resists_the_attack_that_it_trains_against(table):
    rows = table[:500]

    def robust_fnr(method, attack):
        # With seed 0, all units of a narrow layer die in one of these networks.
        detector = Detector("windows-api-paper", method=method, model="mlp", random_state=1)
        model = detector.set_params(epochs=5).fit(rows)._model.model
        module = mlp.MLP.from_network(model.free.model)
        x = model.encode(rows)
        scores = attack(module, x, rows.y, model.threat, model.features).scores
        return (scores[rows.y == 1] <= model.free.threshold).float().mean()

    assert robust_fnr("natural", RFGSM()) > 0.95
    assert max(robust_fnr("additive", RFGSM()), robust_fnr("unified", RFGSM())) < 0.7
    assert robust_fnr("adversarial", GreedyByGrad()) < 0.7
    assert robust_fnr("trades", GreedyByGrad()) < 0.7


def test_every_method_has_an_objective():
    assert set(OBJECTIVES) == set(METHODS)


def loss_of(method, module, X, y, perturbations, beta=0):
    """Return a method's loss on one batch that holds all the samples."""
    [step] = discrete_steps(module, (X, y), perturbations, beta, len(y), loop.seeded())
    return OBJECTIVES[method](step)


def test_the_loss_weighs_malware_more(table):
    module = mlp.MLP.random(table.shape[1], loop.seeded())
    X = table.X[:9]
    y = table.y[:9]
    perturbations = TorchDiscreteSet.from_threat(unswayed.Threat(), ["a"], "cpu")
    loss = loss_of("natural", module, X, y, perturbations)
    logits = module.to_network().score(X)
    expected = np.where(y == 1, 1.2 * np.logaddexp(0, -logits), np.logaddexp(0, logits)).mean()
    assert loss.item() == pytest.approx(expected)


def test_trades_adds_the_divergence_at_the_enumerated_worst_row():
    module = mlp.MLP([(torch.tensor([[2.0], [-1.0], [-3.0], [0.5]]), torch.tensor([0.5]))])
    cube = np.array(list(product([False, True], repeat=4)))
    perturbations = TorchDiscreteSet.from_threat(unswayed.Threat.load("add"), list("abcd"), "cpu")
    y = np.arange(16) % 3 % 2
    logits = module.to_network().score(to_sparse(cube))
    worst = np.array([logits[(cube >= row).all(axis=1)].min() for row in cube])
    p = 1 / (1 + np.exp(-logits))
    q = 1 / (1 + np.exp(-worst))
    divergence = y * (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
    unperturbed = np.where(y == 1, -1.2 * np.log(p), -np.log(1 - p))
    for beta in 0, 3:
        loss = loss_of("trades", module, to_sparse(cube), y, perturbations, beta)
        assert loss.item() == pytest.approx((unperturbed + beta * divergence).mean(), rel=1e-5)


def train_one_weight(validation_loss, loss=lambda weight: -weight):
    """Train a single weight for five epochs, and return its final value.

    It starts at 0, and under the default loss it rises by 1 in each epoch.
    """
    module = torch.nn.Linear(1, 1)
    module.bias.data[:] = 0
    task = loop.TrainingTask(
        title="",
        epochs=5,
        seed=0,
        n_samples=1,
        steps=lambda generator: [SimpleNamespace(n_samples=1)],
        objective=lambda step: loss(module.bias.sum()),
        validation_loss=lambda generator: validation_loss(module.bias.sum()).item(),
    )
    loop.train(module, torch.optim.SGD([module.bias], 1), task, Checkpoint(None, b""))
    return module.bias.item()


def test_the_epoch_with_the_lowest_validation_loss_is_kept():
    assert train_one_weight(lambda weight: (weight - 3).abs()) == 3


def test_a_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(UnswayedError, match="epoch 2: the loss is inf"):
        train_one_weight(lambda weight: 1 / (weight - 2))
    with pytest.raises(UnswayedError, match="epoch 1: the loss is nan"):
        train_one_weight(abs, lambda weight: weight / weight)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["certified", "unified"])
def test_an_interrupted_training_resumes_to_the_same_model(
    run, rows_file, monkeypatch, tmp_path, method
):
    call = "train", rows_file, "--threat", "add", "--method", method, "--model", "mlp"
    call += "--epochs", 3, "--fpr", 0.2, "--free-share", 0.5, "--device", "cpu"
    run(*call, "-o", "whole")
    validate = loop._validate
    epochs = []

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


def test_a_checkpoint_of_another_run_is_not_resumed(table, tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "discard_checkpoints", lambda _: None)
    detector = Detector(method="natural", model="mlp", epochs=1, checkpoint=tmp_path / "c")
    detector.fit(table)
    with pytest.warns(UnswayedWarning, match="other data or settings"):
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
