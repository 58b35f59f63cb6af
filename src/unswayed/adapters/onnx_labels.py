"""Whether an ONNX graph's label is simply the class that its score picks.

Bounds are proved about the score. They say something about the label only if the graph derives one
from the other, which no test on probes can show.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from unswayed.adapters.onnx_trees import plain_attributes

_COPIES = {"Identity", "ZipMap", "Reshape", "Squeeze", "Flatten"}
# These keep the order of a row's scores, and so which of them is greatest.
_KEEP_ORDER = {"Softmax", "Normalizer"}


def label_follows_score(graph: Any, label: str, score: str, cut: float) -> bool:
    """Recognise a classifier's own label, an argmax of the scores, and `score > cut`."""
    makers = {output: node for node in graph.node for output in node.output}
    constants: dict[str, Any] = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
    }
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = plain_attributes(node).get("value")

    def source(name: str, through: set[str]) -> str:
        """Follow a value back through the given operators, float casts and products with 1."""
        while node := makers.get(name):
            to = plain_attributes(node)["to"] if node.op_type == "Cast" else None
            is_product = node.op_type == "Mul" and np.all(constants.get(node.input[1], 0) == 1)
            if not (
                node.op_type in through
                or is_product
                or to in (TensorProto.FLOAT, TensorProto.DOUBLE)
            ):
                break
            name = node.input[0]
        return name

    name = source(label, {*_COPIES, "Cast"})
    if (node := makers.get(name)) and node.op_type == "ArrayFeatureExtractor":  # a list of classes
        if node.input[0] not in constants:
            return False
        node = makers.get(source(node.input[1], {*_COPIES, "Cast"}))
    if node is None:
        return False
    ordered = _COPIES | _KEEP_ORDER
    if node.op_type.endswith("Classifier"):
        # Of a linear model's scores -s and s, the second alone tells as much as both.
        if node.op_type == "LinearClassifier" and _has_opposite_scores(plain_attributes(node)):
            ordered.add("ArrayFeatureExtractor")
        return source(score, ordered) in node.output
    if node.op_type == "ArgMax":
        is_by_row = plain_attributes(node).get("axis", 0) in (1, -1)
        return is_by_row and source(node.input[0], ordered) == source(score, ordered)
    if node.op_type in ("Greater", "GreaterOrEqual"):
        is_at_cut = bool(np.all(constants.get(node.input[1], np.nan) == cut))
        return is_at_cut and source(node.input[0], _COPIES) == source(score, _COPIES)
    return False


def _has_opposite_scores(attributes: dict[str, Any]) -> bool:
    weights, biases = attributes["coefficients"], attributes.get("intercepts", [0, 0])
    return len(biases) == 2 and not (np.reshape(weights, (2, -1)).sum(axis=0).any() or sum(biases))
