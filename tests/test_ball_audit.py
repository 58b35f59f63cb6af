"""Interval bounds and the ball's audit, against an enumerated grid over each ball."""

import pickle

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support.balls import (
    distances,
    inputs,
    least_margins,
    margins,
    predicted,
    seeded,
    small_cnn,
    state_of,
)
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from unswayed import UnswayedError, UnswayedWarning, audit, make_network
from unswayed.attacks import FGSM, PGD, AutoPGD, Square
from unswayed.attacks.ball.region import Region
from unswayed.auditing import ball
from unswayed.auditing.masking import signs_in_yields
from unswayed.models.defences import StochasticPruning
from unswayed.proofs import intervals
from unswayed.results.ball import Yield


@pytest.fixture(autouse=True)
def _short_attacks(monkeypatch):
    short = {"Auto-PGD": AutoPGD(10), "targeted Auto-PGD": AutoPGD(10, 2), "Square": Square(60)}
    monkeypatch.setattr(ball, "PORTFOLIO", ball.PORTFOLIO | short)
    monkeypatch.setattr(ball, "_GLANCE", ("Square, briefly", Square(5)))


class Free(nn.Module):
    """`rule` gets the input, as 4 values, and two layers."""

    def __init__(self, rule):
        super().__init__()
        self.a, self.b, self.rule = nn.Linear(4, 4), nn.Linear(4, 3), rule

    def forward(self, x):
        return self.rule(x.view(x.size(0), -1), self.a, self.b)


def norm_layer(kind, width):
    layer = kind(width)
    for values in layer.weight, layer.bias, layer.running_mean:
        values.data.normal_()
    return layer


def chain(*layers):
    return nn.Sequential(nn.Flatten(), *layers)


def aliased(x, a, b):
    hidden = same = a(x)
    functional.relu(hidden, inplace=True)
    same -= x
    same *= -2
    return b(hidden)


def through_a_view(x, a, b):
    hidden = a(x)
    hidden.view(-1, 2, 2).mul_(-3)
    return b(hidden)


def only_on_tensors(x, a, b):
    return b(x + 0.05 * (16 * x - (16 * x).round()) if torch.is_tensor(x) else x)


SCALE = torch.tensor([2.0, -1.0, 0.5, -3.0])
COVERED = {
    "linear": lambda: chain(nn.Linear(4, 3)),
    "one score": lambda: chain(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1), nn.Flatten(0)),
    "mlp": lambda: chain(nn.Linear(4, 8), nn.Dropout(), nn.ReLU(True), nn.Linear(8, 3, False)),
    "squashes": lambda: chain(nn.Linear(4, 8), nn.ReLU6(True), nn.Sigmoid(), nn.Linear(8, 3)),
    "log softmax": lambda: chain(nn.Linear(4, 3), nn.Hardtanh(-9, 9), nn.LogSoftmax(1)),
    "norm": lambda: chain(norm_layer(nn.BatchNorm1d, 4), nn.Linear(4, 3), nn.LogSoftmax(-1)),
    "conv": lambda: nn.Sequential(
        *(nn.Conv2d(1, 4, 2, padding=1), norm_layer(nn.BatchNorm2d, 4), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(4, 4, 1, groups=2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(4, 3)),
    ),
    "conv1d": lambda: nn.Sequential(
        nn.Flatten(2), nn.Conv1d(1, 3, 2), nn.AdaptiveAvgPool1d(1), nn.Flatten()
    ),
    "residual": lambda: Free(lambda x, a, b: b(x + a(x).relu() - torch.tanh(x))),
    "scaled": lambda: Free(lambda x, a, b: b(SCALE * (1 - a((x - 0.5) / SCALE)) + 1)),
    "mean": lambda: Free(lambda x, a, b: b(a(x.unsqueeze(1) * SCALE[:, None]).mean(1))),
    "aliased": lambda: Free(aliased),
    "clamped": lambda: Free(lambda x, a, b: b(torch.clamp(a(x).clamp(min=-0.1), max=SCALE))),
    "in place": lambda: Free(lambda x, a, b: b(a(x).div_(SCALE).add_(x).relu_().sub_(SCALE))),
    "reshaped": lambda: Free(
        lambda x, a, b: b(a(x.unflatten(1, (1, 4)).contiguous()).squeeze(1).reshape(len(x), 4))
    ),
    "pools in 1d": lambda: nn.Sequential(
        *(nn.Flatten(2), nn.Conv1d(1, 3, 2, padding=2, dilation=2), nn.Dropout1d()),
        *(nn.MaxPool1d(2, 1, 1), nn.AvgPool1d(3, 2, 1), nn.Flatten(), nn.Linear(12, 3)),
    ),
    "strided": lambda: nn.Sequential(
        *(nn.Conv2d(1, 3, 3, 2, 2), nn.Dropout2d(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    ),
}
UNCOVERED = {
    "gelu": lambda: chain(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 3)),
    "softmax": lambda: chain(nn.Linear(4, 3), nn.Softmax(1)),
    "batch statistics": lambda: chain(
        nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 3)
    ),
    "after log softmax": lambda: chain(nn.Linear(4, 3), nn.LogSoftmax(1), nn.Hardtanh(-1.2, -1)),
    "product": lambda: Free(lambda x, a, b: b(x * a(x))),
    "quotient": lambda: Free(lambda x, a, b: b(SCALE / (x + 1))),
    "negative alpha": lambda: Free(lambda x, a, b: b(torch.add(x, a(x), alpha=-3))),
    "branch": lambda: Free(lambda x, a, b: b(x) if x.mean() > -1 else -b(x)),
    "across rows": lambda: Free(lambda x, a, b: b(x - 1e-9 * x.mean(0))),
    "view": lambda: Free(through_a_view),
    "only on tensors": lambda: Free(only_on_tensors),
    "faint noise": lambda: Free(lambda x, a, b: b(x + 1e-12 * torch.randn(4))),
}
X = (16 * (1.2 * inputs(12, 1, 2, 2) - 0.1)).round().clamp(0, 16) / 16


def specimen(make, seed=0):
    module = seeded(make, seed).eval()
    logits = module(X.clone()).detach()
    is_score = logits.ndim == 1 or logits.shape[1] == 1
    return module, (logits.flatten() > 0).long() if is_score else logits.argmax(dim=1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("kind", COVERED)
def test_no_point_of_a_ball_scores_under_its_bound(kind, norm):
    for seed in range(3):
        module, y = specimen(COVERED[kind], seed)
        y[::3] = 0  # wrong labels have bounds too
        for radius in 0, 0.05, 0.4:
            bounds = intervals.least_margins(module, Region.around(X, norm, radius, (0, 1)), y)
            least = least_margins(module, X, y, norm, radius) if radius else margins(module(X), y)
            assert (bounds <= least + 1e-5).all()
            if not radius or (kind, norm) == ("linear", "linf"):
                torch.testing.assert_close(bounds.float(), least)


@pytest.mark.parametrize("name", ["cnn", "mlp", "resnet18"])
def test_no_corner_scores_under_the_bound_of_a_packaged_network(name):
    module = seeded(lambda: make_network(name, (1, 4, 4), 3)).eval().double()
    x, is_free = inputs(1, 1, 4, 4).double(), torch.arange(16).view(1, 1, 4, 4) % 5 == 0
    y, reach = predicted(module, x), 0.1 * is_free.double()
    region = Region("linf", 0.1, x, x - reach, x + reach, x.dtype)
    points = x.repeat(81, 1, 1, 1)
    points[:, is_free[0]] += 0.1 * torch.cartesian_prod(*[torch.arange(-1, 2)] * 4).double()
    least = margins(module(points), y.repeat(81)).min()
    assert intervals.least_margins(module, region, y) <= least < margins(module(x), y)


def test_bounds_on_a_residual_network_give_its_logits():
    module, x = seeded(lambda: make_network("resnet18", (1, 4, 4), 3)).eval(), inputs(2, 1, 4, 4)
    y = predicted(module, x)
    bounds = intervals.least_margins(module, Region.around(x, "linf", 0, None), y)
    torch.testing.assert_close(bounds.float(), margins(module(x), y))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_statuses_agree_with_enumeration(norm):
    totals = dict.fromkeys(["proved", "evaded", "missed", "unknown"], 0)
    for seed, make in enumerate(COVERED.values()):
        module, y = specimen(make, seed)
        y[0] = int(y[0] == 0)
        report = audit(module, X, y, f"{norm}:0.15")
        least = least_margins(module, X, y, norm, 0.15)
        for i, row in enumerate(report.rows):
            totals[row.status] += 1
            assert (row.status == "missed") == (i == 0)
            assert row.status != "proved" or least[i] > 0
            assert row.status != "unknown" or least[i] > -0.02  # the attacks here are short
            if row.status == "evaded":
                point = torch.tensor(row.witness.input)[None]
                assert margins(module(point), y[i : i + 1]) <= 1e-6
                assert distances(point, X[i : i + 1], norm) == pytest.approx(row.witness.distance)
                assert row.witness.distance <= 0.15
                assert row.witness.predicted != row.label
        n = report.counts
        assert (report.kind, report.error) == ("ball", 1 / 12)
        assert report.robust_error.lower == (1 + n["evaded"]) / 12
        assert report.robust_error.upper == pytest.approx(1 - n["proved"] / 12)
    assert min(totals.values()) > 0


@pytest.mark.parametrize("kind", UNCOVERED)
def test_what_bounds_do_not_cover_is_never_proved(kind):
    module, y = specimen(UNCOVERED[kind])
    report = audit(module, X, y, "linf:0.01")
    assert report.counts["unknown"] > 0 == report.counts["proved"]


def test_a_tie_is_an_error_and_no_proof():
    module = nn.Linear(1, 2)
    module.weight.data, module.bias.data = torch.tensor([[0.0], [4.0]]), torch.tensor([0.0, -2.0])
    report = audit(module, torch.tensor([[0.5], [0.75], [0.76]]), [1, 1, 1], "linf:0.25")
    assert report.rows[0].status == "missed"
    assert report.rows[1].status != "proved"
    assert report.rows[2].status == "proved"


IMAGES = inputs(40, 2, 8, 8, seed=1)
CNN = small_cnn()
LABELS = predicted(CNN, IMAGES)


def test_a_loader_gives_the_same_report_and_the_module_is_left_alone():
    module = nn.Sequential(nn.Dropout(), small_cnn()).train()
    before, report = state_of(module), audit(module, IMAGES.numpy(), LABELS, "linf:0.015")
    assert report == audit(
        module, DataLoader(TensorDataset(IMAGES, LABELS), 7), threat="linf:0.015"
    )
    assert state_of(module) == before
    assert report.masking == []
    for attack in FGSM(), PGD(20):
        lost = attack(module, IMAGES, LABELS, "linf:0.015").scores <= 0
        assert lost.sum() <= report.counts["evaded"]
    assert sum(found.evaded for found in report.attacks) == report.counts["evaded"]
    [copy, *_] = (row for row in pickle.loads(pickle.dumps(report)).rows if row.witness)
    assert copy.witness.input.shape == (2, 8, 8)


@pytest.mark.parametrize(
    ("front", "signs"),
    [
        (lambda x: (64 * x).round() / 64, ["zero or missing", "no limit"]),
        (lambda x: 2 * x.detach() - x, ["without gradients", "no limit"]),
        (lambda x: torch.from_numpy(x.numpy()), ["zero or missing"]),
        (StochasticPruning(9), ["random"]),
    ],
)
def test_signs_of_masking_are_pointed_out(front, signs, monkeypatch):
    monkeypatch.setattr(ball, "_GLANCE", ("Square, briefly", Square(1)))
    module = Free(lambda x, *_: CNN(front(x.view(-1, 2, 8, 8))))
    with pytest.warns(UnswayedWarning, match="masked gradients"):
        report = audit(module, IMAGES, LABELS, "linf:0.02")
    assert all(sign in " ".join(report.masking) for sign in signs)
    assert report.counts["evaded"] > 0 == report.counts["proved"]


def test_a_few_lucky_rows_beside_many_proved_ones_are_no_sign():
    found = [Yield("Square", 15, 3)]
    assert [len(list(signs_in_yields(found, proved))) for proved in (0, 344)] == [1, 0]


def test_one_step_that_beats_many_is_a_sign():
    def front(x):
        is_clean = torch.isin(x, IMAGES).all(dim=1, keepdim=True)
        return torch.where(is_clean, x, 2 * x.detach() - x).view(-1, 2, 8, 8)

    report = audit(Free(lambda x, *_: CNN(front(x))), IMAGES, LABELS, "linf:0.02")
    assert any("one step evades" in sign for sign in report.masking)


def test_what_is_open_at_a_limit_or_an_interruption_is_unknown(monkeypatch):
    report = audit(CNN, IMAGES, LABELS, "linf:0.015", time_limit=0)
    assert (report.stopped, report.counts) == ("time_limit", {"unknown": 40})

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(AutoPGD, "explore", interrupt)
    report = audit(CNN, IMAGES, LABELS, "linf:0.015")
    assert report.stopped == "interrupted"
    assert report.counts.keys() == {"evaded", "unknown"}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ((LogisticRegression(), IMAGES, LABELS), "must be a torch module"),
        ((CNN, 255 * IMAGES, LABELS), "outside the bounds"),
        ((CNN, IMAGES, LABELS + 5), "labels run from"),
        ((CNN, IMAGES, None), "pair of inputs and labels"),
        ((CNN, [], None), "at least one batch"),
    ],
)
def test_a_wrong_call_is_refused(call, cause):
    with pytest.raises(UnswayedError, match=cause):
        audit(*call, "linf:0.1")
