"""A module whose one output is a probability, seen through its logit.

Attacks and bounds cut a single output at 0. Every probability is above 0, so without this such a
module would seem to give one class everywhere, and to be perfectly robust for it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from unswayed.errors import warn
from unswayed.util.torch import device_and_dtype, fork_rng, preserve_state

_SIGMOIDS = {torch.sigmoid, torch.special.expit, Tensor.sigmoid, functional.sigmoid}
_AFFINE = {functional.linear, functional.conv1d, functional.conv2d, torch.addmm, torch.matmul}
_SQUASHING = {"sigmoid", "sigmoid_", "special_expit", "hardsigmoid", "softmax"}
_PROBED_ROWS = 64
GUESSED = (
    "The module's one output lies from 0 to 1 on every input that was tried, so it is taken for a "
    "probability and cut at 0.5. To settle that, have it return a logit, or end in a sigmoid."
)
_CUT_AT_ZERO = (
    "The module's one output lies from 0 to 1 on every input that was tried. It is taken for a "
    "logit and cut at 0. If it is a probability, subtract 0.5 from it."
)


class LogitOf(nn.Module):
    """Where the module ends in a sigmoid, that sigmoid's input is used, which cannot saturate."""

    def __init__(self, module: nn.Module, is_guess: bool) -> None:
        super().__init__()
        self.module, self.is_guess = module, is_guess
        self.training = module.training

    def forward(self, x: Tensor) -> Any:
        if not isinstance(x, Tensor):  # an interval, which knows the input of its sigmoid
            return torch.logit(self.module(x))
        with _Recorder() as recorder:
            output = self.module(x)
        function, source = recorder.maker_of(output)
        if function in _SIGMOIDS:
            return source.reshape(output.shape)
        return torch.logit(output.to(torch.promote_types(output.dtype, torch.float32)), 1e-7)


def with_logits(module: nn.Module, x: Tensor, may_guess: bool = True) -> nn.Module:
    """Return the module itself, or `LogitOf` it if its one output is a probability.

    A final sigmoid settles that. With `may_guess`, so do outputs that all lie from 0 to 1, if the
    module has a function that could have put them there.
    """
    device, dtype = device_and_dtype(module)
    rows = x[:: 1 + len(x) // _PROBED_ROWS].to(device, dtype)
    with torch.no_grad(), preserve_state(module), fork_rng(0), _Recorder() as recorder:
        try:
            output = module(rows.clone())
        except RuntimeError:  # the caller's own first pass explains what does not fit
            return module
        if not isinstance(output, Tensor) or output.numel() != len(rows):
            return module
        function, _ = recorder.maker_of(output)
        # A linear layer gives logits, unless it may be a weighted vote of probabilities.
        is_squashed = not recorder.names.isdisjoint(_SQUASHING)
        is_logit = function in _AFFINE and not is_squashed
        if function in _SIGMOIDS or is_logit or not may_guess:
            return LogitOf(module, is_guess=False) if function in _SIGMOIDS else module
        # A logit that stays from 0 to 1 on the inputs will hardly do so at the extremes too.
        corners = torch.where(torch.rand_like(rows) < 0.5, x.min().to(rows), x.max().to(rows))
        outputs = torch.cat([output, module(corners)])
    if not ((outputs >= 0) & (outputs <= 1)).all():
        return module
    is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
    if not (is_squashed or is_scripted or "tanh" in recorder.names):
        warn(_CUT_AT_ZERO)
        return module
    warn(GUESSED)
    return LogitOf(module, is_guess=True)


class _Recorder(TorchFunctionMode):
    """Remembers which functions were called, and the last sigmoid or affine one."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self._last: tuple[Any, Any, Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.names.add(getattr(func, "__name__", ""))
        if (func in _SIGMOIDS or func in _AFFINE) and args and result.shape[1:].numel() == 1:
            self._last = (
                func,
                args[0].clone() if func in _SIGMOIDS else None,
                result,
                result.detach().clone(),
            )
        return result

    def maker_of(self, output: Tensor) -> tuple[Any, Any]:
        """Return the function that gave `output` and its input, if only reshaping has followed."""
        if self._last is None:
            return None, None
        function, source, result, values = self._last
        is_same = output.data_ptr() == result.data_ptr() and output.flatten().equal(
            values.flatten()
        )
        return (function, source) if is_same else (None, None)
