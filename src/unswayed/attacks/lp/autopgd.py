"""Auto-PGD (Croce and Hein 2020): each row halves its own step when its progress stalls."""

from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.gradients import AttackLoss
from unswayed.attacks.lp.losses import log_odds_of_error, targeted_dlr_loss
from unswayed.models.logits import margins, other_logits
from unswayed.perturbations.lp_ball import broadcast_rows

_NEW_SHARE = 0.75
_RISES_WANTED = 0.75


@dataclass(frozen=True)
class AutoPGD(LpAttack):
    """On the cross-entropy; or, with `targets`, towards each of so many runners-up in turn."""

    steps: int = 100
    targets: int = 0
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        if not self.targets:
            return self._climb(batch, log_odds_of_error, batch.labels)
        best = batch.best()
        ranked = other_logits(batch.logits, batch.labels).argsort(dim=1, descending=True)[:, :-1]
        for target in ranked.T[: self.targets]:
            rows = (best.scores > 0).nonzero()[:, 0]
            if not len(rows) or batch.timed_out():
                break
            rest, aims = batch[rows], torch.stack([batch.labels, target], dim=1)[rows]
            found = self._climb(rest, targeted_dlr_loss, aims)
            best.offer(found, rest.score(found), rows)
        return best.rows

    def _climb(self, batch: LpBatch, goal: AttackLoss, reference: Tensor) -> Tensor:
        region, best, windows = batch.region, batch.best(), _windows(self.steps)

        def visit(points: Tensor) -> tuple[Tensor, Tensor]:
            logits, gradient = batch.classifier.gradient(points, goal, reference)
            best.offer(points, margins(logits, batch.labels))
            return goal(logits, reference), gradient

        previous = points = region.random(batch.generator)
        value, gradient = visit(points)
        top, top_value, top_gradient = points.clone(), value.clone(), gradient.clone()
        size = broadcast_rows(torch.full_like(value, 2 * region.radius), points).to(points)
        rises, halved, earlier_top = torch.zeros_like(value), torch.ones_like(value) > 0, value
        for step in range(1, self.steps + 1):
            if batch.timed_out() or (best.scores < 0).all():
                break
            if region.norm == "l2":  # or much of the step is spent on pushing against the bounds
                gradient = gradient * region.is_free(gradient, points)
            aim = region.project(points + size * region.direction(gradient))
            if step > 1:
                aim = region.project((2 * points - previous).lerp(aim, _NEW_SHARE))
            previous, points, last_value = points, aim, value
            value, gradient = visit(points)
            rises += value > last_value
            up = value > top_value
            top[up], top_value[up], top_gradient[up] = points[up], value[up], gradient[up]
            if step in windows:
                stalled = ~halved & (top_value <= earlier_top)
                halved = stalled | (rises <= _RISES_WANTED * windows[step])
                size[halved] /= 2
                points[halved], gradient[halved] = top[halved], top_gradient[halved]
                rises, earlier_top = torch.zeros_like(value), top_value.clone()
        return best.rows


def _windows(steps: int) -> dict[int, int]:
    """The steps at which progress is judged, and how far each lies from the one before."""
    windows, last, percent, length = {}, 0, 22, 22
    while (step := ceil(percent * steps / 100)) < steps:
        if step > last:
            windows[step], last = step - last, step
        length = max(length - 3, 6)
        percent += length
    return windows
