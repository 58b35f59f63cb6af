"""Foolbox's attacks behind our wrapper. They seek the nearest error, which we cut to the ball."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.util.extras import require


@dataclass(frozen=True)
class DeepFool(LpAttack):
    """Moosavi-Dezfooli et al. 2016, in the ball's norm."""

    steps: int = 50
    candidates: int = 10
    overshoot: float = 0.02

    def explore(self, batch: LpBatch) -> Tensor:
        attacks, region = _foolbox().attacks, batch.region
        kind = attacks.LinfDeepFoolAttack if region.norm == "linf" else attacks.L2DeepFoolAttack
        attack = kind(steps=self.steps, candidates=self.candidates, overshoot=self.overshoot)
        return _run(attack, batch, batch.classifier.forward, region.centre, _range(batch))


@dataclass(frozen=True)
class CarliniWagner(LpAttack):
    """Carlini and Wagner's l2 attack (2017). Under linf, the box that it keeps to is the ball."""

    steps: int = 100
    step_size: float = 0.1
    rounds: int = 5

    def explore(self, batch: LpBatch) -> Tensor:
        attack = _foolbox().attacks.L2CarliniWagnerAttack(
            binary_search_steps=self.rounds,
            steps=self.steps,
            stepsize=self.step_size,
            confidence=1e-3,  # so that an error survives rounding
            initial_const=1,
            abort_early=False,  # it would judge by the whole batch's loss
        )
        region, forward = batch.region, batch.classifier.forward
        if region.norm == "l2":
            return _run(attack, batch, forward, region.centre, _range(batch))

        def placed(shares: Tensor) -> Tensor:
            return region.low.lerp(region.high, shares)

        start = ((region.centre - region.low) / (region.high - region.low)).nan_to_num(0.5)
        return placed(_run(attack, batch, lambda shares: forward(placed(shares)), start, (0, 1)))


def _range(batch: LpBatch) -> tuple[float, float]:
    low, high = float(batch.region.low.min()), float(batch.region.high.max())
    return low, high if high > low else low + 1


def _run(
    attack: Any,
    batch: LpBatch,
    forward: Callable[[Tensor], Tensor],
    start: Tensor,
    bounds: tuple[float, float],
) -> Tensor:
    class Module(nn.Module):
        def forward(self, points: Tensor) -> Tensor:
            # Foolbox fails where there is no gradient at all. We report such rows as stuck.
            return forward(points) + 0 * points.reshape(len(points), -1)[:, :1]

    foolbox = _foolbox()
    model = foolbox.PyTorchModel(Module().eval(), bounds, start.device)
    with _frozen(batch.classifier.module), torch.enable_grad():
        found: Tensor = attack.run(model, start, foolbox.Misclassification(batch.labels))
    return found.detach()


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """Foolbox calls `backward`, which would add to the parameters' gradients."""
    learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
    try:
        for parameter in learning:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)


def _foolbox() -> Any:
    require("foolbox", "DeepFool and CarliniWagner", "foolbox")
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # or its import fails without git
    import foolbox

    return foolbox
