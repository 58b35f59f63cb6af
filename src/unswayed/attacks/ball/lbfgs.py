"""The L-BFGS attack of Szegedy et al. (2014). Foolbox 3 has dropped it."""

from dataclasses import dataclass
from typing import Any

import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.ball.base import BallAttack, BallBatch
from unswayed.attacks.ball.goals import log_odds_of_error, margins
from unswayed.attacks.ball.region import each, lengths


@dataclass(frozen=True)
class LBFGS(BallAttack):
    """Minimises distance² + c · loss within the ball's box, and searches for c over the rounds."""

    steps: int = 50
    rounds: int = 5

    def explore(self, batch: BallBatch) -> Tensor:
        best = batch.best()
        weights = torch.full_like(batch.scores, 10)
        too_low, too_high = torch.zeros_like(weights), torch.full_like(weights, torch.inf)
        for _ in range(self.rounds):
            rows = (best.scores > 0).nonzero()[:, 0]
            if not len(rows):
                break
            rest = batch[rows]
            found = self._minimum(rest, weights[rows])
            inside = rest.region.project(found)
            best.offer(inside, rest.score(inside), rows)
            crossed = rest.score(found) <= 0
            too_high[rows[crossed]] = weights[rows[crossed]]
            too_low[rows[~crossed]] = weights[rows[~crossed]]
            weights = torch.where(too_high.isinf(), 10 * weights, (too_low + too_high) / 2)
        return best.rows

    def _minimum(self, batch: BallBatch, weights: Tensor) -> Tensor:
        """The rows' problems are solved as one sum, so that the module sees whole batches."""
        region, best = batch.region, batch.best()

        def objective(flat: Any) -> tuple[float, Any]:
            points = torch.from_numpy(flat).to(region.centre).reshape(region.centre.shape)
            logits, gradient = batch.classifier.gradient(points, _loss, batch.labels)
            best.offer(points, margins(logits, batch.labels))
            offset = points - region.centre
            total = lengths(offset, 2).square().sum() + weights @ _loss(logits, batch.labels)
            return float(total), _flat(2 * offset + each(weights, offset) * gradient)

        box = Bounds(_flat(region.low), _flat(region.high))
        limits = {"maxiter": self.steps, "maxfun": self.steps, "maxcor": 5}
        result = minimize(
            objective, _flat(region.centre), method="L-BFGS-B", jac=True, bounds=box, options=limits
        )
        if region.norm == "linf":  # the box is the ball, so every point on the way counts
            return best.rows
        return torch.from_numpy(result.x).to(region.centre).reshape(region.centre.shape)


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of "any other class"."""
    return functional.softplus(-log_odds_of_error(logits, labels))


def _flat(values: Tensor) -> Any:
    return values.cpu().double().flatten().numpy()
