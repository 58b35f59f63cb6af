"""Borrowing somebody's torch module: its modes, its state, its place and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain
from typing import Literal, get_args

import torch
from torch import nn

from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quoted

Precision = Literal["auto", "float32", "bfloat16"]


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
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
def preserve_state(module: nn.Module) -> Iterator[None]:
    """Eval mode for a search. Buffers that change even then, as observers' do, are put back."""
    kept = [
        (part, name, buffer, buffer.clone())
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
        if not (nn.parameter.is_lazy(buffer) or buffer.is_sparse)
    ]
    try:
        with eval_mode(module):
            yield
    finally:
        for part, name, buffer, before in kept:
            if not buffer.equal(before):  # a needless write would spoil a pending backward pass
                buffer.data = before
            if getattr(part, name) is not buffer:
                setattr(part, name, buffer)


@contextmanager
def fork_rng(seed: int) -> Iterator[None]:
    """Seeds what dropout and loaders draw from, and gives the caller's state back afterwards."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed % 2**64)
        for index in devices:
            torch.cuda.default_generators[index].manual_seed(seed % 2**64)
        yield


def device_and_dtype(module: nn.Module) -> tuple[torch.device, torch.dtype]:
    tensors = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    first = next(tensors, torch.empty(0))
    return first.device, first.dtype


def is_half_precision(module: nn.Module) -> bool:
    tensors = chain(module.parameters(), module.buffers())
    return any(tensor.is_floating_point() and tensor.itemsize < 4 for tensor in tensors)


def at_least_float32(module: nn.Module) -> nn.Module:
    return deepcopy(module).float() if device_and_dtype(module)[1].itemsize < 4 else module


def check_precision(precision: object) -> None:
    if precision not in get_args(Precision):
        raise UnswayedError(f"precision must be one of {format_list(get_args(Precision))}.")


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32, so `auto` asks for the instructions."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def find_device(name: str) -> torch.device:
    if name.lower() == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.lower().partition(":")
    if name.lower() == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UnswayedError(f"The device {quoted(name)} is not auto, cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise UnswayedError(f"PyTorch finds no device {name} here. Use auto or cpu.")
    return torch.device("cuda", int(index or 0))
