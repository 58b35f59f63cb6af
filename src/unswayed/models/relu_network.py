"""Fully connected ReLU networks as plain arrays, which are scored without PyTorch.

`score` uses sparse matrix products, which add each unit's terms in one fixed order; a BLAS does
not promise that. So a sample's score does not depend on the rest of its batch. And because
rounding is monotone, a network that is monotone in exact arithmetic is also monotone as computed.

The other methods use fast float32 products. They may guide an attack, but never decide a verdict.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray, flip_deltas
from unswayed.util.binary_rows import BinaryMatrix

_MAX_ACTIVATION = 1e30  # Well below the largest float32, which is about 3e38.
_BATCH_SIZE = 1024


class Layer(NamedTuple):
    """A linear layer, which computes `inputs @ weight + bias`."""

    weight: FloatArray
    """Of shape (n_inputs, n_units), which is the transpose of PyTorch's layout."""
    bias: FloatArray


class ReLUNetwork:
    """A stack of linear layers with ReLUs between them. The last has one unit, which is the score.

    Parameters
    ----------
    layers : sequence of (ndarray, ndarray)
        A weight of shape (n_inputs, n_units) and a bias of shape (n_units,) for each layer.

    Raises
    ------
    UnswayedError
        If the shapes do not match, or if an activation could overflow on some 0/1 input.

    Examples
    --------
    A network with one layer is a linear model.

    >>> from scipy.sparse import csr_matrix
    >>> from unswayed.adapters import ReLUNetwork
    >>> linear = ReLUNetwork([(np.array([[2.0], [-1.0]]), np.array([0.5]))])
    >>> linear.score(csr_matrix([[1, 0], [1, 1]])).tolist()
    [2.5, 1.5]
    """

    def __init__(self, layers: Sequence[tuple[NDArray[np.floating], NDArray[np.floating]]]) -> None:
        self.layers = [
            Layer(
                weight=np.ascontiguousarray(weight, np.float64),
                bias=np.ascontiguousarray(bias, np.float64),
            )
            for weight, bias in layers
        ]
        if not _shapes_match(self.layers):
            raise UnswayedError(
                "the network's layers do not fit together: each needs weights of the shape "
                "(inputs, outputs) and a bias for each output, and the last has one output"
            )
        self.n_features = self.layers[0].weight.shape[0]
        max_activations = np.ones(self.n_features)
        for weight, bias in self.layers:
            max_activations = max_activations @ np.abs(weight) + np.abs(bias)
            if not np.all(max_activations < _MAX_ACTIVATION):
                raise UnswayedError("the network's weights are not finite, or could overflow")

    def score(self, X: BinaryMatrix) -> FloatArray:
        """Return the score of each row of X, reproducibly and in float64."""
        from scipy.sparse import csr_matrix

        matrix = X.tocsr()
        scores: FloatArray = np.empty(X.shape[0])
        for start in range(0, X.shape[0], _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            activations = matrix[batch].sorted_indices()
            for weight, bias in self.layers[:-1]:
                activations = csr_matrix(np.maximum(activations @ weight + bias, 0))
            weight, bias = self.layers[-1]
            scores[batch] = (activations @ weight + bias)[:, 0]
        return scores

    def estimate(self, rows: BoolArray) -> FloatArray:
        """Return approximate scores for dense rows."""
        scores, _ = self._forward(rows)
        return scores

    def gradient(self, points: BoolArray | FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return approximate scores, and their gradients in the shape of `points`."""
        scores, active_units = self._forward(points)
        *hidden_weights, output_weight = (weight for weight, _ in self._float32_layers)
        gradient = output_weight.T
        for weight, is_active in zip(reversed(hidden_weights), reversed(active_units), strict=True):
            gradient = (gradient * is_active) @ weight.T
        return scores, np.broadcast_to(gradient, points.shape)

    def flip_effects(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Estimate each sample's score and, to first order, the effect of flipping each feature."""
        scores, gradient = self.gradient(rows)
        return scores, np.multiply(gradient, flip_deltas(rows), dtype=np.float64)

    def _forward(self, points: BoolArray | FloatArray) -> tuple[FloatArray, list[BoolArray]]:
        """Return approximate scores, and for each hidden layer a mask of its active units."""
        activations = points.astype(np.float32, copy=False)
        active_units = []
        for weight, bias in self._float32_layers[:-1]:
            activations = np.maximum(activations @ weight + bias, 0)
            active_units.append(activations > 0)
        weight, bias = self._float32_layers[-1]
        return (activations @ weight + bias)[:, 0].astype(np.float64), active_units

    @cached_property
    def _float32_layers(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        return [
            (weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in self.layers
        ]


def _shapes_match(layers: Sequence[Layer]) -> bool:
    """Return whether each layer takes the previous layer's output, and the last has one unit."""
    if not layers:
        return False
    if any(weight.ndim != 2 or bias.shape != weight.shape[1:] for weight, bias in layers):
        return False
    if any(lower.weight.shape[1] != upper.weight.shape[0] for lower, upper in pairwise(layers)):
        return False
    return len(layers[-1].bias) == 1
