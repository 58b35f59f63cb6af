"""A detector as an ONNX graph. In float64, trees add up exactly as they do here."""

from itertools import count
from typing import Any

import msgspec
import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from unswayed.errors import UnswayedError
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble

# A network's sums depend on their order, and a cut-off is some benign row's very score.
NETWORK_TOLERANCE = 1e-9
_OPSETS = {"": 18, "ai.onnx.ml": 5}
_IR_VERSION = 10


def onnx_model(scorer: DetectorModel, description: str) -> ModelProto:
    if not scorer.features:
        raise UnswayedError("The model reads no feature, so there is nothing to export.")
    graph, width = _Graph(), len(scorer.features)
    rows = graph.node("Cast", "features", to=TensorProto.DOUBLE)
    raw = [graph.score(part, rows) for part in scorer.submodels]
    margins = [graph.margin(own, part) for own, part in zip(raw, scorer.submodels, strict=True)]
    outputs = graph.verdict(graph.node("Max", *margins), "score", "malicious")
    if scorer.core:
        least = graph.lowered(raw[0], rows, scorer.sensitivity) if scorer.sensitivity else raw[0]
        outputs += graph.verdict(graph.margin(least, scorer.core), "floor", "certified")

    features = helper.make_tensor_value_info("features", TensorProto.FLOAT, ["rows", width])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "detector", [features], outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="unswayed",
        doc_string=description,
    )
    sight = scorer.encoder
    about = {
        "feature_names": scorer.features,
        "unswayed.threat": scorer.threat,
        "unswayed.swaps": sight.canonicalizer.only_swaps,
        "unswayed.vocabulary": sight.vocabulary,
    }
    helper.set_model_props(model, {k: msgspec.json.encode(v).decode() for k, v in about.items()})
    return model


class _Graph:
    """Its methods take and give the names of values. A score has the shape (rows, 1)."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()

    def node(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"{kind}_{next(self._numbers)}"
        outputs = [name, f"{name}_places"] if kind == "TopK" else [name]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return name

    def score(self, part: Submodel, rows: str) -> str:
        if part.or_features:
            members = (
                self.node("Gather", rows, union, axis=1) for union in part.or_features.members
            )
            unions = [self.node("ReduceMax", some, [1]) for some in members]
            rows = self.node("Concat", rows, *unions, axis=1)
        if isinstance(part.model, TreeEnsemble):
            return self.node("TreeEnsemble", rows, domain="ai.onnx.ml", **_ensemble(part.model))
        for depth, (weight, bias) in enumerate(part.model.layers):
            rows = self.node("Max", rows, 0.0) if depth else rows  # not all have Relu in float64
            rows = self.node("Add", self.node("MatMul", rows, weight), bias)
        return rows

    def margin(self, score: str, part: Submodel) -> str:
        tolerance = (
            NETWORK_TOLERANCE * (1 + abs(part.threshold)) * isinstance(part.model, ReLUNetwork)
        )
        return self.node("Sub", score, float(part.threshold + tolerance))

    def lowered(self, score: str, rows: str, leaning: BudgetSensitivity) -> str:
        """Less the greatest drops among each row's open moves, as many as the budgets allow."""
        sides = (self.node("Sub", 1.0, rows), leaning.on_add), (rows, leaning.on_remove)
        for (is_open, drops), budget in zip(sides, leaning.budgets, strict=True):
            if steps := int(min(budget, len(np.flatnonzero(drops)))):
                worst = self.node("TopK", self.node("Mul", is_open, drops), [steps], axis=1)
                score = self.node("Sub", score, self.node("ReduceSum", worst, [1]))
        return score

    def verdict(self, score: str, number: str, flag: str) -> list[Any]:
        self.node("Greater", self.node("Squeeze", score, [1], name=number), 0.0, name=flag)
        kinds = {number: TensorProto.DOUBLE, flag: TensorProto.BOOL}
        return [helper.make_tensor_value_info(name, kind, ["rows"]) for name, kind in kinds.items()]

    def _constant(self, value: Any) -> str:
        name = f"constant_{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _ensemble(model: TreeEnsemble) -> dict[str, Any]:
    """A split asks "at most 0.5?", so its true branch is the absent one."""
    features: list[int] = []
    roots: list[int] = []
    branches: list[list[tuple[int, bool]]] = []
    leaves: list[float] = []
    for tree, first in zip(model.trees, model.first_leaf, strict=True):
        nodes, values = tree.nodes, model.values[first : first + len(tree.leaves)].tolist()
        if len(nodes) == 1:  # ONNX has no tree without a split
            nodes, values = [0, LEAF, LEAF], values * 2
        roots.append(len(features))
        parents: list[int] = []
        leaf = len(leaves)
        leaves += values
        for feature in nodes:
            if parents:
                own = (leaf, True) if feature == LEAF else (len(features), False)
                branches[parents.pop()].append(own)
            if feature == LEAF:
                leaf += 1
            else:
                parents += [len(features)] * 2
                features.append(feature)
                branches.append([])
    (true_ids, true_leaves), (false_ids, false_leaves) = (
        np.array(branches).transpose(1, 2, 0).tolist()
    )
    return {
        "n_targets": 1,
        "tree_roots": roots,
        "nodes_featureids": features,
        "nodes_modes": numpy_helper.from_array(np.zeros(len(features), np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.full(len(features), 0.5)),
        "nodes_truenodeids": true_ids,
        "nodes_trueleafs": true_leaves,
        "nodes_falsenodeids": false_ids,
        "nodes_falseleafs": false_leaves,
        "leaf_targetids": [0] * len(leaves),
        "leaf_weights": numpy_helper.from_array(np.array(leaves)),
    }
