"""What each method minimises under a ball: TRADES, and its rivals in the slides' table."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.attacks.lp.gradients import Classifier
from unswayed.attacks.lp.losses import log_odds_of_error
from unswayed.attacks.lp.pgd import ProjectedAscent
from unswayed.models.image_config import BallMethod
from unswayed.models.logits import logits_of
from unswayed.perturbations.lp_ball import LpBall
from unswayed.trades import divergence, most_divergent, trades_objective
from unswayed.util.torch import Precision, eval_mode, preserve_state
from unswayed.verifiers.lp.ibp import margin_lower_bounds


@dataclass(frozen=True)
class Step:
    """One batch, with all that an objective may need."""

    module: nn.Module
    region: LpBall
    y: Tensor
    beta: float
    ascent: ProjectedAscent
    precision: Precision
    bounds: tuple[float, float] | None

    @property
    def x(self) -> Tensor:
        return self.region.centre

    def loss_at(self, points: Tensor) -> Tensor:
        return functional.cross_entropy(logits_of(self.module, points), self.y)

    def worst_from(self, start: Tensor, ascent: ProjectedAscent) -> Tensor:
        with preserve_state(self.module):
            classifier = Classifier(self.module, self.precision)
            return ascent(classifier, self.region, start, log_odds_of_error, self.y)


def natural(step: Step) -> Tensor:
    return step.loss_at(step.x)


def adversarial(step: Step) -> Tensor:
    """Madry et al. 2018: the loss at the point that PGD finds."""
    return step.loss_at(step.worst_from(step.region.random(), step.ascent))


def kurakin(step: Step) -> Tensor:
    """Kurakin et al. 2017: a weighted mean of the clean loss and that after steps from x itself."""
    moved = step.worst_from(step.x, step.ascent)
    return (natural(step) + step.beta * step.loss_at(moved)) / (1 + step.beta)


def stability(step: Step) -> Tensor:
    """Zheng et al. 2016: the divergence under Gaussian noise, about as long as the radius."""
    region, logits = step.region, logits_of(step.module, step.x)
    deviation = region.radius / (step.x[0].numel() ** 0.5 if region.norm == "l2" else 1)
    noisy = step.x + deviation * torch.randn_like(step.x)
    other = logits_of(step.module, noisy.clamp(*step.bounds) if step.bounds else noisy)
    return functional.cross_entropy(logits, step.y) + step.beta * divergence(logits, other).mean()


def gradient_penalty(step: Step) -> Tensor:
    """Ross and Doshi-Velez 2018: the squared length of each loss's gradient at its input."""
    x = step.x.detach().requires_grad_()
    loss = step.loss_at(x)
    [gradient] = torch.autograd.grad(loss * len(x), x, create_graph=True)
    return loss + step.beta * gradient.square().sum() / len(x)


def trades(step: Step) -> Tensor:
    if not step.beta:
        return natural(step)
    moved = most_divergent(step.module, step.region, step.ascent, step.precision)
    return trades_objective(step.module, step.x, moved, step.y, step.beta)


def certified(step: Step) -> Tensor:
    """Gowal et al. 2018: half the clean loss, and half that at the worst logits of the bounds."""
    with eval_mode(step.module):
        leads = margin_lower_bounds(step.module, step.region, step.y, step.x.dtype)
    return (natural(step) + functional.cross_entropy(-leads, step.y)) / 2


Objective = Callable[[Step], Tensor]
OBJECTIVES: dict[BallMethod, Objective] = {
    "natural": natural,
    "adversarial": adversarial,
    "kurakin": kurakin,
    "stability": stability,
    "gradient-penalty": gradient_penalty,
    "trades": trades,
    "certified": certified,
}
