"""ReLU networks as plain arrays, scored without PyTorch.

`score` adds each unit's terms in one fixed order, which a BLAS does not promise. So a score does
not depend on the rest of its batch, and since rounding is monotone, a network that is monotone on
paper is monotone as computed.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray, flip_signs

_LARGEST_SUM = 1e30
_ROWS_AT_ONCE = 1024


class Layer(NamedTuple):
    weight: FloatArray
    """A row for each input, a column for each unit."""
    bias: FloatArray


class ReLUNetwork:
    """A ReLU follows each layer but the last, whose one unit is the score."""

    def __init__(self, layers: Sequence[tuple[NDArray[np.floating], NDArray[np.floating]]]) -> None:
        self.layers = [
            Layer(*(np.ascontiguousarray(a, np.float64) for a in pair)) for pair in layers
        ]
        shapes = [weight.shape for weight, _ in self.layers]
        if (
            not shapes
            or any(w.ndim != 2 or b.shape != w.shape[1:] for w, b in self.layers)
            or any(below[1] != above[0] for below, above in pairwise([*shapes, (1,)]))
        ):
            raise UnswayedError("the network's layers do not fit together")
        self.n_features = shapes[0][0]
        largest = np.ones(self.n_features)
        for weight, bias in self.layers:
            largest = largest @ np.abs(weight) + np.abs(bias)
            if not np.all(largest < _LARGEST_SUM):
                raise UnswayedError("the network's weights are not finite, or could overflow")

    def score(self, X: csr_matrix) -> FloatArray:
        scores: FloatArray = np.empty(X.shape[0])
        for start in range(0, X.shape[0], _ROWS_AT_ONCE):
            units = X[start : start + _ROWS_AT_ONCE].sorted_indices()
            for weight, bias in self.layers[:-1]:
                units = csr_matrix(np.maximum(units @ weight + bias, 0))
            weight, bias = self.layers[-1]
            scores[start : start + _ROWS_AT_ONCE] = (units @ weight + bias)[:, 0]
        return scores

    def estimate(self, rows: BoolArray) -> FloatArray:
        """Scores in float32, for a search."""
        return self._forward(rows)[0]

    def gradient(self, points: BoolArray | FloatArray) -> tuple[FloatArray, FloatArray]:
        """Estimates of the scores and their gradients."""
        scores, active = self._forward(points)
        slope = self._single[-1][0].T
        for (weight, _), on in zip(self._single[-2::-1], active[::-1], strict=True):
            slope = (slope * on) @ weight.T
        return scores, np.broadcast_to(slope, points.shape)

    def flips(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Estimates of each row's score, and of the change in it if one feature flipped."""
        scores, slope = self.gradient(rows)
        return scores, np.multiply(slope, flip_signs(rows), dtype=np.float64)

    def _forward(self, points: BoolArray | FloatArray) -> tuple[FloatArray, list[BoolArray]]:
        units, active = points.astype(np.float32, copy=False), []
        for weight, bias in self._single[:-1]:
            units = np.maximum(units @ weight + bias, 0)
            active.append(units > 0)
        weight, bias = self._single[-1]
        return (units @ weight + bias)[:, 0].astype(np.float64), active

    @cached_property
    def _single(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        return [(w.astype(np.float32), b.astype(np.float32)) for w, b in self.layers]
