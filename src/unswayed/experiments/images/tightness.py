"""The slides' table of the upper bound's tightness, on two classes with the hinge loss."""

from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from unswayed.attacks.lp.pgd import PGD
from unswayed.experiments.images.setup import Setup
from unswayed.models.config import Runtime
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.comparison import MeanStd
from unswayed.results.result_table import ResultTable
from unswayed.theory import Scores, upper_bound
from unswayed.trades import binary_trades_loss
from unswayed.training.ball_objectives import Step
from unswayed.training.images import fit_images, new_network
from unswayed.util.checks import check_number
from unswayed.util.progress import note

_STEPS = 20


def tightness(setup: Setup, template: ImageTrainingConfig, lambdas: Sequence[float]) -> ResultTable:
    """`template` is a recipe of trades."""
    for lam in lambdas:
        check_number("λ", lam)
    recipe, table = template.completed(setup.ball), {}
    note("Natural training.")
    natural = _trained(setup, replace(recipe, method="natural", beta=None, steps=None))
    with torch.no_grad():
        margins = natural.cpu()(setup.x_test)[:, 0] * (2 * setup.y_test - 1)
    for lam in lambdas:
        note(f"λ = {lam:g}.")
        module = _trained(setup, replace(recipe, beta=1 / lam))
        attack = PGD(_STEPS, seed=recipe.seed % 2**63)
        scores = Scores.of_module(module, setup.x_test, setup.y_test, setup.threat, attack)
        bound = upper_bound(scores, "hinge", lam)
        figures = {
            "A_rob (%)": 1 - scores.errors().robust,
            "R_φ": bound.surrogate_risk,
            "Δ_LHS": bound.excess_robust_error,
            "Δ_RHS": bound.value,
            "Δ": bound.gap,
        }
        table[f"{lam:g}"] = {name: MeanStd.from_values([value]) for name, value in figures.items()}
    notes = [
        f"Δ = Δ_RHS - Δ_LHS. Both sides are estimated on the test images, with PGD-{_STEPS}.",
        f"R*_nat and R*_φ are taken as 0. Natural training reached "
        f"{(margins <= 0).double().mean():.5f} and {(1 - margins).relu().mean():.5f}.",
    ]
    return ResultTable("tightness", setup.threat.describe(), setup.describe(recipe), table, notes)


def _trained(setup: Setup, recipe: ImageTrainingConfig) -> nn.Module:
    module = new_network(setup.train, recipe, 1, setup.device)
    fit_images(module, setup.train, None, setup.ball, recipe, Runtime(setup.device), _hinge_trades)
    return module


def _hinge_trades(step: Step) -> Tensor:
    radius = step.region.radius
    search = step.ascent.size_in(step.region), radius, step.ascent.steps
    return binary_trades_loss(
        step.module, step.x, step.y, None, *search, step.beta, step.region.norm, bounds=step.bounds
    )
