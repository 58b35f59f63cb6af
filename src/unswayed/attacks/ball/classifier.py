"""The module under a search within a ball: its logits, and quick gradients of a goal."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.attacks.ball.goals import margins
from unswayed.attacks.ball.layout import QuickLayers
from unswayed.attacks.modules import Precision, placement, uses_bfloat16
from unswayed.errors import UnswayedError

Goal = Callable[[Tensor, Tensor], Tensor]
"""From logits, and each row's reference (its label, say), to a value for each row."""

ROWS_AT_ONCE = 128
# On a processor, the activations of so many images stay in its cache.
_IMAGES_AT_ONCE = 64


def logits_of(module: nn.Module, x: Tensor) -> Tensor:
    """A column for each class, in at least float32. A single score z stands for (0, z)."""
    weight = next((p for p in module.parameters() if p.is_floating_point()), x)
    output = module(x.to(weight.dtype, copy=True))  # the module may work in place
    is_tensor = isinstance(output, Tensor)
    if not (is_tensor and output.ndim in (1, 2) and len(output) == len(x) and output.numel()):
        found = tuple(output.shape) if is_tensor else type(output).__name__
        raise UnswayedError(
            f"The module must return a row of logits for each of {len(x)} inputs, not {found}."
        )
    logits: Tensor = output.to(torch.promote_types(output.dtype, torch.float32))
    return functional.pad(logits.reshape(-1, 1), (1, 0)) if logits.numel() == len(x) else logits


def class_numbers(y: Any, x: Tensor) -> Tensor:
    try:
        labels = torch.as_tensor(y, device=x.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnswayedError("y must hold a class number for each input.") from error
    if labels.shape not in ((len(x),), (len(x), 1)) or not (labels == labels.long()).all():
        raise UnswayedError(
            f"y must hold a class number for each of {len(x)} inputs, and is "
            f"{labels.dtype} of shape {tuple(labels.shape)}."
        )
    return labels.reshape(-1).long()


def check_classes(labels: Tensor, logits: Tensor) -> None:
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise UnswayedError(
            f"The labels run from {labels.min()} to {labels.max()}, and the module's classes from "
            f"0 to {logits.shape[1] - 1}."
        )


class Classifier:
    """The module must be in eval mode, and keep its weights while this is in use."""

    def __init__(self, module: nn.Module, precision: Precision = "float32") -> None:
        # Its wrapper would wait for the other processes after each pass.
        is_spread = isinstance(module, nn.parallel.DistributedDataParallel)
        self.module: nn.Module = module.get_submodule("module") if is_spread else module
        device, dtype = placement(module)
        self._bfloat16 = uses_bfloat16(precision, device) and (
            precision != "auto" or dtype == torch.float32
        )
        is_plain = device.type == "cpu" and not any(map(_is_compiled, module.modules()))
        self._layout = QuickLayers(self._bfloat16) if is_plain else None

    @torch.no_grad()
    def logits(self, points: Tensor) -> Tensor:
        """The module's own word, with no short cut."""
        with torch.autocast(points.device.type, enabled=False):
            return torch.cat([logits_of(self.module, part) for part in _parts(points, points)])

    @torch.no_grad()
    def query(self, points: Tensor) -> Tensor:
        return torch.cat([self.forward(part) for part in _parts(points, points)])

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

    def gradient(self, points: Tensor, goal: Goal, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the goal's gradient. Where there is none, or no finite one, it is 0."""
        pairs = zip(_parts(points, points), _parts(reference, points), strict=True)
        parts = [self._differentiate(part, goal, own) for part, own in pairs]
        logits, gradient = (torch.cat(values).detach() for values in zip(*parts, strict=True))
        return logits, gradient.nan_to_num_(0, 0, 0)

    @torch.enable_grad()
    def _differentiate(self, points: Tensor, goal: Goal, own: Tensor) -> tuple[Tensor, Tensor]:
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
    classifier, device = Classifier(module), placement(module)[0]
    logits = torch.cat([classifier.logits(part.to(device)) for part in x.split(ROWS_AT_ONCE)])
    return float((margins(logits, labels.to(device)) > 0).double().mean())


def _parts(values: Tensor, points: Tensor) -> Sequence[Tensor]:
    if points.is_cpu and points.ndim > 3:
        return values.tensor_split(max(1, -(-len(values) // _IMAGES_AT_ONCE)))
    return [values]


def _is_compiled(part: nn.Module) -> bool:
    return hasattr(part, "_orig_mod") or part._compiled_call_impl is not None
