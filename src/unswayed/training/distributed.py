"""The processes that torchrun starts. They split each batch, and keep equal weights."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from unswayed.errors import UnswayedError
from unswayed.util.torch import find_device

Batch = TypeVar("Batch", bound=Any)


class ProcessGroup:
    """A process alone, unless within `init_distributed`. A caller's own group is left alone."""

    rank, size = 0, 1


@contextmanager
def init_distributed(device: str) -> Iterator[str]:
    """Gives this process's device."""
    if is_cuda := find_device(device).type == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(find_device(device))
    distributed.init_process_group("nccl" if is_cuda else "gloo")
    ProcessGroup.rank, ProcessGroup.size = distributed.get_rank(), distributed.get_world_size()
    try:
        yield device
    finally:
        ProcessGroup.rank, ProcessGroup.size = 0, 1
        distributed.destroy_process_group()


def shard(batch: Batch) -> Batch:
    """Where a share would be under two rows, too few for batch normalisation, each takes all."""
    share: Batch = (
        batch[ProcessGroup.rank :: ProcessGroup.size]
        if len(batch) >= 2 * ProcessGroup.size
        else batch
    )
    return share


def all_gather(value: Any) -> list[Any]:
    values = [value] * ProcessGroup.size
    if ProcessGroup.size > 1:
        distributed.all_gather_object(values, value)
    return values


def averaging(module: nn.Module) -> Callable[[Tensor], Tensor]:
    """A loss that has passed through this gives all processes the mean of their gradients."""
    if ProcessGroup.size == 1:
        return lambda loss: loss
    # The argument's new name is unknown to the earlier releases that we support.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return DistributedDataParallel(_Through(module), broadcast_buffers=False)


def check_agreement(module: nn.Module) -> None:
    """Running statistics are the first process's. The weights must be equal by themselves."""
    if ProcessGroup.size == 1:
        return
    for buffer in module.buffers():
        distributed.broadcast(buffer, 0)
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(weight.numpy(force=True).tobytes())
    check_equal(digest.digest(), "ended an epoch with different weights. Use like devices")


def check_equal(value: object, fault: str) -> None:
    if len(set(all_gather(value))) > 1:
        raise UnswayedError(f"The processes {fault}.")


class _Through(nn.Module):
    """An objective calls its module many times for one loss, and DDP must see one call."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, loss: Tensor) -> Tensor:
        return loss
