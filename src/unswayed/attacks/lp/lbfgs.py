"""The L-BFGS attack of Szegedy et al. (2014), which Foolbox 3 does not have.

SciPy solves one problem at a time. Here each row has its own history and step, in one batch.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.losses import log_odds_of_error
from unswayed.models.logits import margins
from unswayed.perturbations.lp_ball import broadcast_rows, normalize_rows, row_norms

_MEMORY = 5


@dataclass(frozen=True)
class LBFGS(LpAttack):
    """Minimises distance² + c · loss within the ball's box, and searches for c over the rounds."""

    steps: int = 50
    rounds: int = 5

    def explore(self, batch: LpBatch) -> Tensor:
        best = batch.best()
        weights = torch.full_like(batch.scores, 100)
        too_low, too_high = torch.zeros_like(weights), torch.full_like(weights, torch.inf)
        for _ in range(self.rounds):
            rows = (best.scores > 0).nonzero()[:, 0]
            if not len(rows):
                break
            rest = batch[rows]
            found, crossed = self._minimum(rest, weights[rows])
            best.offer(found, rest.score(found), rows)
            too_high[rows[crossed]] = weights[rows[crossed]]
            too_low[rows[~crossed]] = weights[rows[~crossed]]
            weights = torch.where(too_high.isinf(), 10 * weights, (too_low + too_high) / 2)
        return best.rows

    def _minimum(self, batch: LpBatch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A point of each ball, and whether the minimum is an error, within the ball or not."""
        region, best = batch.region, batch.best()

        def visit(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            logits, slope = batch.classifier.gradient(points, _loss, batch.labels)
            offset, scores = points - region.centre, margins(logits, batch.labels)
            distances = row_norms(offset, 2).flatten()
            is_beyond = (distances > region.radius) & (region.norm == "l2")
            best.offer(points, scores.masked_fill(is_beyond, torch.inf))
            value = distances.square() + weights * _loss(logits, batch.labels)
            return value, 2 * offset + broadcast_rows(weights, offset) * slope, scores

        points, history = region.centre.clone(), deque[tuple[Tensor, Tensor]](maxlen=_MEMORY)
        value, gradient, scores = visit(points)
        longest = row_norms(region.project(region.high) - region.project(region.low), 2) / 4
        stride = longest.clone()
        for _ in range(self.steps - 1):
            is_free = region.is_free(-gradient, points)
            direction = normalize_rows(_quasi_newton(gradient * is_free, history) * is_free, 2)
            trial = (points - stride * direction).clamp(region.low, region.high)
            new_value, new_gradient, new_scores = visit(trial)
            history.append((trial - points, new_gradient - gradient))
            fell = new_value < value
            points[fell], value[fell] = trial[fell], new_value[fell]
            gradient[fell], scores[fell] = new_gradient[fell], new_scores[fell]
            stride = (stride * broadcast_rows(torch.where(fell, 1.5, 0.5), stride)).minimum(longest)
        is_lost = broadcast_rows(best.scores <= 0, points)
        return torch.where(is_lost, best.rows, region.project(points)), scores <= 0


def _quasi_newton(gradient: Tensor, history: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion. A row leaves out those of its pairs that do not curve upwards."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return broadcast_rows((a * b).reshape(len(a), -1).sum(dim=1), a)

    undone, scale = [], torch.ones_like(dot(gradient, gradient))
    for step, change in reversed(history):
        curvature = dot(step, change)
        inverse = torch.where(curvature > 1e-10, 1 / curvature, 0)
        share = inverse * dot(step, gradient)
        gradient = gradient - share * change
        undone.append((step, change, inverse, share))
    for _, change, inverse, _ in reversed(undone):
        scale = torch.where(inverse > 0, 1 / (inverse * dot(change, change)), scale)
    direction = scale * gradient
    for step, change, inverse, share in reversed(undone):
        direction = direction + step * (share - inverse * dot(change, direction))
    return direction


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of "any other class"."""
    return functional.softplus(-log_odds_of_error(logits, labels))
