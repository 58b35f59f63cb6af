"""Evaluating a graph's predictors, and all that follows them, to symbolic scores.

A predictor is a tree operator, a linear layer or the sum of naive Bayes. Whatever comes before it
is preprocessing. Every operator from there to the score must be understood here, so nothing can
hide in a branch that the fidelity check's samples do not take.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from unswayed.adapters.libraries.onnx.graph import Node
from unswayed.adapters.libraries.onnx.preprocessing import ColumnTracer
from unswayed.adapters.libraries.onnx.protobuf import FULL_PRECISION_TYPES
from unswayed.adapters.libraries.onnx.scores import (
    Curve,
    Linear,
    Maximum,
    Score,
    Squares,
    Trees,
    Units,
    both_probabilities,
    sigmoid,
)
from unswayed.adapters.libraries.onnx.tensors import (
    UNUSUAL_USE,
    Tensor,
    axes_of,
    elementwise,
    rearrange,
    reduce,
)
from unswayed.adapters.libraries.onnx.trees import TREE_OPERATORS, convert_ensemble
from unswayed.errors import UnsupportedModelError
from unswayed.util.arrays import FloatArray
from unswayed.util.text import quote

_ARITHMETIC: dict[str, Callable[..., Score]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Sum": lambda *scores: Score.sum(scores),
    "Mean": lambda *scores: Score.sum(scores) / len(scores),
    "Exp": lambda score: Score.of(Curve(np.exp, score)),
}
# How far rounding to float32 may move a step of a calibration curve, relative to its knots.
_STEP_SLACK = 2e-6
# Knots that are closer, relative to their span, can round to the same distance from a score.
_MIN_KNOT_GAP = 2.0**-22


class ScoreEvaluator:
    """Describes the values of a graph as tensors of `Score`, once and on demand."""

    def __init__(self, tracer: ColumnTracer) -> None:
        self._tracer = tracer
        self._graph = tracer.graph
        self._tensors: dict[str, Tensor | None] = {}
        self._obstacles: list[str] = []

    def evaluate(self, output: str) -> list[Score]:
        """Return the scores that an output holds. Raises UnsupportedModelError if it has none."""
        if tensor := self._scores(output):
            return tensor.row
        if self._obstacles:
            raise UnsupportedModelError(self._obstacles[0])
        self._tracer.trace(output)
        raise UnsupportedModelError("its graph does not end in a sum of trees or in a linear layer")

    def _scores(self, name: str) -> Tensor | None:
        """Return None for a value that is not made of scores. A predictor may still read it."""
        if name not in self._tensors:
            node = self._graph.producer(name)
            self._tensors[name] = None
            # A classifier's first output is its label, and its second holds the scores.
            if node and name in node.outputs[node.operator.endswith("Classifier") :][:1]:
                try:
                    self._tensors[name] = self._predictor(node) or self._later_step(node)
                except UnsupportedModelError as error:
                    self._obstacles.append(str(error))
                except UNUSUAL_USE:
                    reason = f"its graph uses {quote(node.operator)} in an unusual way"
                    self._obstacles.append(reason)
        return self._tensors[name]

    def _constant(self, name: str) -> FloatArray:
        constant = self._graph.constant(name)
        if constant is None or constant.dtype.kind != "f":
            raise ValueError("not a constant of floats")
        return constant.astype(np.float64)

    def _producer(self, name: str, operator: str) -> Node:
        if node := self._graph.producer(name, operator):
            return node
        raise ValueError(f"not computed by {operator}")

    def _predictor(self, node: Node) -> Tensor | None:
        attributes = node.attributes
        if node.operator in TREE_OPERATORS:
            return self._tree_ensemble(node)
        match node.operator:
            case "MatMul":
                weight = self._constant(node.inputs[1])
                product = self._layer(node.inputs[0], weight.reshape(len(weight), -1), 0)
                return replace(product, entries=product.entries.reshape(1, *weight.shape[1:2]))
            case "Gemm" if not attributes.get("transA"):
                weight = attributes.get("alpha", 1) * self._constant(node.inputs[1])
                bias = self._constant(node.inputs[2]) if any(node.inputs[2:]) else 0
                weight = weight.T if attributes.get("transB") else weight
                return self._layer(node.inputs[0], weight, attributes.get("beta", 1) * bias)
            case "LinearRegressor" if attributes.get("post_transform", "NONE") == "NONE":
                weight = np.reshape(attributes["coefficients"], (attributes.get("targets", 1), -1))
                return self._layer(node.inputs[0], weight.T, attributes.get("intercepts", 0))
            case "LinearClassifier":
                weight = np.reshape(attributes["coefficients"], (2, -1))
                scores = self._layer(node.inputs[0], weight.T, attributes.get("intercepts", 0))
                transform = attributes.get("post_transform", "NONE")
                return {"NONE": _same, "LOGISTIC": _sigmoids, "SOFTMAX": _softmax}[transform](
                    scores
                )
            case "ReduceSum" if not self._scores(node.inputs[0]):
                return self._sum_of_squares(node)
            case "Sum" if not any(map(self._scores, node.inputs)):
                return self._sum_of_lookups(node)
        return None

    def _tree_ensemble(self, node: Node) -> Tensor:
        columns = self._tracer.trace(node.inputs[0])
        _, width = columns.entries.shape
        ensemble = convert_ensemble(node, width, columns.dtype)
        total = Score.of(Trees(node.inputs[0], ensemble.trees), ensemble.constant)
        match ensemble.outputs:
            case "sum":
                return columns.with_row([total])
            case "sigmoid":
                return columns.with_row(both_probabilities(total))
        return columns.with_row([1 - total if ensemble.outputs == "probability" else -total, total])

    def _layer(self, name: str, weight: FloatArray, bias: Any) -> Tensor:
        """Compute `value @ weight + bias`, of scores, of ReLUs or of preprocessed features."""
        [biases] = np.broadcast_to(bias, (1, weight.shape[1]))
        if tensor := self._scores(name):
            _, _ = tensor.entries.shape
            products = (
                [score * factor for score, factor in zip(tensor.row, weights, strict=True)]
                for weights in weight.T.tolist()
            )
            return tensor.with_row(list(map(operator.add, map(Score.sum, products), biases)))
        units, tensor = self._units(name)
        if tensor.row_axis != 0 or tensor.entries.shape != (1, len(weight)):
            raise ValueError("the weights do not fit")
        terms = (Linear(units, weights) for weights in weight.T)
        return tensor.with_row(list(map(Score.of, terms, biases)))

    def _units(self, name: str) -> tuple[Units, Tensor]:
        """Return the units that a value holds, and a tensor of their shape."""
        *_, origin = self._graph.lineage(name, ["Identity"])
        node = self._graph.producer(origin, "Relu", "Max")
        is_relu = node and all(self._graph.is_number(other, 0) for other in node.inputs[1:])
        is_relu = is_relu and node and (node.operator == "Relu" or len(node.inputs) > 1)
        if not (node and is_relu and (sums := self._scores(node.inputs[0]))):
            return Units(name, name), self._tracer.trace(name)
        inputs, weights = zip(*(score.as_layer() for score in sums.row), strict=True)
        [units] = set(inputs)
        layer = np.column_stack(weights), np.array([score.constant for score in sums.row])
        return Units(units.input, origin, (*units.layers, layer)), sums

    def _sum_of_squares(self, node: Node) -> Tensor | None:
        """Recognise the sum of `(x - mean) ** 2 / variance` for each class."""
        quotient = self._graph.producer(node.inputs[0], "Div")
        if quotient is None:
            return None
        power = self._producer(quotient.inputs[0], "Pow")
        name, means = self._producer(power.inputs[0], "Sub").inputs
        columns = self._tracer.trace(name)
        [centres] = self._constant(means)
        [variances] = self._constant(quotient.inputs[1])
        axes = axes_of(node, [self._graph.constant(used) for used in node.inputs])
        if not (
            self._graph.is_number(power.inputs[1], 2)
            and (columns.row_axis, columns.entries.shape) == (0, (1, 1, centres.shape[1]))
            and np.ravel(axes).tolist() in ([2], [-1])
            and not node.attributes.get("keepdims", 1)
            and variances.shape == centres.shape
            and np.all(variances > 0)
        ):
            return None
        terms = map(partial(Squares, name), 1 / variances, centres)
        return columns.with_row(list(map(Score.of, terms)))

    def _sum_of_lookups(self, node: Node) -> Tensor | None:
        """Recognise categorical naive Bayes, which adds up pairs of entries from tables."""
        terms = []
        for name in node.inputs:
            if self._tracer.trace(name).entries.shape != (1, 2):
                return None
            terms.append(self._layer(name, np.eye(2), 0))
        return elementwise(_ARITHMETIC["Sum"], terms)

    def _later_step(self, node: Node) -> Tensor | None:
        """Follow an operator whose inputs are scores and constants."""
        if (logits := self._graph.softmax_input(node)) and (tensor := self._scores(logits)):
            return _softmax(tensor)
        if node.operator == "ArrayFeatureExtractor" and (steps := self._nearest_knot(node)):
            return steps
        operands: list[Any] = [self._scores(name) for name in node.inputs]
        if not any(operands):
            return None
        for position, name in enumerate(node.inputs):
            if name and not operands[position]:
                operands[position] = self._graph.constant(name)
                if operands[position] is None:
                    raise ValueError("an input is neither a score nor a constant")
        tensor = rearrange(self._graph, node, operands) or _apply(node, operands)
        is_relu = node.operator in ("Relu", "Max")  # which only the next layer can follow
        if tensor is None and not is_relu:
            raise UnsupportedModelError(f"its graph has the operator {quote(node.operator)}")
        return tensor

    def _nearest_knot(self, node: Node) -> Tensor | None:
        """Recognise isotonic calibration, which is written as the value at the nearest knot."""
        nearest = self._graph.producer(node.inputs[1], "ArgMin")
        if nearest is None:
            return None
        difference = self._producer(self._producer(nearest.inputs[0], "Abs").inputs[0], "Sub")
        tensor = self._scores(difference.inputs[0])
        is_usual = nearest.attributes.get("axis") == 1
        if not (tensor and is_usual) or nearest.attributes.get("select_last_index"):
            return None
        [[score]] = tensor.entries
        knots, firsts = np.unique(self._constant(difference.inputs[1]), return_index=True)
        values = self._constant(node.inputs[0])[firsts]
        span = np.ptp([*score.bounds(), *knots])
        rises = np.diff(values)
        if not np.all((rises == 0) | ((rises > 0) & (np.diff(knots) > _MIN_KNOT_GAP * span))):
            raise UnsupportedModelError("its calibration curve may fall, after rounding")
        function = partial(_step, (knots[1:] + knots[:-1]) / 2, values)
        curve = Curve(function, score, _STEP_SLACK * (1 + np.abs(knots).max()))
        # The operator lays the samples out along its second axis.
        return replace(tensor.with_row([Score.of(curve)]), row_axis=1)


def _apply(node: Node, operands: Sequence[Any]) -> Tensor | None:
    """Apply an operator to scores, or return None if it is not understood."""
    tensor: Tensor = operands[0]
    attributes = node.attributes
    if function := _ARITHMETIC.get(node.operator):
        return elementwise(function, operands)
    match node.operator:
        case "Cast" if attributes["to"] in FULL_PRECISION_TYPES:
            return replace(tensor, dtype=helper.tensor_dtype_to_np_dtype(attributes["to"]))
        case "ReduceSum" | "ReduceMean":
            total = _ARITHMETIC[node.operator.removeprefix("Reduce")]
            keeps_axes = attributes.get("keepdims", 1)
            return reduce(
                lambda scores: total(*scores), tensor, axes_of(node, operands), keeps_axes
            )
        case "Max" if all(isinstance(operand, Tensor) for operand in operands):
            return elementwise(lambda *scores: Score.of(Maximum(scores)), operands)
        case "Clip" if not attributes:
            low, high = (
                None if end is None else end.item() for end in [*operands, None, None][1:3]
            )
            clip = partial(np.clip, a_min=low, a_max=high)
            return elementwise(lambda score: Score.of(Curve(clip, score)), [tensor])
        case "Sigmoid":
            return _sigmoids(tensor)
        case "Softmax" if attributes.get("axis", 1) in (1, -1):
            return _softmax(tensor)
        case "Abs" if _is_positive(tensor):
            return _same(tensor)
        case "Normalizer" if attributes["norm"] == "L1" and _is_positive(tensor):
            return elementwise(operator.truediv, [tensor, Score.sum(tensor.row)])
    return None


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _is_positive(tensor: Tensor) -> bool:
    return all(score.bounds()[0] >= 0 for score in tensor.entries.flat)


def _sigmoids(tensor: Tensor) -> Tensor:
    """Apply the sigmoid to each score. Those of -s and s add up to 1."""
    if tensor.entries.shape == (1, 2) and _is_zero(Score.sum(tensor.row)):
        return tensor.with_row(both_probabilities(tensor.row[1]))
    return tensor.map(sigmoid)


def _is_zero(score: Score) -> bool:
    if score.constant or not all(isinstance(term, Linear) for term in score.terms):
        return False
    return not score.terms or not score.as_layer()[1].any()


def _softmax(tensor: Tensor) -> Tensor:
    """Take the softmax of two scores, which is the sigmoid of their difference."""
    first, second = tensor.row
    return tensor.with_row(both_probabilities(second - first))


def _step(edges: FloatArray, values: FloatArray, scores: FloatArray) -> FloatArray:
    return values[np.searchsorted(edges, scores)]
