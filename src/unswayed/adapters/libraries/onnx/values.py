"""The symbolic values that flow through an ONNX graph while it is converted.

Each class describes a tensor as a function of the graph's input. A constant is a plain NumPy array.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import Tree
from unswayed.util.arrays import FloatArray


@dataclass(frozen=True)
class Features:
    """The graph's input, followed by an OR-feature for each group of its columns."""

    n_inputs: int
    or_groups: tuple[tuple[int, ...], ...] = ()

    @property
    def n_columns(self) -> int:
        return self.n_inputs + len(self.or_groups)


@dataclass(frozen=True)
class Selection:
    """Some columns of the input or, if `is_or`, their maximum."""

    columns: tuple[int, ...]
    is_or: bool = False


@dataclass(frozen=True)
class Layers:
    """Affine layers on the features, as (weight, bias), with a ReLU between each two."""

    features: Features
    layers: tuple[tuple[FloatArray, FloatArray], ...]
    ends_in_relu: bool = False

    @property
    def n_outputs(self) -> int:
        _, bias = self.layers[-1]
        return len(bias)


@dataclass(frozen=True)
class TreeSum:
    """The sum of some trees on the features, and a constant."""

    features: Features
    trees: list[Tree]
    constant: float = 0


@dataclass(frozen=True)
class Maximum:
    """The greatest of several scores, each of one column."""

    scores: tuple[TreeSum | Layers, ...]


@dataclass(frozen=True)
class Probability:
    """p = sigmoid(logit). With `is_complement` it is 1 - p, and with `is_pair` [1 - p, p]."""

    logit: Any
    is_complement: bool = False
    is_pair: bool = False


def has_one_column(value: Any) -> bool:
    return isinstance(value, TreeSum) or (isinstance(value, Layers) and value.n_outputs == 1)


def single_score(value: Any) -> TreeSum | Layers:
    """Return the value as one score. Of two columns, that is the second minus the first."""
    if isinstance(value, TreeSum):
        return value
    if not isinstance(value, Layers) or value.ends_in_relu:
        raise UnsupportedModelError("its graph does not end in a sum of trees or in a linear layer")
    *hidden, (weight, bias) = value.layers
    combination = np.array([[1.0]] if len(bias) == 1 else [[-1.0], [1.0]])
    return Layers(value.features, (*hidden, (weight @ combination, bias @ combination)))
