"""Reading logits and margins from a PyTorch classifier."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.errors import UnswayedError


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's logit less the highest other. At 0, a tie, the row is already lost."""
    return _own(logits, labels) - other_logits(logits, labels).amax(dim=1)


def other_logits(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)


def _own(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0]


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


# On a processor, the activations of so many images stay in its cache.
_IMAGES_PER_PASS = 64


def split_for_cache(values: Tensor, points: Tensor) -> Sequence[Tensor]:
    if points.is_cpu and points.ndim > 3:
        return values.tensor_split(max(1, -(-len(values) // _IMAGES_PER_PASS)))
    return [values]


@torch.no_grad()
def exact_logits(module: nn.Module, points: Tensor) -> Tensor:
    """Return the module's own logits, computed without autocast or any other shortcut."""
    with torch.autocast(points.device.type, enabled=False):
        return torch.cat([logits_of(module, part) for part in split_for_cache(points, points)])


def without_data_parallel(module: nn.Module) -> nn.Module:
    """Unwrap DistributedDataParallel, which would wait for the other processes after each pass."""
    is_wrapped = isinstance(module, nn.parallel.DistributedDataParallel)
    return module.get_submodule("module") if is_wrapped else module
