"""The ONNX operators that the conversion understands, and the symbolic values that they work on.

Each class describes a tensor as a function of the graph's input, and a constant is a plain NumPy
array. Each operator, listed in `OPERATORS` at the end, takes a node's attributes and its symbolic
inputs. It returns the symbolic output, or None if it is used in a way that the IR cannot express.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unswayed.adapters.libraries.onnx.protobuf import FULL_PRECISION_TYPES
from unswayed.adapters.libraries.onnx.trees import convert_ensemble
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


Attributes = dict[str, Any]
# The two ways to name the axis of a matrix along which one sample's values lie.
_COLUMN_AXIS = 1, -1


def _constant(attributes: Attributes) -> Any:
    return attributes.get("value")


def _identity(_: Attributes, value: Any) -> Any:
    return value


def _flatten(attributes: Attributes, value: Any) -> Any:
    return value if attributes.get("axis", 1) == 1 else None


def _reshape(_: Attributes, value: Any, *shape: Any) -> Any:
    """Pass on a computed score, if its new shape does not depend on the input."""
    if isinstance(value, Features | Selection | np.ndarray):
        return None
    return value if all(isinstance(argument, np.ndarray) for argument in shape) else None


def _cast(attributes: Attributes, value: Any) -> Any:
    return value if attributes["to"] in FULL_PRECISION_TYPES else None


def _gather(attributes: Attributes, value: Any, columns: Any) -> Selection | None:
    """Select columns of the input, which is the first step towards an OR-feature."""
    if isinstance(value, Features) and not value.or_groups and attributes.get("axis") == 1:
        return Selection(tuple(columns.tolist()))
    return None


def _reduce_max(_: Attributes, value: Any, axes: Any) -> Selection | None:
    """Take the OR of the selected columns."""
    if isinstance(value, Selection) and list(axes) == [1]:
        return replace(value, is_or=True)
    return None


def _concat(attributes: Attributes, first: Any, *rest: Any) -> Features | Probability | None:
    """Append OR-features to the input, or join 1 - p and p into a pair."""
    if attributes["axis"] not in _COLUMN_AXIS:
        return None
    are_or_features = all(isinstance(value, Selection) and value.is_or for value in rest)
    if isinstance(first, Features) and are_or_features:
        return replace(first, or_groups=(*first.or_groups, *(value.columns for value in rest)))
    match first, *rest:
        case (
            Probability(logit=first_logit, is_complement=True, is_pair=False),
            Probability(logit=second_logit, is_complement=False, is_pair=False),
        ) if first_logit is second_logit:
            return Probability(second_logit, is_pair=True)
    return None


def _matmul(_: Attributes, value: Any, weight: Any) -> Layers | None:
    """Start a new layer, or fold the product into the last layer if no ReLU lies between."""
    if not isinstance(weight, np.ndarray):
        return None
    weight = weight.astype(np.float64).reshape(len(weight), -1)
    new_layer = weight, np.zeros(weight.shape[1])
    if isinstance(value, Features) and len(weight) == value.n_columns:
        return Layers(value, (new_layer,))
    if not isinstance(value, Layers):
        return None
    if value.ends_in_relu:
        return Layers(value.features, (*value.layers, new_layer))
    *hidden, (last_weight, last_bias) = value.layers
    return Layers(value.features, (*hidden, (last_weight @ weight, last_bias @ weight)))


def _gemm(attributes: Attributes, value: Any, weight: Any, bias: Any = None) -> Any:
    """Compute alpha * value @ weight + beta * bias."""
    if attributes.get("transA") or not isinstance(weight, np.ndarray):
        return None
    if attributes.get("transB"):
        weight = weight.T
    product = _matmul({}, value, attributes.get("alpha", 1) * weight)
    if bias is None:
        return product
    return _add({}, product, np.asarray(attributes.get("beta", 1) * bias))


def _add(_: Attributes, first: Any, second: Any) -> TreeSum | Layers | None:
    """Add a constant, on either side, to a sum of trees or to the last layer's bias."""
    value, constant = (second, first) if isinstance(first, np.ndarray) else (first, second)
    if not isinstance(constant, np.ndarray):
        return None
    if isinstance(value, TreeSum):
        return replace(value, constant=value.constant + constant.item())
    if not isinstance(value, Layers) or value.ends_in_relu:
        return None
    *hidden, (weight, bias) = value.layers
    return Layers(value.features, (*hidden, (weight, bias + constant.ravel())))


def _sub(_: Attributes, first: Any, second: Any) -> Any:
    """Compute 1 - p, or subtract a constant."""
    if isinstance(second, Probability) and not second.is_pair and _is_constant(first, 1):
        return replace(second, is_complement=not second.is_complement)
    return _add({}, first, np.asarray(-second)) if isinstance(second, np.ndarray) else None


def _mul(_: Attributes, first: Any, second: Any) -> Any:
    """Accept only a product with 1, which LightGBM's converter puts at the end."""
    return first if _is_constant(second, 1) else None


def _relu(_: Attributes, value: Any) -> Layers | None:
    return replace(value, ends_in_relu=True) if isinstance(value, Layers) else None


def _max(_: Attributes, *values: Any) -> Layers | Maximum | None:
    """Compute a ReLU that is written as max(x, 0), or the greatest of several scores."""
    if len(values) == 2 and _is_constant(values[1], 0):
        return _relu({}, values[0])
    if all(map(has_one_column, values)):
        return Maximum(tuple(map(single_score, values)))
    return None


def _sigmoid(_: Attributes, value: Any) -> Probability | None:
    return Probability(value) if has_one_column(value) else None


def _softmax(attributes: Attributes, value: Any) -> Probability | None:
    """Take the softmax of two scores, which is the sigmoid of their difference."""
    if attributes.get("axis", 1) not in _COLUMN_AXIS or has_one_column(value):
        return None
    return Probability(single_score(value), is_pair=True)


def _array_feature_extractor(_: Attributes, value: Any, columns: Any) -> Layers | None:
    """Select some outputs of a layer."""
    if not isinstance(value, Layers):
        return None
    return _matmul({}, value, np.eye(value.n_outputs)[:, columns.ravel()])


def _normalizer(attributes: Attributes, value: Any) -> Probability | None:
    """Pass on a pair of probabilities, whose L1 norm is already 1."""
    if isinstance(value, Probability) and value.is_pair and attributes["norm"] == "L1":
        return value
    return None


def _linear_classifier(attributes: Attributes, value: Any) -> Any:
    """Compute the scores of a linear classifier with two classes."""
    weights = np.reshape(attributes["coefficients"], (2, -1)).T
    biases = np.array(attributes.get("intercepts", [0, 0]))
    scores = _add({}, _matmul({}, value, weights), biases)
    transform = attributes.get("post_transform", "NONE")
    are_opposite = not (weights.sum(axis=1).any() or biases.sum())
    if transform == "LOGISTIC" and are_opposite:  # the sigmoids of -s and s add up to 1
        return Probability(_matmul({}, scores, np.array([0, 1])), is_pair=True)
    return {"NONE": scores, "SOFTMAX": _softmax({}, scores)}.get(transform)


def _tree_ensemble(attributes: Attributes, value: Any) -> TreeSum | Probability | None:
    if not isinstance(value, Features):
        return None
    ensemble = convert_ensemble(attributes, value.n_columns)
    total = TreeSum(value, ensemble.trees, ensemble.constant)
    if not ensemble.ends_in_sigmoid:
        return total
    is_classifier = any(name.startswith("classlabels") for name in attributes)
    return Probability(total, is_pair=is_classifier)


def _is_constant(value: Any, number: int) -> bool:
    """Return whether the value is the given number, as a scalar or once for each class."""
    return isinstance(value, np.ndarray) and value.size <= 2 and bool(np.all(value == number))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "ArrayFeatureExtractor": _array_feature_extractor,
    "Cast": _cast,
    "Concat": _concat,
    "Constant": _constant,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "Identity": _identity,
    "LinearClassifier": _linear_classifier,
    "MatMul": _matmul,
    "Max": _max,
    "Mul": _mul,
    "Normalizer": _normalizer,
    "ReduceMax": _reduce_max,
    "Relu": _relu,
    "Reshape": _reshape,
    "Sigmoid": _sigmoid,
    "Softmax": _softmax,
    "Squeeze": _reshape,
    "Sub": _sub,
    "TreeEnsemble": _tree_ensemble,
    "TreeEnsembleClassifier": _tree_ensemble,
    "TreeEnsembleRegressor": _tree_ensemble,
    "ZipMap": _identity,
}
