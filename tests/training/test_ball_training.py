"""Training under a ball: each objective against its formula, and the loop around them."""

import numpy as np
import pytest
import torch
from support.balls import bars, inputs, least_margins, seeded, small_cnn
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import unswayed
from unswayed import UnswayedError
from unswayed.attacks import PGD
from unswayed.attacks.lp.pgd import ProjectedAscent
from unswayed.models.image_config import BALL_METHODS, ImageTrainingConfig
from unswayed.perturbations.lp_ball import LpBall
from unswayed.results.detection import Rate
from unswayed.trades import trades_loss
from unswayed.training import ball_fit, images
from unswayed.training.ball_objectives import OBJECTIVES, Step

X, Y = 0.2 + 0.6 * inputs(16, 3), torch.arange(16) % 2
LINEAR = seeded(lambda: nn.Linear(3, 2))
LINEAR.weight.data *= 5
ce = functional.cross_entropy


def value_of(method, beta=2.0, steps=10):
    region = LpBall.around(X, "linf", 0.1, (0, 1))
    step = Step(LINEAR, region, Y, beta, ProjectedAscent(steps), "float32", (0, 1))
    return seeded(lambda: OBJECTIVES[method](step))


def test_the_rivals_equal_their_formulas_on_a_linear_model():
    clean = ce(LINEAR(X), Y)
    worst = functional.softplus(-least_margins(LINEAR, X, Y, "linf", 0.1)).mean()
    p, q = (
        LINEAR(x).softmax(1)
        for x in (X, (X + 0.1 * seeded(lambda: torch.randn(16, 3))).clamp(0, 1))
    )
    slopes = (p - functional.one_hot(Y)) @ LINEAR.weight
    formulas = {
        "natural": clean,
        "adversarial": worst,
        "kurakin": (clean + 2 * worst) / 3,
        "stability": clean + 2 * (p * (p / q).log()).sum(1).mean(),
        "gradient-penalty": clean + 2 * slopes.square().sum(1).mean(),
        "certified": (clean + worst) / 2,
    }
    torch.testing.assert_close({method: value_of(method) for method in formulas}, formulas)
    torch.testing.assert_close(value_of("kurakin", steps=1), formulas["kurakin"])
    for method in "stability", "gradient-penalty":
        pair = value_of(method), formulas[method]
        gradients = (torch.autograd.grad(v, LINEAR.weight, retain_graph=True) for v in pair)
        torch.testing.assert_close(*gradients)
    search = {"step_size": 0.025, "epsilon": 0.1, "beta": 2, "precision": "float32"}
    assert value_of("trades") == seeded(lambda: trades_loss(LINEAR, X, Y, **search))


def fragile(count, seed):
    """Synthetic: one value gives the class nine times in ten, and 30 faint ones always do."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (count,), generator=generator)
    strong = (y ^ (torch.rand(count, generator=generator) < 0.1))[:, None]
    faint = 0.05 * (2 * y[:, None] - 1) + 0.02 * torch.randn(count, 30, generator=generator)
    return torch.cat([2.0 * strong - 1, faint], dim=1), y


THREAT = {"ball": {"norm": "linf", "radius": 0.2, "bounds": None}}


def fitted(method, **settings):
    module = seeded(
        lambda: nn.Sequential(nn.Linear(31, 16), nn.Dropout(0.1), nn.ReLU(), nn.Linear(16, 2))
    )
    loader = DataLoader(TensorDataset(*fragile(320, 0)), 32, shuffle=True)
    settings = {"epochs": 4, "optimizer": torch.optim.Adam(module.parameters(), 0.02)} | settings
    fit = unswayed.train(
        module, loader, THREAT, validation=[fragile(200, 1)], method=method, **settings
    )
    return module, fit


@pytest.mark.parametrize("method", ["natural", "adversarial", "trades", "certified"])
def test_robust_methods_give_up_faint_evidence(method):
    module, fit = fitted(method)
    result = PGD()(module, *fragile(400, 2), THREAT)
    error, robust = ((v <= 0).float().mean() for v in (result.clean_scores, result.scores))
    assert (
        (error < 0.02 and robust > 0.8) if method == "natural" else (0.05 < error <= robust < 0.25)
    )
    assert (fit.training_rows, fit.error.total, module.training) == (320, 200, False)


def test_the_most_robust_epoch_is_kept_and_clean_errors_break_ties(monkeypatch):
    errors, weights = iter([(1, 50), (9, 20), (8, 20), (0, 30), (8, 20)]), []

    def scripted(self, generator):
        weights.append(self.module[0].weight.tolist())
        return tuple(Rate(count, 100) for count in next(errors))

    monkeypatch.setattr(ball_fit.BallFit, "_errors", scripted)
    module, fit = fitted("stability")
    assert fit.epoch == 3
    assert module[0].weight.tolist() == weights[2] != weights[3]


def test_a_run_resumes_to_the_same_weights_and_leaves_the_callers_draws(monkeypatch, tmp_path):
    drawn = torch.get_rng_state()
    whole, _ = fitted("trades", steps=2)
    assert drawn.equal(torch.get_rng_state())
    errors, calls = ball_fit.BallFit._errors, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return errors(*arguments)

    monkeypatch.setattr(ball_fit.BallFit, "_errors", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted("trades", steps=2, checkpoint=tmp_path / "c")
    resumed, _ = fitted("trades", steps=2, checkpoint=tmp_path / "c")
    assert (len(calls), list(tmp_path.iterdir())) == (6, [])
    assert resumed[0].weight.equal(whole[0].weight)
    assert not fitted("trades", steps=2, seed=1)[0][0].weight.equal(whole[0].weight)


def test_the_schedule_sees_the_share_that_is_done():
    seen = []
    fitted("natural", epochs=2, schedule=lambda done: seen.append(done) or 1)
    assert sorted(set(seen)) == pytest.approx(np.arange(21) / 20)


@pytest.mark.parametrize("method", BALL_METHODS)
def test_every_method_trains_a_module_with_batch_normalisation(method):
    module = nn.Sequential(nn.BatchNorm2d(2), small_cnn())
    batches, before = [(inputs(8, 2, 8, 8), torch.arange(8) % 5)] * 2, module[1][0].weight.clone()
    unswayed.train(module, batches, "linf:0.1", validation=batches[:1], method=method, epochs=1)
    assert not module[1][0].weight.equal(before)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "unified"}, "Under a ball the method"),
        ({"method": "adversarial", "beta": 1}, "has no beta"),
        ({"method": "stability", "steps": 3}, "has no search"),
        ({"method": "certified", "threat": "l2:1"}, "needs an linf ball"),
        ({"method": "certified", "module": nn.Sequential(nn.GELU(), LINEAR)}, "do not cover"),
        ({"threat": "linf:8"}, "8/255"),
        ({"threat": "add"}, "needs a ball"),
        ({"epochs": 0}, "whole number"),
        ({"batches": iter([(X, Y)])}, "run out"),
        ({"batches": [(X, Y), (X - 1, Y)]}, "outside the bounds"),
        ({"batches": (X, Y)}, "pair of inputs and labels"),
        ({"validation": [(X, Y + 1)]}, "labels run from"),
        ({"validation": []}, "no validation batch"),
    ],
)
def test_a_wrong_call_is_refused_before_any_step(settings, cause):
    call = {"module": LINEAR, "batches": [(X, Y)], "threat": "linf:0.1", "validation": [(X, Y)]}
    before = LINEAR.weight.clone()
    with pytest.raises(UnswayedError, match=cause):
        unswayed.train(**call | settings)
    assert LINEAR.weight.equal(before)


def test_residual_networks_follow_the_published_recipe():
    recipe = ImageTrainingConfig("trades", "wrn-34-10").completed(
        unswayed.Threat.load("linf:0.031").ball
    )
    assert recipe == ImageTrainingConfig("trades", "wrn-34-10", 76, 6, 10, None, 128, 0.1)
    assert [recipe.rate_at(epoch / 76) for epoch in (0, 73.9, 74)] == [1, 1, 0.1]
    x, y = bars(64)
    batches = images.ImageBatches(images.Images(x[:, None], y), [0, 1, 2], 63, True, True)
    [(first, _), (second, _)] = batches
    assert first.shape == second.shape == (32, 1, 8, 8)
    assert len({int(image[0].sum(1).argmax()) for image in first}) > 3
