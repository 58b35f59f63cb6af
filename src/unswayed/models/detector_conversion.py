"""A detector's trees as splits on its encoded samples, for the audit and the ONNX export."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.conditions import Condition
from unswayed.models.detector_model import DetectorModel
from unswayed.models.flat_trees import LEAF, present_children
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.models.values.model import Member, ValueModel
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.models.values.trees import NumericTrees, interval_boundaries
from unswayed.threats.domains import Domain

_LEAST_POSITIVE = float(np.nextafter(0, 1))


class InputTest(NamedTuple):
    """The question that one 0/1 input of a submodel asks of a column of an encoded sample."""

    column: int
    condition: Condition


def input_tests(model: DetectorModel) -> list[InputTest]:
    """Return the test behind each input of the submodels, but for their OR-features."""
    conditions = [Condition(name, "at least", _LEAST_POSITIVE) for name in model.plain_features]
    if model.values:
        conditions += model.values.conditions
    return [InputTest(model.encoder.columns[each.feature], each) for each in conditions]


def to_value_model(
    model: DetectorModel, domains: Mapping[str, Domain], threshold: float
) -> ValueModel | None:
    """Return a model that computes the detector's score less `threshold`, up to rounding.

    The result is None if the detector has a network or OR-features.
    """
    tests = input_tests(model)
    columns = model.encoder.columns
    lookups = [columns[name] for name, domain in domains.items() if domain.kind == "categorical"]
    preprocessor = Preprocessor.columnwise(_unchanged, len(columns), lookups)
    members = []
    for submodel in model.submodels:
        if submodel.or_features or not isinstance(submodel.model, TreeEnsemble):
            return None
        trees = _numeric_trees(submodel.model, -submodel.threshold, tests, len(columns))
        members.append(Member(preprocessor, trees))
    return ValueModel(members, "max", threshold)


def _unchanged(X: csr_matrix) -> csr_matrix:
    return X


def _numeric_trees(
    ensemble: TreeEnsemble, constant: float, tests: list[InputTest], n_features: int
) -> NumericTrees:
    """Convert trees, and add one that is a single leaf. A value that fails its test goes left."""
    trees = [*ensemble.trees, Tree([LEAF], [constant])]
    nodes = np.concatenate([tree.nodes for tree in trees])
    is_leaf = nodes == LEAF
    values = np.zeros(len(nodes))
    values[is_leaf] = [*ensemble.values, constant]
    for_leaves = InputTest(0, Condition("", "missing"))
    node_tests = [for_leaves if node == LEAF else tests[node] for node in nodes.tolist()]
    conditions = [test.condition for test in node_tests]
    return NumericTrees.from_nodes(
        n_features=n_features,
        roots=np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])]),
        is_leaf=is_leaf,
        feature=[test.column for test in node_tests],
        left=np.arange(len(nodes)) + 1,
        right=present_children(nodes),
        boundary=[each.value if each.test == "at least" else np.inf for each in conditions],
        missing_goes_left=[not each.if_missing for each in conditions],
        value=values,
        set_splits={
            node: interval_boundaries([(each.value, each.value + 1)], go_left=False)
            for node, each in enumerate(conditions)
            if each.test == "category"
        },
    )
