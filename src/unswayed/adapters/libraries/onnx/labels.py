"""Checking that an ONNX graph's label is simply the class that its score picks.

Bounds are proved about the score. They say something about the label only if the graph derives one
from the other, which no test on samples can show. So the graph's structure is inspected.
"""

from typing import Any

import numpy as np

from unswayed.adapters.libraries.onnx.protobuf import (
    FULL_PRECISION_TYPES,
    attributes_of,
    initializers_of,
    producers_of,
)

# Operators that leave every value as it is.
_KEEP_VALUES = {"Identity", "ZipMap", "Reshape", "Squeeze", "Flatten"}
# Operators that keep the order of a sample's scores, and so which of them is greatest.
_KEEP_ORDER = _KEEP_VALUES | {"Softmax", "Normalizer"}
_KEEP_LABELS = _KEEP_VALUES | {"Cast"}


def label_follows_score(graph: Any, label: str, score: str, threshold: float) -> bool:
    """Return whether the label is a classifier's own, an argmax, or `score > threshold`.

    `label` and `score` are the names of two outputs.
    """
    producers = producers_of(graph)
    constants = initializers_of(graph)
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = attributes_of(node).get("value")

    def origin(name: str, operators: set[str]) -> str:
        """Follow a value back through the given operators, float casts and products with 1."""
        while node := producers.get(name):
            if node.op_type not in operators and not _is_no_op(node, constants):
                break
            name = node.input[0]
        return name

    decision = producers.get(origin(label, _KEEP_LABELS))
    if decision and decision.op_type == "ArrayFeatureExtractor":  # a look-up in a list of classes
        if decision.input[0] not in constants:
            return False
        decision = producers.get(origin(decision.input[1], _KEEP_LABELS))
    if decision is None:
        return False

    if decision.op_type.endswith("Classifier"):
        operators = _KEEP_ORDER
        if decision.op_type == "LinearClassifier" and _has_opposite_scores(decision):
            # Of the scores -s and s, the second alone tells as much as both.
            operators = operators | {"ArrayFeatureExtractor"}
        return origin(score, operators) in decision.output
    if decision.op_type == "ArgMax":
        is_by_row = attributes_of(decision).get("axis", 0) in (1, -1)
        return is_by_row and origin(decision.input[0], _KEEP_ORDER) == origin(score, _KEEP_ORDER)
    if decision.op_type in ("Greater", "GreaterOrEqual"):
        if not np.all(constants.get(decision.input[1], np.nan) == threshold):
            return False
        return origin(decision.input[0], _KEEP_VALUES) == origin(score, _KEEP_VALUES)
    return False


def _is_no_op(node: Any, constants: dict[str, Any]) -> bool:
    """Return whether the node is a cast to a float type, or a product with 1."""
    if node.op_type == "Cast":
        return attributes_of(node)["to"] in FULL_PRECISION_TYPES
    return node.op_type == "Mul" and bool(np.all(constants.get(node.input[1], 0) == 1))


def _has_opposite_scores(linear_classifier: Any) -> bool:
    attributes = attributes_of(linear_classifier)
    weights = attributes["coefficients"]
    biases = attributes.get("intercepts", [0, 0])
    return len(biases) == 2 and not (np.reshape(weights, (2, -1)).sum(axis=0).any() or sum(biases))
