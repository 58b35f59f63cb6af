"""The first layer's two products, for a search that takes many small steps.

Tensors here have the long axis first, which suits the BLAS, and makes columns cheap to pick.
"""

import torch
from torch import Tensor

# In a narrower layer, the bookkeeping costs more than it saves.
WIDE = 2048


class Products:
    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def forward(self, levels: Tensor) -> Tensor:
        return self._weight.T @ levels

    def backward(self, slope: Tensor) -> Tensor:
        return self._weight @ slope


class SparingProducts(Products):
    """The same results from less work, wherever a search allows it.

    Sign steps seldom change direction, so the layer's output moves on by its last stride, corrected
    for the columns that turned. And many ReLUs are off for a whole batch, and pass nothing back.
    """

    def __init__(self, weight: Tensor, height: int) -> None:
        super().__init__(weight)
        self._levels, self._expected = (weight.new_zeros(len(weight), height) for _ in range(2))
        self._output, self._stride = (weight.new_zeros(weight.shape[1], height) for _ in range(2))
        self._live = weight.new_zeros(weight.shape[1], dtype=torch.bool)
        self._live_weight = weight[:, :0]

    def forward(self, levels: Tensor) -> Tensor:
        if self._weight.dtype == torch.bfloat16:  # too coarse for running sums
            return super().forward(levels)
        surprise = torch.sub(levels, self._expected, out=self._expected)
        turned = (surprise.amax(dim=1) - surprise.amin(dim=1) + surprise[:, 0].abs()).nonzero()[
            :, 0
        ]
        if len(turned) < len(levels) / 2:
            self._stride += self._weight[turned].T @ surprise[turned]
        else:
            self._stride = super().forward(levels) - self._output
        self._output = self._output + self._stride
        self._levels, self._expected = self._expected.copy_(levels), self._levels.lerp_(levels, 2)
        return self._output

    def backward(self, slope: Tensor) -> Tensor:
        live = slope.any(dim=1)
        if live.float().mean() > 0.75:
            return super().backward(slope)
        if (live & ~self._live).any():
            self._live |= live
            self._live_weight = self._weight.index_select(1, self._live.nonzero()[:, 0])
        return self._live_weight @ slope[self._live]
