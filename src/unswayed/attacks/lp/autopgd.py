"""Auto-PGD (Croce and Hein 2020), a form of PGD that chooses its own step sizes."""

from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.attacks.lp.gradients import AttackLoss
from unswayed.attacks.lp.losses import log_odds_of_error, targeted_dlr_loss
from unswayed.models.logits import margins, other_logits
from unswayed.perturbations.lp_ball import broadcast_rows

# The weight of the new gradient step, against a repeat of the previous step (alpha in the paper).
_GRADIENT_STEP_WEIGHT = 0.75
# The step size is halved unless more than this share of steps raised the loss (rho in the paper).
_MIN_IMPROVING_SHARE = 0.75
# The paper's checkpoints, in percent of all steps. Each interval is shorter than the one before.
_FIRST_INTERVAL_PERCENT = 22
_INTERVAL_DECREASE_PERCENT = 3
_MIN_INTERVAL_PERCENT = 6


@dataclass(frozen=True)
class AutoPGD(LpAttack):
    """Auto-PGD, for an Lp-ball threat.

    The attack [1]_ is PGD with momentum and no step size to tune. The steps start at twice the
    perturbation radius. Whenever a sample's progress stalls, its step size is halved and it goes
    back to its best point. Under "l2", gradient components that point out of the input bounds are
    ignored. The attack stops early once every sample in a batch is misclassified.

    Parameters
    ----------
    steps : int, default=100
        The number of steps in each run.
    targets : int, default=0
        With 0, there is one untargeted run on the cross-entropy. With n, there is a targeted run
        with the DLR loss for each of the n most likely wrong classes. Each of those runs attacks
        only the samples that are still classified correctly.
    seed : int, default=0
        The seed for the random starting points.

    References
    ----------
    .. [1] Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of
       Diverse Parameter-free Attacks", 2020.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import AutoPGD
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = AutoPGD(steps=10)(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 100
    targets: int = 0
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        """Return each sample's lowest-scoring iterate over all of the runs."""
        if not self.targets:
            return self._maximise(batch, log_odds_of_error, batch.labels)
        best = batch.best()
        # The true class is sorted last, and is then dropped.
        ranked_classes = other_logits(batch.logits, batch.labels).argsort(dim=1, descending=True)
        for target in ranked_classes[:, :-1].T[: self.targets]:
            still_correct = (best.scores > 0).nonzero()[:, 0]
            if not len(still_correct) or batch.timed_out():
                break
            remaining = batch[still_correct]
            label_and_target = torch.stack([batch.labels, target], dim=1)[still_correct]
            found = self._maximise(remaining, targeted_dlr_loss, label_and_target)
            best.offer(found, remaining.score(found), still_correct)
        return best.rows

    def _maximise(self, batch: LpBatch, loss: AttackLoss, reference: Tensor) -> Tensor:
        """Make one run on `loss`, and return each sample's lowest-scoring iterate.

        The `peak_*` variables hold the iterate with the highest loss, which steers the search. It
        need not be the one with the lowest score, which `best` holds.
        """
        region = batch.region
        best = batch.best()
        checkpoints = _checkpoints(self.steps)

        def evaluate(points: Tensor) -> tuple[Tensor, Tensor]:
            logits, gradient = batch.classifier.gradient(points, loss, reference)
            best.offer(points, margins(logits, batch.labels))
            return loss(logits, reference), gradient

        points = previous_points = region.random(batch.generator)
        losses, gradient = evaluate(points)
        peak_points = points.clone()
        peak_losses = losses.clone()
        peak_gradient = gradient.clone()
        step_sizes = broadcast_rows(torch.full_like(losses, 2 * region.radius), points).to(points)
        # These three describe the interval since the last checkpoint.
        n_improvements = torch.zeros_like(losses)
        was_halved = torch.ones_like(losses, dtype=torch.bool)
        earlier_peak_losses = losses

        for step in range(1, self.steps + 1):
            if batch.timed_out() or (best.scores < 0).all():
                break
            if region.norm == "l2":
                # Otherwise much of the step's length would be lost at the input bounds.
                gradient = gradient * region.is_free(gradient, points)
            new_points = region.project(points + step_sizes * region.direction(gradient))
            if step > 1:
                repeated_step = 2 * points - previous_points
                new_points = region.project(repeated_step.lerp(new_points, _GRADIENT_STEP_WEIGHT))
            previous_points, points = points, new_points
            previous_losses = losses
            losses, gradient = evaluate(points)
            n_improvements += losses > previous_losses

            is_peak = losses > peak_losses
            peak_points[is_peak] = points[is_peak]
            peak_losses[is_peak] = losses[is_peak]
            peak_gradient[is_peak] = gradient[is_peak]

            if step in checkpoints:
                has_stalled = ~was_halved & (peak_losses <= earlier_peak_losses)
                is_oscillating = n_improvements <= _MIN_IMPROVING_SHARE * checkpoints[step]
                was_halved = has_stalled | is_oscillating
                step_sizes[was_halved] /= 2
                points[was_halved] = peak_points[was_halved]
                gradient[was_halved] = peak_gradient[was_halved]
                n_improvements = torch.zeros_like(losses)
                earlier_peak_losses = peak_losses.clone()
        return best.rows


def _checkpoints(steps: int) -> dict[int, int]:
    """Map each step at which progress is reviewed to the number of steps since the last review."""
    checkpoints: dict[int, int] = {}
    previous_step = 0
    percent = interval = _FIRST_INTERVAL_PERCENT
    while True:
        step = ceil(percent * steps / 100)
        if step >= steps:
            return checkpoints
        if step > previous_step:
            checkpoints[step] = step - previous_step
            previous_step = step
        interval = max(interval - _INTERVAL_DECREASE_PERCENT, _MIN_INTERVAL_PERCENT)
        percent += interval
