"""The first layer's two products, for a search that takes many small steps.

Tensors here have the long axis first. In float32 they lie so in memory too, which suits the BLAS,
and makes columns cheap to pick. The bfloat16 kernels are twice as fast the other way round.
"""

import torch
from torch import Tensor

# In a narrower layer, the bookkeeping costs more than it saves.
WIDE = 2048


class FirstLayerMatmul:
    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def forward(self, levels: Tensor) -> Tensor:
        return self._weight.T @ levels

    def backward(self, slope: Tensor) -> Tensor:
        return self._weight @ slope


class _LiveProducts(FirstLayerMatmul):
    """Many ReLUs are off for a whole batch, and pass nothing back."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self._live = weight.new_zeros(weight.shape[1], dtype=torch.bool)
        self._live_weight = weight[:, :0]

    def _live_part(self, slope: Tensor) -> tuple[Tensor, Tensor]:
        live = slope.any(dim=1)
        if live.float().mean() > 0.75:
            return self._weight, slope
        if (live & ~self._live).any():
            self._live |= live
            self._live_weight = self._units(self._live.nonzero()[:, 0])
        return self._live_weight, slope[self._live]

    def _units(self, chosen: Tensor) -> Tensor:
        return self._weight.index_select(1, chosen)


class IncrementalMatmul(_LiveProducts):
    """The same results from less work.

    Sign steps seldom change direction, so the layer's output moves on by its last stride, corrected
    for the columns that turned.
    """

    def __init__(self, weight: Tensor, height: int) -> None:
        super().__init__(weight)
        self._levels, self._expected = (weight.new_zeros(len(weight), height) for _ in range(2))
        self._output, self._stride = (weight.new_zeros(weight.shape[1], height) for _ in range(2))

    def forward(self, levels: Tensor) -> Tensor:
        surprise = torch.sub(levels, self._expected, out=self._expected)
        spread = surprise.amax(dim=1) - surprise.amin(dim=1) + surprise[:, 0].abs()
        turned = spread.nonzero()[:, 0]
        if len(turned) < len(levels) / 2:
            self._stride += self._weight[turned].T @ surprise[turned]
        else:
            self._stride = super().forward(levels) - self._output
        self._output = self._output + self._stride
        self._levels, self._expected = self._expected.copy_(levels), self._levels.lerp_(levels, 2)
        return self._output

    def backward(self, slope: Tensor) -> Tensor:
        return torch.mm(*self._live_part(slope))


class Bf16Matmul(_LiveProducts):
    """In bfloat16, which is too coarse for running sums."""

    def backward(self, slope: Tensor) -> Tensor:
        weight, slope = self._live_part(slope)
        return (slope.T.contiguous() @ weight.T).T

    def _units(self, chosen: Tensor) -> Tensor:
        return self._weight.T.index_select(0, chosen).T
