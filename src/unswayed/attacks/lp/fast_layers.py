"""Faster CPU versions of convolutions and linear layers, for use during an attack.

An attack makes many passes with fixed weights, and needs only the gradient with respect to the
input. So the weights can be converted once to the fastest layout and dtype, and the first
convolution can use a cheaper backward pass. The module itself is not modified.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# A convolution with at most this many input channels, as on an image, gets its own backward pass.
_MAX_THIN_CHANNELS = 4
# `torch.nn.Conv2d` passes input, weight, bias, stride, padding, dilation and groups by position.
_CONV2D_ARGUMENT_COUNT = 7


class FastLayers(TorchFunctionMode):
    """A context in which layers use cached, converted copies of their weights.

    The weights of a convolution are stored channels-last, which is faster. With `bfloat16`, the
    weights of linear layers and convolutions are also cast once, instead of in every pass.
    """

    def __init__(self, bfloat16: bool) -> None:
        self._bfloat16 = bfloat16
        self._converted_weights: dict[nn.Parameter, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_layer = func is torch.conv2d or (func is functional.linear and self._bfloat16)
        if is_layer and len(args) > 1 and isinstance(args[1], nn.Parameter):
            args = (args[0], self._converted(args[1]), *args[2:])
            if func is torch.conv2d and _is_thin_convolution(args):
                func = _ThinConvolution.apply
        elif func is Tensor.view and not (args[0].is_contiguous() or kwargs):
            # Many networks flatten with `view`, which fails on channels-last activations.
            func = Tensor.view if isinstance(args[1], torch.dtype) else Tensor.reshape
        return func(*args, **(kwargs or {}))

    def _converted(self, weight: nn.Parameter) -> Tensor:
        if weight not in self._converted_weights:
            # The module may have turned autocast off for this layer.
            in_bfloat16 = self._bfloat16 and torch.is_autocast_enabled("cpu")
            self._converted_weights[weight] = weight.detach().to(
                torch.bfloat16 if in_bfloat16 and weight.dtype == torch.float32 else weight.dtype,
                memory_format=torch.channels_last if weight.ndim == 4 else torch.preserve_format,
            )
        return self._converted_weights[weight]


class _ThinConvolution(torch.autograd.Function):
    """A convolution with few input channels, which computes only its input's gradient.

    PyTorch's backward pass pads the channels to fill a vector register, which wastes most of the
    work. This one multiplies by the flattened weight, and then sums the overlapping patches.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, *options: Any) -> Tensor:
        context.weight = weight
        context.image_size = x.shape[2:]
        _, context.stride, context.padding, context.dilation, _ = options
        return torch.conv2d(x, weight, *options)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        dtype = output_gradient.dtype
        patches = output_gradient.flatten(2).mT @ context.weight.flatten(1).to(dtype)
        input_gradient = functional.fold(
            patches.mT.to(torch.promote_types(dtype, torch.float32)),
            output_size=context.image_size,
            kernel_size=context.weight.shape[2:],
            dilation=context.dilation,
            padding=context.padding,
            stride=context.stride,
        )
        return input_gradient, None, None, None, None, None, None


def _is_thin_convolution(args: Sequence[Any]) -> bool:
    """Return whether `_ThinConvolution` supports, and would speed up, this call of `conv2d`."""
    if len(args) != _CONV2D_ARGUMENT_COUNT:
        return False
    x, _, _, _, padding, _, groups = args
    is_supported = x.ndim == 4 and groups == 1 and not isinstance(padding, str)
    return bool(is_supported and x.requires_grad and x.shape[1] <= _MAX_THIN_CHANNELS)
