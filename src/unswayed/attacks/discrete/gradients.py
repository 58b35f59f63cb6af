"""The module under attack: its scores and gradients, with a short cut through its first layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from unswayed.attacks.discrete.first_layer import (
    WIDE,
    Bf16Matmul,
    FirstLayerMatmul,
    IncrementalMatmul,
)
from unswayed.errors import UnswayedError

_CELLS_AT_ONCE = 1 << 19
_PROBED_ROWS = 4


def margin(logits: Any, height: int) -> Tensor:
    """The one logit, or the malicious one less the benign one. A loss would saturate."""
    if not isinstance(logits, Tensor) or logits.shape not in ((height,), (height, 1), (height, 2)):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise UnswayedError(
            f"The module must return one logit or two for each of {height} rows, not {found}."
        )
    return logits[:, 1] - logits[:, 0] if logits.shape[1:] == (2,) else logits.reshape(height)


class ModuleGradients:
    """Most modules start with a linear layer, which holds nearly all of their arithmetic.

    Where that is so, the layer is computed here and the module takes over from its output.
    """

    def __init__(self, module: nn.Module, sample: Tensor) -> None:
        self._module, self._sample = module, sample[:_PROBED_ROWS]

    @torch.no_grad()
    def score(self, rows: Tensor) -> Tensor:
        """The module's own word, with no short cut."""
        return margin(self._module(rows.clone()), len(rows))

    def gradient(self, rows: Tensor, bfloat16: bool = False) -> tuple[Tensor, Tensor]:
        """Scores and their gradients. Where there is no gradient, or no finite one, it is 0."""
        if self._first is None:
            return _differentiate(self._whole, rows)
        scores, slope = _differentiate(self._rest, _layer_output(rows, *self._first))
        if bfloat16 and rows.shape[1] >= WIDE:
            return scores, (slope.bfloat16() @ self._coarse_weight.T).to(rows.dtype)
        return scores, (self._by_input @ slope.T).T

    @contextmanager
    def coarse(
        self, height: int, unit: float, bfloat16: bool
    ) -> Iterator[Callable[[Tensor], Tensor]]:
        """A quick gradient at `unit` times its argument, which may be bfloat16."""
        exact = self._sample.dtype
        if self._first is None:
            with torch.autocast(self._sample.device.type, torch.bfloat16, enabled=bfloat16):
                yield lambda levels: _differentiate(self._whole, levels.to(exact) * unit)[1]
            return
        weight, bias = self._first
        products: FirstLayerMatmul
        if len(weight) < WIDE:
            products = FirstLayerMatmul(self._by_input.bfloat16() if bfloat16 else self._by_input)
        else:
            products = (
                Bf16Matmul(self._coarse_weight)
                if bfloat16
                else IncrementalMatmul(self._by_input, height)
            )

        def gradient(levels: Tensor) -> Tensor:
            units = torch.add(bias, products.forward(levels.T).T.contiguous(), alpha=unit)
            slope = _differentiate(self._rest, units)[1].to(levels.dtype)
            return products.backward(slope.T.contiguous()).T

        yield gradient

    def variants(self, rows: Tensor) -> "Variants":
        if self._first is None:
            return Variants(rows, None, self._whole)
        return Variants(_layer_output(rows, *self._first), self._by_input, self._rest)

    def _whole(self, rows: Tensor) -> Tensor:
        return margin(self._module(rows.clone()), len(rows))

    def _rest(self, units: Tensor) -> Tensor:
        with _StandIn(self._sample, len(units), units) as stand_in:
            return margin(self._module(stand_in.rows), len(units))

    @cached_property
    def _by_input(self) -> Tensor:
        """The first layer's weight, with each column's row in one piece."""
        assert self._first is not None
        return self._first[0].contiguous()

    @cached_property
    def _coarse_weight(self) -> Tensor:
        """The same in bfloat16, with each unit's weights in one piece."""
        assert self._first is not None
        return self._first[0].bfloat16().T.contiguous().T

    @cached_property
    def _first(self) -> tuple[Tensor, Tensor] | None:
        """The first layer's weight, a row for each column, and its bias, where they suffice."""
        try:
            with torch.no_grad():
                with _StandIn(self._sample, len(self._sample), None) as stand_in:
                    self._module(stand_in.rows)
                [(weight, bias)] = stand_in.layers
                weight = weight.detach().T
                bias = weight.new_zeros(weight.shape[1]) if bias is None else bias.detach()
                scores = self._rest(_layer_output(self._sample, weight, bias))
        except Exception:  # a module may object to the stand-in in any way
            return None
        agrees = torch.allclose(scores, self.score(self._sample), rtol=1e-3, atol=1e-4)
        return (weight, bias) if agrees else None


class Variants:
    """Scores of rows with a few cells changed. `forward` takes over from `bases`."""

    def __init__(
        self, bases: Tensor, weight: Tensor | None, forward: Callable[[Tensor], Tensor]
    ) -> None:
        self._bases, self._weight, self._forward = bases, weight, forward
        self.at_once = max(1, _CELLS_AT_ONCE // bases.shape[1])
        with torch.no_grad():
            self.unchanged = forward(bases)

    @torch.no_grad()
    def scores(self, rows: Tensor, columns: Tensor, changes: Tensor) -> Tensor:
        """Entry i, j: the score of row `rows[i]` with `changes[i, j]` added to `columns[i]`."""
        bases = self._bases[rows, None]
        if self._weight is None:
            index = columns[:, None].expand_as(changes)
            changed = bases.repeat(1, changes.shape[1], 1).scatter_add_(2, index, changes)
        else:
            changed = torch.baddbmm(bases, changes, self._weight[columns])
        return self._forward(changed.flatten(0, 1)).view(changes.shape[:2])


class _StandIn(TorchFunctionMode):
    """Answers a linear layer on `rows` with `units`. Any other use of the rows spreads NaN."""

    def __init__(self, sample: Tensor, height: int, units: Tensor | None) -> None:
        self.rows = sample.new_full((), torch.nan).expand(height, sample.shape[1])
        self.layers: list[tuple[Tensor, Tensor | None]] = []
        self._units = units

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and args[0].is_set_to(self.rows):
            if self._units is not None:
                return self._units.clone()  # the module may work in place
            self.layers.append((args[1], args[2] if len(args) > 2 else None))
        return func(*args, **kwargs or {})


def _layer_output(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    used = rows.amax(dim=0).nonzero()[:, 0]
    if len(used) < len(weight) / 2:
        rows, weight = rows.index_select(1, used), weight.index_select(0, used)
    return torch.addmm(bias, rows, weight)


def _differentiate(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        scores = function(point)
        if not scores.requires_grad:
            return scores, torch.zeros_like(point)
        [gradient] = torch.autograd.grad(scores.sum(), point, materialize_grads=True)
    return scores.detach(), gradient.detach().nan_to_num(0, 0, 0)
