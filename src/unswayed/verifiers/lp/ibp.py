"""Interval bounds on a torch module within a ball (Gowal et al. 2018; Mirman et al. 2018).

An Interval goes through the module in place of a tensor. It answers only to the operations listed
here and has no truth value, so an unknown layer or a branch on the input ends the attempt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.errors import UnsupportedModelError
from unswayed.models.logits import other_logits
from unswayed.perturbations.lp_ball import LpBall

_RISING = {"relu", "tanh", "hardtanh", "relu6", "clamp"}
_POOLS = {f"{kind}_pool{n}d" for kind in ("max", "avg", "adaptive_avg") for n in (1, 2)}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d"}
_AFFINE = {"linear", "conv1d", "conv2d"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_NAMES = _RISING | _POOLS | _RESHAPES | _DROPOUTS | _AFFINE | _ARITHMETIC
_NAMES |= {
    "batch_norm",
    "log_softmax",
    "logit",
    "sigmoid",
    "mean",
    "relu_",
    *(f"{name}_" for name in _ARITHMETIC),
}
# By identity: somebody else's function may have the same name.
_OPERATIONS = {
    getattr(home, name): name
    for home in (functional, torch, Tensor)
    for name in _NAMES
    if hasattr(home, name)
}


class _Head(NamedTuple):
    """The linear layer that gave an interval. Differences of its outputs have tighter bounds."""

    low: Tensor
    high: Tensor
    weight: Tensor
    bias: Tensor | None


@dataclass(eq=False)
class Interval:
    low: Tensor
    high: Tensor
    ball: tuple[Tensor, float] | None = None
    """The centre and radius of an l2 ball that holds the same values."""
    head: _Head | None = None
    is_shared: bool = False
    """Whether the real tensor may share memory with another, which a write would change too."""
    logits: tuple[Tensor, Tensor] | None = None
    """Where this is the output of a sigmoid, the bounds on that sigmoid's input."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func not in _OPERATIONS:
            raise UnsupportedModelError(f"it uses {getattr(func, '__name__', func)}")
        return _apply(_OPERATIONS[func], func, list(args), dict(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "size", "dim", "ndim", "device"):
            return getattr(self.low, name)
        if name not in _NAMES or not hasattr(Tensor, name):
            raise UnsupportedModelError(f"it uses {name}")
        return _method(name).__get__(self)

    def __len__(self) -> int:
        return len(self.low)

    def __bool__(self) -> bool:
        raise UnsupportedModelError("it branches on its input")

    def __eq__(self, other: object) -> bool:
        raise UnsupportedModelError("it compares its input")

    def __rsub__(self, other: Any) -> Any:
        return self.mul(-1).add(other)


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _apply(name, getattr(Tensor, name), list(args), kwargs)


for _name, _operator in ("add", "add"), ("sub", "sub"), ("mul", "mul"), ("div", "truediv"):
    setattr(Interval, f"__{_operator}__", _method(_name))
    setattr(Interval, f"__i{_operator}__", _method(f"{_name}_"))
for _name in "add", "mul":
    setattr(Interval, f"__r{_name}__", _method(_name))


def margin_lower_bounds(
    module: nn.Module, region: LpBall, labels: Tensor, dtype: torch.dtype
) -> Tensor:
    """For each row and class, a lower bound on the true class's logit less that class's.

    The module must be in eval mode. The bounds are computed in `dtype`, and have gradients.
    """
    centre = region.centre.to(dtype)
    ball = (centre, region.radius) if region.norm == "l2" else None
    try:
        output = module(Interval(region.low.to(dtype), region.high.to(dtype), ball))
    except (UnsupportedModelError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a module may object to an Interval in any way
        raise UnsupportedModelError(
            f"it does not take intervals ({type(error).__name__})"
        ) from error
    if not isinstance(output, Interval) or output.ndim > 2:
        raise UnsupportedModelError("its output is not a row of logits")
    if output.head and output.shape[1] > 1:
        low, high, weight, bias = output.head
        gaps = weight[labels, None] - weight
        leads = gaps @ ((low + high) / 2)[..., None] - gaps.abs() @ ((high - low) / 2)[..., None]
        return leads[..., 0] + (0 if bias is None else bias[labels, None] - bias)
    low, high = (edge.reshape(len(labels), -1) for edge in (output.low, output.high))
    if low.shape[1] == 1:
        low, high = functional.pad(low, (1, 0)), functional.pad(high, (1, 0))
    return (low.gather(1, labels[:, None]) - high).scatter(1, labels[:, None], 0)


def score_lower_bounds(module: nn.Module, region: LpBall, labels: Tensor) -> Tensor:
    """A lower bound on each row's score anywhere in its region, in float64."""
    with torch.no_grad():
        leads = margin_lower_bounds(module, region, labels, torch.float64)
    return -other_logits(-leads, labels).amax(dim=1)


def _apply(name: str, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Interval:
    kind, in_place = name.rstrip("_"), kwargs.pop("inplace", False) or name.endswith("_")
    if name in ("add", "mul") and not isinstance(args[0], Interval):
        args[:2] = args[1], args[0]
    x, *rest = args
    moving = [value for value in [*rest, *kwargs.values()] if isinstance(value, Interval)]
    if not isinstance(x, Interval) or (moving and kind not in ("add", "sub")) or "out" in kwargs:
        raise UnsupportedModelError(f"it uses {name} in a form that is not covered")
    if kind in _DROPOUTS and kwargs.get("training") is False:
        return x
    result = _bounded(kind, getattr(torch, kind) if name != kind else func, x, rest, kwargs)
    if result.ndim == 0 or len(result) != len(x):
        raise UnsupportedModelError("it mixes the rows of a batch")
    if not in_place:
        return result
    if x.is_shared:
        raise UnsupportedModelError("it writes to a view")
    vars(x).update(vars(result))
    return x


def _bounded(kind: str, func: Any, x: Interval, rest: list[Any], named: dict[str, Any]) -> Interval:
    def both() -> tuple[Tensor, Tensor]:
        return func(x.low, *rest, **named), func(x.high, *rest, **named)

    if kind == "sigmoid":
        return Interval(*both(), logits=(x.low, x.high))
    if kind == "logit" and x.logits and not (rest or named):
        return Interval(x.logits[0].reshape(x.low.shape), x.logits[1].reshape(x.low.shape))
    if kind in _RISING or (
        kind in _POOLS and not named.get("divisor_override") and not any(rest[5:])
    ):
        return Interval(*both())
    if kind in _RESHAPES and not any(isinstance(value, torch.dtype) for value in rest):
        func, x.is_shared = Tensor.reshape if kind == "view" else func, True
        ball = x.ball and (func(x.ball[0], *rest, **named), x.ball[1])
        return Interval(*both(), ball, is_shared=True, logits=x.logits)
    if kind == "mean":
        axes = torch.tensor(rest[0] if rest else named.get("dim", 0))
        if axes.numel() and (axes % x.ndim > 0).all():
            return Interval(*both())
    if kind in _AFFINE and not named and x.ndim >= rest[0].ndim:
        return _affine(func, x, *rest)
    if kind in _ARITHMETIC and not named and len(rest) == 1:
        return _arithmetic(kind, func, x, rest[0])
    if func is functional.batch_norm and named.get("training") is False:
        mean, variance = rest
        weight, bias = named["weight"], named["bias"]
        scale = (variance.to(x.low) + named["eps"]).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        scale, shift = (values.reshape(-1, *[1] * (x.ndim - 2)) for values in (scale, shift))
        return _between(x.low * scale + shift, x.high * scale + shift)
    if kind == "log_softmax" and x.ndim == 2 and (rest or [named.get("dim")])[0] in (1, -1):
        # Nothing is claimed of the values, but their differences are those of the logits.
        nothing = torch.full_like(x.low, torch.nan)
        eye = torch.eye(x.shape[1]).to(x.low)
        return Interval(nothing, nothing, head=x.head or _Head(x.low, x.high, eye, None))
    raise UnsupportedModelError(f"it uses {kind} in a form that is not covered")


def _affine(func: Any, x: Interval, weight: Tensor, bias: Any = None, *layout: Any) -> Interval:
    weight, bias = weight.to(x.low), None if bias is None else bias.to(x.low)
    middle = func((x.low + x.high) / 2, weight, bias, *layout)
    reach = func((x.high - x.low) / 2, weight.abs(), None, *layout)
    low, high, is_linear = middle - reach, middle + reach, func is functional.linear
    if x.ball:  # by Cauchy and Schwarz
        middle, reach = func(x.ball[0], weight, bias, *layout), weight.flatten(1).norm(dim=1)
        reach = x.ball[1] * (reach if is_linear else reach.reshape(-1, *[1] * (x.ndim - 2)))
        return Interval(low.maximum(middle - reach), high.minimum(middle + reach))
    is_head = is_linear and x.ndim == weight.ndim == 2 and (bias is None or bias.ndim == 1)
    return Interval(low, high, head=_Head(x.low, x.high, weight, bias) if is_head else None)


def _arithmetic(kind: str, func: Any, x: Interval, other: Any) -> Interval:
    if isinstance(other, Interval):
        if other.ndim != x.ndim:
            raise UnsupportedModelError("it mixes the rows of a batch")
        low, high = (other.low, other.high) if kind == "add" else (other.high, other.low)
        return Interval(func(x.low, low), func(x.high, high))
    if torch.as_tensor(other).ndim > x.ndim:
        raise UnsupportedModelError("it mixes the rows of a batch")
    return _between(func(x.low, other), func(x.high, other))


def _between(one: Tensor, other: Tensor) -> Interval:
    return Interval(one.minimum(other), one.maximum(other))
