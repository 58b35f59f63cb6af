"""Interval arithmetic that a PyTorch module can run on, without being traced or converted.

An `Interval` stands in for a tensor. It supports only the operations that are listed here, and it
has no truth value. A module with an unknown layer, or with a branch on its input, therefore raises
UnsupportedModelError and never gets a wrong bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.errors import UnsupportedModelError

_MONOTONE = {"relu", "tanh", "hardtanh", "relu6", "clamp"}
_POOLS = {f"{kind}_pool{n}d" for kind in ("max", "avg", "adaptive_avg") for n in (1, 2)}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d"}
_AFFINE = {"linear", "conv1d", "conv2d"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_IN_PLACE = {"relu_", *(f"{name}_" for name in _ARITHMETIC)}
_OTHERS = {"batch_norm", "log_softmax", "logit", "sigmoid", "mean"}
_SUPPORTED = (
    _MONOTONE | _POOLS | _RESHAPES | _DROPOUTS | _AFFINE | _ARITHMETIC | _IN_PLACE | _OTHERS
)

# Functions are recognised by identity, because somebody else's may have the same name.
_NAME_OF_FUNCTION = {
    getattr(namespace, name): name
    for namespace in (functional, torch, Tensor)
    for name in _SUPPORTED
    if hasattr(namespace, name)
}
_MIXES_SAMPLES = "it mixes the samples of a batch"


class LinearLayer(NamedTuple):
    """A linear layer and the bounds on its input."""

    low: Tensor
    high: Tensor
    weight: Tensor
    bias: Tensor | None


@dataclass(eq=False)
class Interval:
    """Lower and upper bounds on each entry of a tensor.

    Attributes
    ----------
    low, high : Tensor
    l2_ball : (Tensor, float), optional
        The centre and radius of an l2 ball that also holds the values. It tightens the first layer.
    last_linear : LinearLayer, optional
        The layer that produced the values, if it is linear. It tightens their differences.
    may_be_view : bool
        Whether the real tensor may share memory with another, which a write would change too.
    sigmoid_input : (Tensor, Tensor), optional
        If the values are the output of a sigmoid, the bounds on its input.
    """

    low: Tensor
    high: Tensor
    l2_ball: tuple[Tensor, float] | None = None
    last_linear: LinearLayer | None = None
    may_be_view: bool = False
    sigmoid_input: tuple[Tensor, Tensor] | None = None

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """Take over every PyTorch function that is called with an Interval."""
        if func not in _NAME_OF_FUNCTION:
            raise UnsupportedModelError(f"it uses {getattr(func, '__name__', func)}")
        return _apply(_NAME_OF_FUNCTION[func], func, list(args), dict(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        """Offer the shape of a tensor, and its supported methods."""
        if name in ("shape", "size", "dim", "ndim", "device"):
            return getattr(self.low, name)
        if name not in _SUPPORTED or not hasattr(Tensor, name):
            raise UnsupportedModelError(f"it uses {name}")
        return _tensor_method(name).__get__(self)

    def __len__(self) -> int:
        return len(self.low)

    def __bool__(self) -> bool:
        raise UnsupportedModelError("it branches on its input")

    def __eq__(self, other: object) -> bool:
        raise UnsupportedModelError("it compares its input")

    def __rsub__(self, other: Any) -> Any:
        return self.mul(-1).add(other)


def _tensor_method(name: str) -> Callable[..., Any]:
    """Return the Tensor method of this name, as a method of Interval."""
    return lambda *args, **kwargs: _apply(name, getattr(Tensor, name), list(args), kwargs)


# Python looks up operators on the class, so `__getattr__` cannot provide them.
for _operator, _name in {
    "__add__": "add",
    "__radd__": "add",
    "__iadd__": "add_",
    "__sub__": "sub",
    "__isub__": "sub_",
    "__mul__": "mul",
    "__rmul__": "mul",
    "__imul__": "mul_",
    "__truediv__": "div",
    "__itruediv__": "div_",
}.items():
    setattr(Interval, _operator, _tensor_method(_name))


class _Call(NamedTuple):
    """One operation on an interval `x`, with its other arguments."""

    name: str
    function: Any
    x: Interval
    args: list[Any]
    kwargs: dict[str, Any]

    def on(self, values: Tensor) -> Tensor:
        """Apply the operation to an ordinary tensor in place of the interval."""
        result: Tensor = self.function(values, *self.args, **self.kwargs)
        return result


def _apply(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Interval:
    """Check that a call is supported, bound its result, and carry out any in-place write."""
    operation = name.rstrip("_")
    is_in_place = kwargs.pop("inplace", False) or name != operation
    if name in ("add", "mul") and not isinstance(args[0], Interval):
        args[:2] = args[1], args[0]
    x, *other_args = args
    has_second_interval = any(isinstance(arg, Interval) for arg in [*other_args, *kwargs.values()])
    if (
        not isinstance(x, Interval)
        or (has_second_interval and operation not in ("add", "sub"))
        or "out" in kwargs
    ):
        raise UnsupportedModelError(f"it uses {name} in a form that is not covered")
    if operation in _DROPOUTS and kwargs.get("training") is False:
        return x

    out_of_place = function if name == operation else getattr(torch, operation)
    rule = _RULES.get(operation)
    result = rule(_Call(operation, out_of_place, x, other_args, kwargs)) if rule else None
    if result is None:
        raise UnsupportedModelError(f"it uses {operation} in a form that is not covered")
    if result.ndim == 0 or len(result) != len(x):
        raise UnsupportedModelError(_MIXES_SAMPLES)
    if not is_in_place:
        return result
    if x.may_be_view:
        raise UnsupportedModelError("it writes to a view")
    vars(x).update(vars(result))
    return x


# Each rule below returns the bounds on a call's result, or None if it does not cover the call.


def _monotone(call: _Call) -> Interval:
    return Interval(call.on(call.x.low), call.on(call.x.high))


def _pool(call: _Call) -> Interval | None:
    """Cover pooling, unless it has a divisor, which could be negative, or returns indices."""
    if call.kwargs.get("divisor_override") or any(call.args[5:]):
        return None
    return _monotone(call)


def _mean(call: _Call) -> Interval | None:
    """Cover a mean over axes within a sample."""
    axes = torch.tensor(call.args[0] if call.args else call.kwargs.get("dim", 0))
    return _monotone(call) if axes.numel() and (axes % call.x.ndim > 0).all() else None


def _sigmoid(call: _Call) -> Interval:
    x = call.x
    return Interval(call.on(x.low), call.on(x.high), sigmoid_input=(x.low, x.high))


def _logit(call: _Call) -> Interval | None:
    """Cover the logit of a sigmoid's output, by going back to that sigmoid's input."""
    x = call.x
    if not x.sigmoid_input or call.args or call.kwargs:
        return None
    low, high = x.sigmoid_input
    return Interval(low.reshape(x.low.shape), high.reshape(x.low.shape))


def _reshape(call: _Call) -> Interval | None:
    if any(isinstance(arg, torch.dtype) for arg in call.args):  # This would reinterpret the bits.
        return None
    if call.name == "view":
        call = call._replace(function=Tensor.reshape)
    x = call.x
    x.may_be_view = True
    l2_ball = None if x.l2_ball is None else (call.on(x.l2_ball[0]), x.l2_ball[1])
    return Interval(
        call.on(x.low),
        call.on(x.high),
        l2_ball=l2_ball,
        may_be_view=True,
        sigmoid_input=x.sigmoid_input,
    )


def _affine(call: _Call) -> Interval | None:
    """Cover a linear layer or a convolution, by propagating a midpoint and a radius."""
    x = call.x
    if call.kwargs or x.ndim < call.args[0].ndim:
        return None
    weight = call.args[0].to(x.low)
    bias = call.args[1] if len(call.args) > 1 else None
    bias = None if bias is None else bias.to(x.low)
    geometry = call.args[2:]
    middle = call.function((x.low + x.high) / 2, weight, bias, *geometry)
    radius = call.function((x.high - x.low) / 2, weight.abs(), None, *geometry)
    low, high = middle - radius, middle + radius
    is_linear = call.function is functional.linear

    if x.l2_ball:
        # By the Cauchy-Schwarz inequality, a unit moves by at most the radius times its norm.
        centre, l2_radius = x.l2_ball
        middle = call.function(centre, weight, bias, *geometry)
        norms = weight.flatten(1).norm(dim=1)
        radius = l2_radius * (norms if is_linear else _per_channel(norms, x))
        return Interval(low.maximum(middle - radius), high.minimum(middle + radius))
    if is_linear and x.ndim == 2 and weight.ndim == 2 and (bias is None or bias.ndim == 1):
        return Interval(low, high, last_linear=LinearLayer(x.low, x.high, weight, bias))
    return Interval(low, high)


def _arithmetic(call: _Call) -> Interval | None:
    """Cover arithmetic with a constant, and the sum or difference of two intervals."""
    if call.kwargs or len(call.args) != 1:
        return None
    x = call.x
    [other] = call.args
    if not isinstance(other, Interval):
        if torch.as_tensor(other).ndim > x.ndim:
            raise UnsupportedModelError(_MIXES_SAMPLES)
        return _between(call.on(x.low), call.on(x.high))
    if other.ndim != x.ndim:
        raise UnsupportedModelError(_MIXES_SAMPLES)
    if call.name == "add":
        return Interval(call.function(x.low, other.low), call.function(x.high, other.high))
    return Interval(call.function(x.low, other.high), call.function(x.high, other.low))


def _batch_norm(call: _Call) -> Interval | None:
    """Cover batch normalisation with stored statistics, which scales and shifts each channel."""
    if call.function is not functional.batch_norm or call.kwargs.get("training") is not False:
        return None
    x = call.x
    mean, variance = call.args
    weight, bias = call.kwargs["weight"], call.kwargs["bias"]
    scale = (variance.to(x.low) + call.kwargs["eps"]).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    scale, shift = _per_channel(scale, x), _per_channel(shift, x)
    return _between(x.low * scale + shift, x.high * scale + shift)


def _log_softmax(call: _Call) -> Interval | None:
    """Cover a final log-softmax, whose differences are those of its input.

    Nothing is claimed about the values themselves. They are NaN, so any further use proves nothing.
    """
    x = call.x
    axis = call.args[0] if call.args else call.kwargs.get("dim")
    if x.ndim != 2 or axis not in (1, -1):
        return None
    unknown = torch.full_like(x.low, torch.nan)
    identity = LinearLayer(x.low, x.high, weight=torch.eye(x.shape[1]).to(x.low), bias=None)
    return Interval(unknown, unknown, last_linear=x.last_linear or identity)


def _per_channel(values: Tensor, x: Interval) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _between(first: Tensor, second: Tensor) -> Interval:
    return Interval(first.minimum(second), first.maximum(second))


_RULES: dict[str, Callable[[_Call], Interval | None]] = {
    **dict.fromkeys(_MONOTONE, _monotone),
    **dict.fromkeys(_POOLS, _pool),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(_AFFINE, _affine),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    "batch_norm": _batch_norm,
    "log_softmax": _log_softmax,
    "logit": _logit,
    "mean": _mean,
    "sigmoid": _sigmoid,
}
