"""The same layers, computed more quickly on a CPU, where only the input's gradient is wanted."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_FEW_CHANNELS = 4


class QuickLayers(TorchFunctionMode):
    """Gives layers their weights channels-last, which is quicker, and cast once for all passes."""

    def __init__(self, bfloat16: bool) -> None:
        self._bfloat16 = bfloat16
        self._copies: dict[nn.Parameter, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_layer = func is torch.conv2d or (func is functional.linear and self._bfloat16)
        if is_layer and len(args) > 1 and isinstance(args[1], nn.Parameter):
            args = (args[0], self._copy(args[1]), *args[2:])
            if func is torch.conv2d and _is_thin(args):
                func = _ThinConvolution.apply
        elif func is Tensor.view and not (args[0].is_contiguous() or kwargs):
            func = Tensor.view if isinstance(args[1], torch.dtype) else Tensor.reshape
        return func(*args, **kwargs or {})

    def _copy(self, weight: nn.Parameter) -> Tensor:
        if weight not in self._copies:
            is_cast = self._bfloat16 and torch.is_autocast_enabled("cpu")
            self._copies[weight] = weight.detach().to(
                torch.bfloat16 if is_cast and weight.dtype == torch.float32 else weight.dtype,
                memory_format=torch.channels_last if weight.ndim == 4 else torch.preserve_format,
            )
        return self._copies[weight]


class _ThinConvolution(torch.autograd.Function):
    """A first layer. Its usual backward pass pads the few channels to a whole vector register."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
        context.weight, context.size, context.layout = weight, x.shape[2:], rest[1:4]
        return torch.conv2d(x, weight, *rest)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        weight, (stride, padding, dilation) = context.weight, context.layout
        patches = slope.flatten(2).mT @ weight.flatten(1).to(slope.dtype)
        patches = patches.mT.to(torch.promote_types(slope.dtype, torch.float32))
        summed = functional.fold(patches, context.size, weight.shape[2:], dilation, padding, stride)
        return summed, None, None, None, None, None, None


def _is_thin(args: Sequence[Any]) -> bool:
    if len(args) != 7:
        return False
    x, _, _, _, padding, _, groups = args
    is_plain = x.ndim == 4 and groups == 1 and not isinstance(padding, str)
    return bool(is_plain and x.requires_grad and x.shape[1] <= _FEW_CHANNELS)
