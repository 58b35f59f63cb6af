"""Borrowing somebody's torch module: its modes, its state, its place and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain
from typing import Literal, get_args

import torch
from torch import nn

from unswayed.errors import UnswayedError, listed

Precision = Literal["auto", "float32", "bfloat16"]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode; afterwards each submodule has its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        module.train(modes[0][1])  # a module may do more in it than set the flag
        for part, training in modes:
            part.training = training


@contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """Eval mode for a search. Buffers that change even then, as observers' do, are put back."""
    kept = [
        (part, name, buffer, buffer.clone())
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
        if not (nn.parameter.is_lazy(buffer) or buffer.is_sparse)
    ]
    try:
        with evaluating(module):
            yield
    finally:
        for part, name, buffer, before in kept:
            if not buffer.equal(before):  # a needless write would spoil a pending backward pass
                buffer.data = before
            if getattr(part, name) is not buffer:
                setattr(part, name, buffer)


@contextmanager
def seeding(seed: int) -> Iterator[None]:
    """Seeds what dropout and loaders draw from, and gives the caller's state back afterwards."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed % 2**64)
        for index in devices:
            torch.cuda.default_generators[index].manual_seed(seed % 2**64)
        yield


def placement(module: nn.Module) -> tuple[torch.device, torch.dtype]:
    tensors = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    first = next(tensors, torch.empty(0))
    return first.device, first.dtype


def is_half_precision(module: nn.Module) -> bool:
    tensors = chain(module.parameters(), module.buffers())
    return any(tensor.is_floating_point() and tensor.itemsize < 4 for tensor in tensors)


def at_least_float32(module: nn.Module) -> nn.Module:
    return deepcopy(module).float() if placement(module)[1].itemsize < 4 else module


def check_precision(precision: object) -> None:
    if precision not in get_args(Precision):
        raise UnswayedError(f"precision must be one of {listed(get_args(Precision))}.")


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32, so `auto` asks for the instructions."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
