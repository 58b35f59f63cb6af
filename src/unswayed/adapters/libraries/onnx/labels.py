"""Checking that an ONNX graph's label is simply the class that its score picks.

Bounds are proved about the score. They say something about the label only if the graph derives one
from the other, which no test on samples can show. So the graph's structure is inspected.
"""

from collections.abc import Iterator

import numpy as np

from unswayed.adapters.libraries.onnx.graph import Graph, Node
from unswayed.adapters.libraries.onnx.protobuf import FULL_PRECISION_TYPES
from unswayed.adapters.libraries.onnx.trees import label_is_likelier_class

# Operators that leave every value as it is.
_KEEP_VALUES = {"Identity", "ZipMap", "Reshape", "Squeeze", "Flatten"}
_KEEP_LABELS = _KEEP_VALUES | {"Cast"}
# Operators that keep the order of a sample's scores, and so which of them is greatest.
_KEEP_ORDER = _KEEP_VALUES | {"Softmax"}
# A normaliser does so on the way to a converted score, where it is given probabilities.
_LEAD_TO_SCORE = _KEEP_ORDER | {"Normalizer"}


def label_follows_score(graph: Graph, label: str, score: str, threshold: float) -> bool:
    """Return whether the label is a classifier's own, an argmax, or `score > threshold`.

    `label` and `score` are the names of two outputs.
    """

    def origin(name: str, operators: set[str]) -> str:
        *_, last = _lineage(graph, name, operators)
        return last

    decision = graph.producer(origin(label, _KEEP_LABELS))
    if decision and decision.operator == "ArrayFeatureExtractor":  # a look-up in a list of classes
        if graph.constant(decision.inputs[0]) is None:
            return False
        decision = graph.producer(origin(decision.inputs[1], _KEEP_LABELS))
    if decision is None:
        return False

    match decision.operator:
        case "TreeEnsembleClassifier":
            is_own = origin(score, _LEAD_TO_SCORE) in decision.outputs
            return is_own and label_is_likelier_class(decision)
        case "LinearClassifier":
            # Of the scores -s and s, the second alone tells as much as both.
            selection = {"ArrayFeatureExtractor"} if _has_opposite_scores(decision) else set()
            return origin(score, _LEAD_TO_SCORE | selection) in decision.outputs
        case "ArgMax" if decision.attributes.get("axis", 0) in (1, -1):
            steps = _lineage(graph, score, _LEAD_TO_SCORE | {"Sigmoid"})
            return origin(decision.inputs[0], _KEEP_ORDER) in steps
        case "Greater" | "GreaterOrEqual" if graph.is_number(decision.inputs[1], threshold):
            return origin(decision.inputs[0], _KEEP_VALUES) == origin(score, _KEEP_VALUES)
    return False


def _lineage(graph: Graph, name: str, operators: set[str]) -> Iterator[str]:
    """Follow a value back through the given operators, float casts and products with 1.

    A softmax or a normaliser may also be written out as several operators.
    """
    yield name
    while node := graph.producer(name):
        is_normalizer = "Normalizer" in operators and _divides_by_row_sum(graph, node)
        if "Softmax" in operators and (logits := graph.softmax_input(node)):
            name = logits
        elif node.operator in operators or is_normalizer or _is_no_op(graph, node):
            name = node.inputs[0]
        else:
            return
        yield name


def _divides_by_row_sum(graph: Graph, node: Node) -> bool:
    """Return whether the node computes `x / sum(abs(x))` for each sample."""
    total = graph.producer(node.inputs[1], "ReduceSum") if node.operator == "Div" else None
    sizes = total and graph.is_by_row(total) and graph.producer(total.inputs[0], "Abs")
    return bool(sizes and sizes.inputs[0] == node.inputs[0])


def _is_no_op(graph: Graph, node: Node) -> bool:
    """Return whether the node is a cast to a float type, or a product with 1."""
    if node.operator == "Cast":
        return node.attributes["to"] in FULL_PRECISION_TYPES
    return node.operator == "Mul" and graph.is_number(node.inputs[1], 1)


def _has_opposite_scores(linear_classifier: Node) -> bool:
    weights = linear_classifier.attributes["coefficients"]
    biases = linear_classifier.attributes.get("intercepts", [0, 0])
    return len(biases) == 2 and not (np.reshape(weights, (2, -1)).sum(axis=0).any() or sum(biases))
