"""Projected gradient ascent, and the attacks that are forms of it: FGSM, PGD and MI-FGSM.

Adversarial training and the TRADES loss use `ProjectedAscent` directly, with losses of their own.
"""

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

# By default the steps add up to this many radii, which is enough to cross the ball from any
# starting point (Madry et al. 2018).
DEFAULT_PATH_RADII = 2.5


@dataclass(frozen=True)
class ProjectedAscent:
    """Steps of steepest ascent in the ball's norm, each followed by a projection onto the ball."""

    steps: int
    step_size: float | None = None
    """The length of a step. With None, the steps add up to `DEFAULT_PATH_RADII` radii."""
    momentum: float = 0
    """The decay of the running sum of gradients (Dong et al. 2018). With 0, no sum is kept."""

    def step_size_in(self, region: LpBall) -> float:
        """Return the length of a step in these balls."""
        return self.step_size or DEFAULT_PATH_RADII * region.radius / max(self.steps, 1)

    def __call__(
        self,
        classifier: Classifier,
        region: LpBall,
        points: Tensor,
        loss: AttackLoss,
        reference: Tensor,
        on_step: Callable[[Tensor, Tensor], bool] = lambda points, logits: False,
    ) -> Tensor:
        """Maximise `loss(logits, reference)` starting from `points`, and return the last iterate.

        `on_step` is called with the points and their logits before each step. If it returns True,
        the ascent stops there.
        """
        step_size = self.step_size_in(region)
        velocity = torch.zeros_like(points)
        for _ in range(self.steps):
            logits, gradient = classifier.gradient(points, loss, reference)
            if on_step(points, logits):
                break
            if self.momentum:
                velocity = self.momentum * velocity + normalize_rows(gradient, 1)
                gradient = velocity
            points = region.project(points.add(region.direction(gradient), alpha=step_size))
        return points


def _best_iterates(
    batch: LpBatch, ascent: ProjectedAscent, starts: list[Tensor], precision: Precision
) -> Tensor:
    """Run the ascent from each of `starts`, and return each sample's lowest-scoring iterate."""
    classifier = Classifier(batch.classifier.module, precision)
    best = batch.best()

    def record(points: Tensor, logits: Tensor) -> bool:
        best.offer(points, margins(logits, batch.labels))
        return batch.timed_out()

    for start in starts:
        end = ascent(classifier, batch.region, start, log_odds_of_error, batch.labels, record)
        record(end, classifier.query(end))
    return best.rows


@dataclass(frozen=True)
class FGSM(LpAttack):
    """The fast gradient sign method, for an Lp-ball threat.

    The attack [1]_ takes one step of the full perturbation radius. The step follows the sign of the
    gradient under "linf", and the gradient itself under "l2". It has no parameters.

    References
    ----------
    .. [1] Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples", 2015.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import FGSM
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = FGSM()(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    _uses_start_gradient = True

    def explore(self, batch: LpBatch) -> Tensor:
        """Return the points that one step of the full radius leads to."""
        region = batch.region
        return region.centre + region.radius * region.direction(batch.gradient())


@dataclass(frozen=True)
class PGD(LpAttack):
    """Projected gradient descent, for an Lp-ball threat.

    The attack [1]_ repeats small FGSM steps, and projects onto the ball after each, so it is also
    written FGSM^k. It returns each sample's lowest-scoring iterate.

    Parameters
    ----------
    steps : int, default=40
        The number of steps in each run.
    step_size : float, optional
        The length of a step, in the threat's norm. By default the steps add up to 2.5 times the
        perturbation radius.
    restarts : int, default=1
        The total number of runs.
    random_start : bool, default=True
        Whether the first run starts at a random point of the ball, and not at the sample itself.
        Later runs always start at random.
    precision : {"auto", "float32", "bfloat16"}, default="float32"
        The precision of the search. "auto" is bfloat16 if the hardware supports it. The result is
        always scored in at least float32.
    seed : int, default=0
        The seed for the random starting points.

    References
    ----------
    .. [1] Madry, Makelov, Schmidt, Tsipras and Vladu, "Towards Deep Learning Models Resistant to
       Adversarial Attacks", 2018.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import PGD
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = PGD(steps=10)(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 40
    step_size: float | None = None
    restarts: int = 1
    random_start: bool = True
    precision: Precision = "float32"
    seed: int = 0

    def explore(self, batch: LpBatch) -> Tensor:
        """Return each sample's lowest-scoring iterate over all of the runs."""
        region = batch.region
        starts = [
            region.random(batch.generator) if self.random_start or run > 0 else region.centre
            for run in range(self.restarts)
        ]
        ascent = ProjectedAscent(steps=self.steps, step_size=self.step_size)
        return _best_iterates(batch, ascent, starts, self.precision)


@dataclass(frozen=True)
class MIFGSM(LpAttack):
    """Momentum iterative FGSM, for an Lp-ball threat.

    The attack [1]_ starts at the sample itself, and steps along a running sum of the gradients,
    each of which is scaled to an L1 norm of 1. It returns each sample's lowest-scoring iterate.

    Parameters
    ----------
    steps : int, default=10
        The number of steps.
    step_size : float, optional
        The length of a step, in the threat's norm. By default the steps add up to 2.5 times the
        perturbation radius.
    momentum : float, default=1.0
        The factor by which the running sum is multiplied before each new gradient is added.
    precision : {"auto", "float32", "bfloat16"}, default="float32"
        The precision of the search. "auto" is bfloat16 if the hardware supports it. The result is
        always scored in at least float32.

    References
    ----------
    .. [1] Dong et al., "Boosting Adversarial Attacks with Momentum", 2018.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import MIFGSM
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = MIFGSM()(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 10
    step_size: float | None = None
    momentum: float = 1.0
    precision: Precision = "float32"

    def explore(self, batch: LpBatch) -> Tensor:
        """Return each sample's lowest-scoring iterate."""
        ascent = ProjectedAscent(steps=self.steps, step_size=self.step_size, momentum=self.momentum)
        return _best_iterates(batch, ascent, [batch.region.centre], self.precision)
