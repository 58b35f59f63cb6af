"""DeepFool and the Carlini-Wagner attack, which are run by the optional Foolbox library.

Both look for the nearest misclassified input, however far away it is. `LpAttack.search` then
projects that input onto the threat's ball.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unswayed.attacks.lp.base import LpAttack, LpBatch
from unswayed.util.extras import require_extra


@dataclass(frozen=True)
class DeepFool(LpAttack):
    """DeepFool, for an Lp-ball threat. It needs the extra `foolbox`.

    The attack [1]_ repeatedly linearises the model and steps to the nearest decision boundary, in
    the threat's norm. Its result is projected onto the ball.

    Parameters
    ----------
    steps : int, default=50
        The greatest number of steps.
    candidates : int, default=10
        How many of the most likely classes are considered.
    overshoot : float, default=0.02
        The fraction by which the perturbation is lengthened, so that it crosses the boundary.

    References
    ----------
    .. [1] Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: A Simple and Accurate Method to Fool
       Deep Neural Networks", 2016.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import DeepFool
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> result = DeepFool()(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 50
    candidates: int = 10
    overshoot: float = 0.02

    def explore(self, batch: LpBatch) -> Tensor:
        """Return the points that Foolbox finds, which may lie outside their balls."""
        attacks = _import_foolbox().attacks
        is_linf = batch.region.norm == "linf"
        attack_class = attacks.LinfDeepFoolAttack if is_linf else attacks.L2DeepFoolAttack
        attack = attack_class(
            steps=self.steps, candidates=self.candidates, overshoot=self.overshoot
        )
        return _run_foolbox(
            attack, batch, batch.classifier.forward, batch.region.centre, _value_range(batch)
        )


@dataclass(frozen=True)
class CarliniWagner(LpAttack):
    """The Carlini-Wagner L2 attack, for an Lp-ball threat. It needs the extra `foolbox`.

    The attack [1]_ uses Adam to minimise the squared L2 distance plus c times a margin loss, and
    searches for the weight c by bisection. Under "l2", its result is projected onto the ball. Under
    "linf", the ball is used as the attack's box constraint, so the search never leaves it.

    Parameters
    ----------
    steps : int, default=100
        The number of Adam steps for each value of c.
    step_size : float, default=0.1
        Adam's learning rate.
    rounds : int, default=5
        The number of values of c to try.

    References
    ----------
    .. [1] Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks", 2017.

    Examples
    --------
    This model's logits are its two inputs. Only the first sample is within reach of the boundary.

    >>> import torch
    >>> from unswayed.attacks import CarliniWagner
    >>> x = torch.tensor([[0.6, 0.4], [0.9, 0.1]])
    >>> attack = CarliniWagner(steps=20, rounds=2)
    >>> result = attack(torch.nn.Identity(), x, y=[0, 0], threat="linf:0.2")
    >>> (result.scores <= 0).tolist()
    [True, False]
    """

    steps: int = 100
    step_size: float = 0.1
    rounds: int = 5

    def explore(self, batch: LpBatch) -> Tensor:
        """Return the points that Foolbox finds, which under "l2" may lie outside their balls."""
        attack = _import_foolbox().attacks.L2CarliniWagnerAttack(
            binary_search_steps=self.rounds,
            steps=self.steps,
            stepsize=self.step_size,
            confidence=1e-3,  # A small margin lets a misclassification survive rounding.
            initial_const=1,
            abort_early=False,  # Foolbox would decide this from the loss of the whole batch.
        )
        region = batch.region
        if region.norm == "l2":
            return _run_foolbox(
                attack, batch, batch.classifier.forward, region.centre, _value_range(batch)
            )

        # Foolbox takes one pair of bounds for all inputs. So it searches over fractions from 0 to
        # 1, which are mapped to each input's own interval.
        def to_points(fractions: Tensor) -> Tensor:
            return region.low.lerp(region.high, fractions)

        def forward(fractions: Tensor) -> Tensor:
            return batch.classifier.forward(to_points(fractions))

        start = ((region.centre - region.low) / (region.high - region.low)).nan_to_num(0.5)
        return to_points(_run_foolbox(attack, batch, forward, start, bounds=(0, 1)))


def _value_range(batch: LpBatch) -> tuple[float, float]:
    """Return bounds that contain every ball of the batch, and that are not equal to each other."""
    low = float(batch.region.low.min())
    high = float(batch.region.high.max())
    return low, (high if high > low else low + 1)


def _run_foolbox(
    attack: Any,
    batch: LpBatch,
    forward: Callable[[Tensor], Tensor],
    start: Tensor,
    bounds: tuple[float, float],
) -> Tensor:
    """Run a Foolbox attack from `start`, on the function `forward` from points to logits."""

    class DifferentiableModule(nn.Module):
        def forward(self, points: Tensor) -> Tensor:
            # Foolbox fails if the logits do not depend on the input at all. The added term gives
            # them a gradient of 0 instead, and such samples are then reported as stuck.
            return forward(points) + 0 * points.reshape(len(points), -1)[:, :1]

    foolbox = _import_foolbox()
    model = foolbox.PyTorchModel(DifferentiableModule().eval(), bounds, start.device)
    with _frozen_parameters(batch.classifier.module), torch.enable_grad():
        found: Tensor = attack.run(model, start, foolbox.Misclassification(batch.labels))
    return found.detach()


@contextmanager
def _frozen_parameters(module: nn.Module) -> Iterator[None]:
    """Turn off the parameters' gradients, which Foolbox's calls of `backward` would add to."""
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    try:
        for parameter in trainable:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def _import_foolbox() -> Any:
    require_extra("foolbox", "DeepFool and CarliniWagner", "foolbox")
    # Foolbox imports GitPython, which otherwise fails on a machine without git.
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    import foolbox

    return foolbox
