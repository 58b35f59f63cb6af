"""An ONNX graph, read operator by operator from its input to its score.

Every operator on the way must be one that is known here, so nothing can hide in a branch that
the probes do not take. Only shapes are passed over: a wrong one shows on any row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from unswayed.adapters.onnx_trees import plain_attributes, read_ensemble
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.util.arrays import FloatArray
from unswayed.util.text import quoted

Members = tuple[tuple[int, ...], ...]


class Reading(NamedTuple):
    parts: list[Submodel]
    """The score is their greatest margin; for two columns, the second less the first."""
    is_sigmoid: bool


@dataclass(frozen=True)
class _Bits:
    """The input, and a column for each of `unions`."""

    unions: Members = ()


@dataclass(frozen=True)
class _Some:
    """Columns of the input, or if `is_any` their maximum."""

    columns: tuple[int, ...]
    is_any: bool = False


@dataclass(frozen=True)
class _Units:
    """A ReLU follows each layer but the last."""

    rows: _Bits
    layers: tuple[tuple[FloatArray, FloatArray], ...]
    is_rectified: bool = False


@dataclass(frozen=True)
class _Sum:
    rows: _Bits
    trees: list[Tree]
    constant: float = 0


@dataclass(frozen=True)
class _Greatest:
    scores: tuple[Any, ...]


@dataclass(frozen=True)
class _Chance:
    """The sigmoid of `logit`; or, if `is_opposite`, 1 less that; or, if `is_pair`, both."""

    logit: Any
    is_opposite: bool = False
    is_pair: bool = False


def read_graph(graph: Any, output: str, width: int, sign: int) -> Reading:
    reader = _Reader(graph, width)
    try:
        value = reader.value(output)
        is_sigmoid = isinstance(value, _Chance) and not value.is_opposite
        score = value.logit if is_sigmoid else value
        scores = score.scores if isinstance(score, _Greatest) and sign > 0 else [score]
        return Reading([reader.part(_single(score), sign) for score in scores], is_sigmoid)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = error if isinstance(error, UnswayedError) else "its graph has an unusual shape"
        raise UnsupportedModelError(cause) from error


class _Reader:
    def __init__(self, graph: Any, width: int) -> None:
        self._width, self._makers = width, {o: node for node in graph.node for o in node.output}
        self._values: dict[str, Any] = {given.name: _Bits() for given in graph.input}
        self._values |= {t.name: numpy_helper.to_array(t) for t in graph.initializer}

    def value(self, name: str) -> Any:
        if name not in self._values:
            node = self._makers[name]
            rule: Callable[..., Any] | None = getattr(self, f"_{node.op_type.lower()}", None)
            place = int(node.op_type.endswith("Classifier"))  # its scores follow its label
            if (
                not rule
                or node.domain not in ("", "ai.onnx", "ai.onnx.ml")
                or node.output[place] != name
            ):
                raise UnsupportedModelError(f"its graph has the operator {quoted(node.op_type)}")
            attributes = plain_attributes(node)
            inputs = [self.value(given) for given in node.input if given]
            if (value := rule(attributes, *inputs)) is None:
                raise UnsupportedModelError(
                    f"its graph uses {quoted(node.op_type)} in an unusual way"
                )
            self._values[name] = value
        return self._values[name]

    def part(self, score: Any, sign: int) -> Submodel:
        members = score.rows.unions
        unions = OrFeatures(members, self._width) if members else None
        if isinstance(score, _Sum):
            trees = [Tree(t.nodes, [sign * leaf for leaf in t.leaves]) for t in score.trees]
            return Submodel(
                TreeEnsemble(trees, self._wide(score.rows)), -sign * score.constant, unions
            )
        *hidden, (weight, bias) = score.layers
        return Submodel(ReLUNetwork([*hidden, (sign * weight, sign * bias)]), 0.0, unions)

    def _wide(self, rows: _Bits) -> int:
        return self._width + len(rows.unions)

    def _constant(self, attributes: Any) -> Any:
        return attributes.get("value")

    def _identity(self, _: Any, value: Any) -> Any:
        return value

    _zipmap = _identity

    def _flatten(self, attributes: Any, value: Any) -> Any:
        return value if attributes.get("axis", 1) == 1 else None

    def _reshape(self, _: Any, value: Any, *shape: Any) -> Any:
        is_fixed = all(isinstance(given, np.ndarray) for given in shape)
        return value if is_fixed and not isinstance(value, _Bits | _Some | np.ndarray) else None

    _squeeze = _reshape

    def _cast(self, attributes: Any, value: Any) -> Any:
        return value if attributes["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE) else None

    def _gather(self, attributes: Any, value: Any, columns: Any) -> Any:
        is_plain = isinstance(value, _Bits) and not value.unions and attributes.get("axis") == 1
        return _Some(tuple(columns.tolist())) if is_plain else None

    def _reducemax(self, _: Any, value: Any, axes: Any) -> Any:
        return (
            replace(value, is_any=True) if isinstance(value, _Some) and list(axes) == [1] else None
        )

    def _concat(self, attributes: Any, first: Any, *rest: Any) -> Any:
        if attributes["axis"] not in (1, -1):
            return None
        if isinstance(first, _Bits) and all(isinstance(v, _Some) and v.is_any for v in rest):
            return _Bits(first.unions + tuple(some.columns for some in rest))
        match first, *rest:
            case _Chance(no, True, False), _Chance(yes, False, False) if no is yes:
                return _Chance(yes, is_pair=True)
        return None

    def _matmul(self, _: Any, value: Any, weight: Any) -> Any:
        if not isinstance(weight, np.ndarray):
            return None
        weight = weight.astype(np.float64).reshape(len(weight), -1)
        layer = weight, np.zeros(weight.shape[1])
        if isinstance(value, _Bits) and len(weight) == self._wide(value):
            return _Units(value, (layer,))
        if not isinstance(value, _Units):
            return None
        if value.is_rectified:
            return _Units(value.rows, (*value.layers, layer))
        *hidden, last = value.layers
        return _Units(value.rows, (*hidden, (last[0] @ weight, last[1] @ weight)))

    def _gemm(self, attributes: Any, value: Any, weight: Any, bias: Any = None) -> Any:
        if attributes.get("transA") or not isinstance(weight, np.ndarray):
            return None
        weight = attributes.get("alpha", 1) * (weight.T if attributes.get("transB") else weight)
        product = self._matmul({}, value, weight)
        return (
            product
            if bias is None
            else self._add({}, product, np.asarray(attributes.get("beta", 1) * bias))
        )

    def _add(self, _: Any, first: Any, second: Any) -> Any:
        value, constant = (second, first) if isinstance(first, np.ndarray) else (first, second)
        if not isinstance(constant, np.ndarray):
            return None
        if isinstance(value, _Sum):
            return replace(value, constant=value.constant + constant.item())
        if not isinstance(value, _Units) or value.is_rectified:
            return None
        *hidden, (weight, bias) = value.layers
        return _Units(value.rows, (*hidden, (weight, bias + constant.ravel())))

    def _sub(self, _: Any, first: Any, second: Any) -> Any:
        if isinstance(second, _Chance) and not second.is_pair and _is_all(first, 1):
            return replace(second, is_opposite=not second.is_opposite)
        return self._add({}, first, np.asarray(-second)) if isinstance(second, np.ndarray) else None

    def _mul(self, _: Any, first: Any, second: Any) -> Any:
        return first if _is_all(second, 1) else None  # LightGBM's converter ends so

    def _relu(self, _: Any, value: Any) -> Any:
        return replace(value, is_rectified=True) if isinstance(value, _Units) else None

    def _max(self, _: Any, *values: Any) -> Any:
        if len(values) == 2 and _is_all(values[1], 0):
            return self._relu({}, values[0])
        return _Greatest(tuple(map(_single, values))) if all(map(_is_one_column, values)) else None

    def _sigmoid(self, _: Any, value: Any) -> Any:
        return _Chance(value) if _is_one_column(value) else None

    def _softmax(self, attributes: Any, value: Any) -> Any:
        if attributes.get("axis", 1) not in (1, -1) or _is_one_column(value):
            return None
        return _Chance(_single(value), is_pair=True)

    def _arrayfeatureextractor(self, _: Any, value: Any, columns: Any) -> Any:
        if not isinstance(value, _Units):
            return None
        return self._matmul({}, value, np.eye(len(value.layers[-1][1]))[:, columns.ravel()])

    def _normalizer(self, attributes: Any, value: Any) -> Any:
        adds_up = isinstance(value, _Chance) and value.is_pair and attributes["norm"] == "L1"
        return value if adds_up else None

    def _linearclassifier(self, attributes: Any, rows: Any) -> Any:
        weights = np.reshape(attributes["coefficients"], (2, -1)).T
        biases = np.array(attributes.get("intercepts", [0, 0]))
        units = self._add({}, self._matmul({}, rows, weights), biases)
        transform = attributes.get("post_transform", "NONE")
        if transform == "LOGISTIC" and not (weights.sum(axis=1).any() or biases.sum()):
            return _Chance(self._matmul({}, units, np.array([0, 1])), is_pair=True)
        return {"NONE": units, "SOFTMAX": self._softmax({}, units)}.get(transform)

    def _treeensemble(self, attributes: Any, rows: Any) -> Any:
        if not isinstance(rows, _Bits):
            return None
        trees, constant, is_logit = read_ensemble(attributes, self._wide(rows))
        total = _Sum(rows, trees, constant)
        is_pair = any(key.startswith("classlabels") for key in attributes)
        return _Chance(total, is_pair=is_pair) if is_logit else total

    _treeensembleclassifier = _treeensembleregressor = _treeensemble


def _is_all(value: Any, number: int) -> bool:
    return isinstance(value, np.ndarray) and value.size <= 2 and bool(np.all(value == number))


def _is_one_column(value: Any) -> bool:
    return isinstance(value, _Sum) or (isinstance(value, _Units) and len(value.layers[-1][1]) == 1)


def _single(value: Any) -> Any:
    """Of two columns, the second less the first."""
    if isinstance(value, _Sum):
        return value
    if not isinstance(value, _Units) or value.is_rectified:
        raise UnsupportedModelError("its graph does not end in a sum of trees or in a linear layer")
    *hidden, (weight, bias) = value.layers
    mix = np.array([[1.0]] if len(bias) == 1 else [[-1.0], [1.0]])
    return _Units(value.rows, (*hidden, (weight @ mix, bias @ mix)))
