"""Projected gradient ascent, which training needs, and the attacks that are forms of it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.gradients import AttackLoss, Classifier
from unswayed.attacks.lp.losses import log_odds_of_error
from unswayed.models.logits import margins
from unswayed.perturbations.lp_ball import LpBall, normalize_rows
from unswayed.util.torch import Precision

# Madry et al.: so many radii in all let a search cross its ball from any start.
_JOURNEY = 2.5


@dataclass(frozen=True)
class ProjectedAscent:
    steps: int
    step_size: float | None = None
    momentum: float = 0

    def size_in(self, region: LpBall) -> float:
        return self.step_size or _JOURNEY * region.radius / max(self.steps, 1)

    def __call__(
        self,
        classifier: Classifier,
        region: LpBall,
        points: Tensor,
        goal: AttackLoss,
        reference: Tensor,
        watch: Callable[[Tensor, Tensor], bool] = lambda points, logits: False,
    ) -> Tensor:
        """The last points. `watch` sees each earlier one with its logits, and may call a halt."""
        size, total = self.size_in(region), torch.zeros_like(points)
        for _ in range(self.steps):
            logits, gradient = classifier.gradient(points, goal, reference)
            if watch(points, logits):
                break
            if self.momentum:
                total = gradient = self.momentum * total + normalize_rows(gradient, 1)
            points = region.project(points.add(region.direction(gradient), alpha=size))
        return points


def _lowest_on_the_way(
    batch: LpBatch, ascent: ProjectedAscent, starts: list[Tensor], precision: Precision
) -> Tensor:
    classifier, best = Classifier(batch.classifier.module, precision), batch.best()

    def watch(points: Tensor, logits: Tensor) -> bool:
        best.offer(points, margins(logits, batch.labels))
        return batch.timed_out()

    for start in starts:
        end = ascent(classifier, batch.region, start, log_odds_of_error, batch.labels, watch)
        watch(end, classifier.query(end))
    return best.rows


@dataclass(frozen=True)
class FGSM(LpAttack):
    """Goodfellow et al.: one step of the whole radius."""

    _wants_slope = True

    def explore(self, batch: LpBatch) -> Tensor:
        region = batch.region
        return region.centre + region.radius * region.direction(batch.gradient())


@dataclass(frozen=True)
class PGD(LpAttack):
    """Madry et al., the slides' FGSM^k. By default the steps add up to 2.5 radii."""

    steps: int = 40
    step_size: float | None = None
    restarts: int = 1
    random_start: bool = True
    precision: Precision = "float32"
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        region = batch.region
        starts = [
            region.random(batch.generator) if self.random_start or turn else region.centre
            for turn in range(self.restarts)
        ]
        return _lowest_on_the_way(
            batch, ProjectedAscent(self.steps, self.step_size), starts, self.precision
        )


@dataclass(frozen=True)
class MIFGSM(LpAttack):
    """Dong et al.: steps along a running sum of gradients, each of length 1 in l1."""

    steps: int = 10
    step_size: float | None = None
    momentum: float = 1.0
    precision: Precision = "float32"

    def explore(self, batch: LpBatch) -> Tensor:
        ascent = ProjectedAscent(self.steps, self.step_size, self.momentum)
        return _lowest_on_the_way(batch, ascent, [batch.region.centre], self.precision)
