"""The module under a search within a ball: its logits, and quick gradients of a goal."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from unswayed.attacks.lp.fast_layers import QuickLayers
from unswayed.models.logits import (
    exact_logits,
    logits_of,
    margins,
    split_for_cache,
    without_data_parallel,
)
from unswayed.util.torch import Precision, device_and_dtype, uses_bfloat16

AttackLoss = Callable[[Tensor, Tensor], Tensor]
"""From logits, and each row's reference (its label, say), to a value for each row."""

ATTACK_BATCH_SIZE = 128


class Classifier:
    """The module must be in eval mode, and keep its weights while this is in use."""

    def __init__(self, module: nn.Module, precision: Precision = "float32") -> None:
        self.module = without_data_parallel(module)
        device, dtype = device_and_dtype(module)
        self._bfloat16 = uses_bfloat16(precision, device) and (
            precision != "auto" or dtype == torch.float32
        )
        is_plain = device.type == "cpu" and not any(map(_is_compiled, module.modules()))
        self._layout = QuickLayers(self._bfloat16) if is_plain else None

    def logits(self, points: Tensor) -> Tensor:
        """The module's own word, with no short cut."""
        return exact_logits(self.module, points)

    @torch.no_grad()
    def query(self, points: Tensor) -> Tensor:
        return torch.cat([self.forward(part) for part in split_for_cache(points, points)])

    def forward(self, points: Tensor) -> Tensor:
        """Quicker than `logits`, and equal to it but for rounding."""
        with torch.autocast(points.device.type, torch.bfloat16, self._bfloat16, False):
            try:
                with self._layout or nullcontext():
                    return logits_of(self.module, points)
            except RuntimeError:  # a module may count on its activations' layout
                if self._layout is None:
                    raise
                self._layout = None
                return logits_of(self.module, points)

    def gradient(
        self, points: Tensor, goal: AttackLoss, reference: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits, and the goal's gradient. Where there is none, or no finite one, it is 0."""
        pairs = zip(
            split_for_cache(points, points), split_for_cache(reference, points), strict=True
        )
        parts = [self._differentiate(part, goal, own) for part, own in pairs]
        logits, gradient = (torch.cat(values).detach() for values in zip(*parts, strict=True))
        return logits, gradient.nan_to_num_(0, 0, 0)

    @torch.enable_grad()
    def _differentiate(
        self, points: Tensor, goal: AttackLoss, own: Tensor
    ) -> tuple[Tensor, Tensor]:
        point = points.detach().requires_grad_()
        try:
            logits = self.forward(point)
            total = goal(logits, own).sum()
            return logits, torch.autograd.grad(total, point, materialize_grads=True)[0]
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # the module detaches, goes through NumPy, or has no derivative
            return self.query(points), torch.zeros_like(points)


def accuracy(module: nn.Module, x: Tensor, labels: Tensor) -> float:
    """The module must be in eval mode."""
    classifier, device = Classifier(module), device_and_dtype(module)[0]
    logits = torch.cat([classifier.logits(part.to(device)) for part in x.split(ATTACK_BATCH_SIZE)])
    return float((margins(logits, labels.to(device)) > 0).double().mean())


def _is_compiled(part: nn.Module) -> bool:
    return hasattr(part, "_orig_mod") or part._compiled_call_impl is not None
