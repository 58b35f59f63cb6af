"""The L-BFGS attack of Szegedy et al. (2014), which Foolbox 3 does not provide.

SciPy's L-BFGS solves one problem at a time. This version solves a whole batch at once, and each
sample has its own history and step length.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.losses import log_odds_of_error
from unswayed.models.logits import margins
from unswayed.perturbations.lp_ball import broadcast_rows, normalize_rows, row_norms

# The number of earlier steps from which the curvature is estimated.
_HISTORY_LENGTH = 5
# A step with less curvature than this is left out of the estimate.
_MIN_CURVATURE = 1e-10
# The loss's weight starts here, and grows by the factor until it causes a misclassification.
_INITIAL_LOSS_WEIGHT = 100
_LOSS_WEIGHT_GROWTH = 10
# The step length is multiplied by these after a step that is accepted, and one that is rejected.
_STEP_GROWTH = 1.5
_STEP_SHRINKAGE = 0.5


class _Update(NamedTuple):
    """One step and the change in the gradient along it, usually written s and y."""

    step: Tensor
    gradient_change: Tensor


@dataclass(frozen=True)
class LBFGS(LpAttack):
    """The L-BFGS attack, for an Lp-ball threat.

    The attack [1]_ looks for the nearest misclassified input. It minimises the squared L2 distance
    plus c times a classification loss, inside the smallest box that contains the ball, and searches
    for the weight c by bisection. Its result is projected onto the ball.

    Parameters
    ----------
    steps : int, default=50
        The number of gradient evaluations for each value of c.
    rounds : int, default=5
        The number of values of c to try. A sample drops out once it is misclassified.

    References
    ----------
    .. [1] Szegedy et al., "Intriguing Properties of Neural Networks", 2014.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import LBFGS
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = LBFGS(steps=10, rounds=2)(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 50
    rounds: int = 5

    def explore(self, batch: LpBatch) -> Tensor:
        """Minimise for several weights of the loss, and return the lowest-scoring points."""
        best = batch.best()
        weights = torch.full_like(batch.scores, _INITIAL_LOSS_WEIGHT)
        too_low = torch.zeros_like(weights)
        too_high = torch.full_like(weights, torch.inf)
        for _ in range(self.rounds):
            still_correct = (best.scores > 0).nonzero()[:, 0]
            if not len(still_correct):
                break
            remaining = batch[still_correct]
            found, is_misclassified = self._minimise(remaining, weights[still_correct])
            best.offer(found, remaining.score(found), still_correct)
            # If the minimum is misclassified but outside the ball, distance must count for more.
            overshot = still_correct[is_misclassified]
            undershot = still_correct[~is_misclassified]
            too_high[overshot] = weights[overshot]
            too_low[undershot] = weights[undershot]
            weights = torch.where(
                too_high.isinf(), _LOSS_WEIGHT_GROWTH * weights, (too_low + too_high) / 2
            )
        return best.rows

    def _minimise(self, batch: LpBatch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Minimise each sample's squared distance plus its weighted loss.

        Returns
        -------
        points : torch.Tensor
            A misclassified point of the ball if one was seen, and otherwise the projection of the
            minimum onto the ball.
        is_misclassified : torch.Tensor
            Whether the minimum is misclassified, even if it lies outside the ball.
        """
        region = batch.region
        best = batch.best()

        def evaluate(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return the objective, its gradient and the scores, and record points in the ball."""
            logits, loss_gradient = batch.classifier.gradient(points, _loss, batch.labels)
            offsets = points - region.centre
            scores = margins(logits, batch.labels)
            distances = row_norms(offsets, 2).flatten()
            # Under "linf" the box is the ball, so no point is outside it.
            is_outside = (distances > region.radius) & (region.norm == "l2")
            best.offer(points, scores.masked_fill(is_outside, torch.inf))
            objective = distances.square() + weights * _loss(logits, batch.labels)
            gradient = 2 * offsets + broadcast_rows(weights, offsets) * loss_gradient
            return objective, gradient, scores

        points = region.centre.clone()
        history: deque[_Update] = deque(maxlen=_HISTORY_LENGTH)
        objective, gradient, scores = evaluate(points)
        # No step is longer than a quarter of the way across the ball.
        max_lengths = row_norms(region.project(region.high) - region.project(region.low), 2) / 4
        lengths = max_lengths.clone()
        for _ in range(self.steps - 1):
            is_free = region.is_free(-gradient, points)
            direction = _apply_inverse_hessian(gradient * is_free, history) * is_free
            trial = (points - lengths * normalize_rows(direction, 2)).clamp(region.low, region.high)
            trial_objective, trial_gradient, trial_scores = evaluate(trial)
            history.append(_Update(step=trial - points, gradient_change=trial_gradient - gradient))
            accepted = trial_objective < objective
            points[accepted] = trial[accepted]
            objective[accepted] = trial_objective[accepted]
            gradient[accepted] = trial_gradient[accepted]
            scores[accepted] = trial_scores[accepted]
            factors = torch.where(accepted, _STEP_GROWTH, _STEP_SHRINKAGE)
            lengths = (lengths * broadcast_rows(factors, lengths)).minimum(max_lengths)
        has_succeeded = broadcast_rows(best.scores <= 0, points)
        return torch.where(has_succeeded, best.rows, region.project(points)), scores <= 0


def _apply_inverse_hessian(gradient: Tensor, history: Sequence[_Update]) -> Tensor:
    """Multiply each sample's gradient by the L-BFGS estimate of its inverse Hessian.

    This is the standard two-loop recursion, in its usual notation. Each sample ignores those of its
    updates that do not have positive curvature, by setting their rho to 0.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return broadcast_rows((a * b).reshape(len(a), -1).sum(dim=1), a)

    scale = torch.ones_like(dot(gradient, gradient))
    coefficients: list[tuple[Tensor, Tensor]] = []
    for step, gradient_change in reversed(history):
        curvature = dot(step, gradient_change)
        rho = torch.where(curvature > _MIN_CURVATURE, 1 / curvature, 0)
        alpha = rho * dot(step, gradient)
        gradient = gradient - alpha * gradient_change
        coefficients.insert(0, (rho, alpha))
    # The initial estimate is a multiple of the identity, scaled by the latest usable update.
    for (_, gradient_change), (rho, _) in zip(history, coefficients, strict=True):
        scale = torch.where(rho > 0, 1 / (rho * dot(gradient_change, gradient_change)), scale)
    direction = scale * gradient
    for (step, gradient_change), (rho, alpha) in zip(history, coefficients, strict=True):
        direction = direction + step * (alpha - rho * dot(gradient_change, direction))
    return direction


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy for the target "any class but the true one"."""
    return functional.softplus(-log_odds_of_error(logits, labels))
