"""Conversion of a detector to an ONNX graph, so that it can run without Unswayed.

The graph takes `features`, a 0/1 matrix with a column for each of the model's normal forms. It
returns `score` and `malicious`, and for a certified detector also `floor` and `certified`. It
computes in float64, in which trees give exactly the same scores as they do in Unswayed.

For a detector on values, `features` is in float64 and also holds numbers, NaN and category codes.
Its graph has `floor` and `certified` only if the core is monotone, so that the floor is its score.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from unswayed.errors import UnswayedError
from unswayed.models.detector_conversion import InputTest, input_tests
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.flat_trees import LEAF
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble

NETWORK_TOLERANCE = 1e-9
"""The relative amount by which a network's threshold is raised in the graph.

A threshold is exactly the score of some benign sample. Another runtime adds a network's terms in
another order, and its rounding could otherwise flag that sample.
"""

_OPSETS = {"": 18, "ai.onnx.ml": 5}
_IR_VERSION = 10
_FEATURE_AXIS = 1
# The comparisons of ONNX's TreeEnsemble operator.
_AT_MOST, _BELOW, _NOT_EQUAL = 0, 1, 5


def has_floor(model: DetectorModel) -> bool:
    """Return whether a detector's graph has the outputs `floor` and `certified`."""
    return model.core is not None and (not model.values or model.is_monotone)


def to_onnx(model: DetectorModel, description: str) -> ModelProto:
    """Convert a detector to ONNX. Raises UnswayedError if it has no features."""
    if not model.features:
        raise UnswayedError("The model reads no feature, so there is nothing to export.")
    graph = _GraphBuilder()
    X = "features" if model.values else graph.add_node("Cast", "features", to=TensorProto.DOUBLE)
    comparisons = _comparisons(model)
    scores = {
        name: graph.add_score(submodel, X, comparisons)
        for name, submodel in model.named_submodels.items()
    }
    margins = [graph.add_margin(scores[name], sub) for name, sub in model.named_submodels.items()]
    graph.add_outputs(graph.add_node("Max", *margins), value_name="score", flag_name="malicious")
    if model.core and has_floor(model):
        lower_bound = scores["core"]
        if model.sensitivity:
            lower_bound = graph.subtract_worst_case_decrease(lower_bound, X, model.sensitivity)
        floor = graph.add_margin(lower_bound, model.core)
        graph.add_outputs(floor, value_name="floor", flag_name="certified")

    input_shape: list[str | int] = ["rows", len(model.features)]
    input_type = TensorProto.DOUBLE if model.values else TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info("features", input_type, input_shape)]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "detector", inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(name, version) for name, version in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="unswayed",
        doc_string=description,
    )
    helper.set_model_props(exported, _metadata(model))
    return exported


def _metadata(model: DetectorModel) -> dict[str, str]:
    """Return, as JSON, what `audit` needs to encode samples for the exported graph."""
    values: dict[str, object] = {
        "feature_names": model.features,
        "unswayed.threat": model.threat,
        "unswayed.swaps": model.encoder.canonicalizer.only_swaps,
        "unswayed.vocabulary": model.encoder.vocabulary,
    }
    if model.values:
        values["unswayed.domains"] = model.domains
    return {key: msgspec.json.encode(value).decode() for key, value in values.items()}


class _Comparison(NamedTuple):
    """How a split tests a column of the graph's input. It is true where the tree's input is 0."""

    column: int
    mode: int = _AT_MOST
    number: float = 0.5
    is_true_if_missing: bool = False


def _comparisons(model: DetectorModel) -> list[_Comparison]:
    """Return the comparison for each input of the trees. The OR-features' columns come last."""
    n_features = len(model.features)
    or_features = model.core.or_features if model.core else None
    n_columns = n_features + (len(or_features.members) if or_features else 0)
    if not model.values:
        return list(map(_Comparison, range(n_columns)))
    n_plain = len(model.plain_features)
    return [
        *(_Comparison(column, _AT_MOST, 0.0, True) for column in range(n_plain)),
        *map(_comparison, input_tests(model)[n_plain:]),
        *(_Comparison(column, _AT_MOST, 0.0) for column in range(n_features, n_columns)),
    ]


def _comparison(test: InputTest) -> _Comparison:
    column, condition = test
    if condition.test == "category":
        return _Comparison(column, _NOT_EQUAL, condition.value, not condition.if_missing)
    boundary = condition.value if condition.test == "at least" else np.inf
    return _Comparison(column, _BELOW, boundary, not condition.if_missing)


class _GraphBuilder:
    """Collects the nodes, constants and outputs of an ONNX graph.

    The methods take and return the names of values in the graph. `X` names a matrix of shape
    (n_samples, n_features), and a score has the shape (n_samples, 1).
    """

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._serial_numbers = count()

    def add_node(self, op_type: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add an operator, and return its result. An input that is not a name is a constant."""
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        name = name or f"{op_type}_{next(self._serial_numbers)}"
        output_names = [name]
        if op_type == "TopK":  # It must also output the indices, which we do not use.
            output_names.append(f"{name}_places")
        self.nodes.append(helper.make_node(op_type, input_names, output_names, **attributes))
        return name

    def add_score(self, submodel: Submodel, X: str, comparisons: list[_Comparison]) -> str:
        """Compute a submodel's raw score."""
        if submodel.or_features:
            X = self._append_or_features(submodel.or_features, X)
        if isinstance(submodel.model, TreeEnsemble):
            attributes = _tree_ensemble_attributes(submodel.model, comparisons)
            return self.add_node("TreeEnsemble", X, domain="ai.onnx.ml", **attributes)
        return self._add_network(submodel.model, X)

    def add_margin(self, score: str, submodel: Submodel) -> str:
        """Subtract a submodel's threshold from a score."""
        tolerance = 0.0
        if isinstance(submodel.model, ReLUNetwork):
            tolerance = NETWORK_TOLERANCE * (1 + abs(submodel.threshold))
        return self.add_node("Sub", score, float(submodel.threshold + tolerance))

    def subtract_worst_case_decrease(
        self, score: str, X: str, sensitivity: BudgetSensitivity
    ) -> str:
        """Subtract the largest decreases that apply to each sample, up to each budget."""
        max_additions, max_removals = sensitivity.budgets
        is_absent = self.add_node("Sub", 1.0, X)
        for applies, decreases, budget in (
            (is_absent, sensitivity.on_add, max_additions),
            (X, sensitivity.on_remove, max_removals),
        ):
            n_changes = int(min(budget, int(np.count_nonzero(decreases))))
            if n_changes:
                applicable = self.add_node("Mul", applies, decreases)
                largest = self.add_node("TopK", applicable, [n_changes], axis=_FEATURE_AXIS)
                total = self.add_node("ReduceSum", largest, [_FEATURE_AXIS])
                score = self.add_node("Sub", score, total)
        return score

    def add_outputs(self, score: str, *, value_name: str, flag_name: str) -> None:
        """Output a score, and whether it is above 0, each with the shape (n_samples,)."""
        self.add_node("Squeeze", score, [_FEATURE_AXIS], name=value_name)
        self.add_node("Greater", value_name, 0.0, name=flag_name)
        self.outputs += [
            helper.make_tensor_value_info(value_name, TensorProto.DOUBLE, ["rows"]),
            helper.make_tensor_value_info(flag_name, TensorProto.BOOL, ["rows"]),
        ]

    def _append_or_features(self, or_features: OrFeatures, X: str) -> str:
        or_columns = []
        for members in or_features.members:
            member_columns = self.add_node("Gather", X, members, axis=_FEATURE_AXIS)
            or_columns.append(self.add_node("ReduceMax", member_columns, [_FEATURE_AXIS]))
        return self.add_node("Concat", X, *or_columns, axis=_FEATURE_AXIS)

    def _add_network(self, network: ReLUNetwork, X: str) -> str:
        activations = X
        for depth, (weight, bias) in enumerate(network.layers):
            if depth > 0:  # Not every runtime has Relu in float64, so we use Max.
                activations = self.add_node("Max", activations, 0.0)
            activations = self.add_node("Add", self.add_node("MatMul", activations, weight), bias)
        return activations

    def _add_constant(self, value: Any) -> str:
        name = f"constant_{next(self._serial_numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


class _Child(NamedTuple):
    """Where a branch leads. ONNX numbers the splits and the leaves separately."""

    number: int
    is_leaf: bool


@dataclass
class _Split:
    """An inner node of a tree."""

    feature: int
    children: list[_Child] = field(default_factory=list)
    """The "feature absent" child, and then the "feature present" child."""


def _tree_ensemble_attributes(
    ensemble: TreeEnsemble, comparisons: list[_Comparison]
) -> dict[str, Any]:
    """Describe trees as the attributes of ONNX's TreeEnsemble operator.

    The true branch of each split is the "absent" one.
    """
    roots: list[int] = []
    splits: list[_Split] = []
    leaf_values: list[float] = []
    for tree, first_leaf in zip(ensemble.trees, ensemble.first_leaf, strict=True):
        nodes = tree.nodes
        values = ensemble.values[first_leaf : first_leaf + len(tree.leaves)].tolist()
        if len(nodes) == 1:  # ONNX has no tree without a split, so we give it two equal leaves.
            nodes = [0, LEAF, LEAF]
            values = values * 2
        roots.append(len(splits))
        splits += _link_splits(nodes, first_split=len(splits), first_leaf=len(leaf_values))
        leaf_values += values
    if_absent = [split.children[0] for split in splits]
    if_present = [split.children[1] for split in splits]
    # Trees without a split have no inputs, and may compare any column.
    tests = [comparisons[split.feature] if comparisons else _Comparison(0) for split in splits]
    columns, modes, numbers, are_true_if_missing = zip(*tests, strict=True)
    missing = {"nodes_missing_value_tracks_true": list(map(int, are_true_if_missing))}
    return {
        **(missing if any(are_true_if_missing) else {}),
        "n_targets": 1,
        "tree_roots": roots,
        "nodes_featureids": list(columns),
        "nodes_modes": numpy_helper.from_array(np.array(modes, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(numbers, np.float64)),
        "nodes_truenodeids": [child.number for child in if_absent],
        "nodes_trueleafs": [int(child.is_leaf) for child in if_absent],
        "nodes_falsenodeids": [child.number for child in if_present],
        "nodes_falseleafs": [int(child.is_leaf) for child in if_present],
        "leaf_targetids": [0] * len(leaf_values),
        "leaf_weights": numpy_helper.from_array(np.array(leaf_values)),
    }


def _link_splits(nodes: list[int], first_split: int, first_leaf: int) -> list[_Split]:
    """Convert one tree from preorder to splits that hold the numbers of their children."""
    splits: list[_Split] = []
    next_leaf = first_leaf
    waiting_parents: list[_Split] = []  # A split is listed once for each child that it lacks.
    for feature in nodes:
        is_leaf = feature == LEAF
        if waiting_parents:
            number = next_leaf if is_leaf else first_split + len(splits)
            waiting_parents.pop().children.append(_Child(number=number, is_leaf=is_leaf))
        if is_leaf:
            next_leaf += 1
        else:
            split = _Split(feature)
            splits.append(split)
            waiting_parents += [split, split]
    return splits
