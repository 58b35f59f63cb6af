"""The trees in ONNX's TreeEnsemble, and in its older classifier and regressor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from unswayed.adapters.nodes import Nodes, fit_binary_data
from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import Tree

# In the order of TreeEnsemble's numbers for them.
_TESTS = {
    b"BRANCH_LEQ": np.less_equal,
    b"BRANCH_LT": np.less,
    b"BRANCH_GTE": np.greater_equal,
    b"BRANCH_GT": np.greater,
    b"BRANCH_EQ": np.equal,
    b"BRANCH_NEQ": np.not_equal,
}
_ONE_GOES_WITH_ZERO = b"BRANCH_LEQ", b"BRANCH_GT"  # at a threshold of 1
_TRANSFORMS = {0: False, "NONE": False, 2: True, "LOGISTIC": True}


def read_ensemble(attributes: dict[str, Any], width: int) -> tuple[list[Tree], float, bool]:
    """The trees, a constant, and whether a sigmoid follows their sum."""
    given = {key.removesuffix("_as_tensor"): value for key, value in attributes.items()}
    is_logit = _TRANSFORMS.get(given.get("post_transform", 0))
    is_sum = given.get("aggregate_function", 1) in (1, "SUM") and given.get("n_targets", 1) == 1
    if is_logit is None or not is_sum:
        raise UnsupportedModelError("its trees are not simply added up")
    if "tree_roots" in given:
        return _newer(given, width), 0.0, is_logit
    kind = "class" if "class_ids" in given else "target"
    bases = np.ravel(given.get("base_values", []))
    if len(set(given[f"{kind}_ids"])) != 1 or len(bases) > 1:
        raise UnsupportedModelError("its trees have a weight for each class")
    # A classifier then gives 1 - s and s if no weight is negative, and otherwise -s and s.
    scale = 2.0 if kind == "class" and not is_logit else 1.0
    is_share = scale == 2 and min(given["class_weights"]) >= 0
    return _older(given, kind, width, scale), scale * float(bases.sum()) - is_share, is_logit


def plain_attributes(node: Any) -> dict[str, Any]:
    """Return a node's attributes, with tensors as arrays and single strings as text."""

    def plain(value: Any) -> Any:
        if isinstance(value, TensorProto):
            return numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {a.name: plain(helper.get_attribute_value(a)) for a in node.attribute}


def numeric_columns(graph: Any, width: int) -> Iterator[int]:
    """Yield the columns in which a graph's trees or first steps show other values than 0 and 1.

    Where such trees read something else than the graph's input, all columns count.
    """
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = {given.name for given in graph.input} - constants.keys()
    for node in graph.node:
        if node.op_type in ("Cast", "Identity") and node.input[0] in inputs:
            inputs.update(node.output)
        elif node.input and node.input[0] in inputs:
            marks = np.ravel(_scales_numbers(node, constants))
            yield from (
                np.flatnonzero(marks).tolist()
                if len(marks) == width
                else range(width)
                if marks.any()
                else ()
            )
            inputs.update(node.output if node.op_type in ("Imputer", "Sub") else ())
        if node.op_type.startswith("TreeEnsemble"):
            given = {k.removesuffix("_as_tensor"): v for k, v in plain_attributes(node).items()}
            modes, thresholds = _modes(given), given.get("nodes_values", given.get("nodes_splits"))
            thresholds, is_split = np.array(thresholds), np.array(modes) != b"LEAF"
            is_odd = ~fit_binary_data(thresholds) | (thresholds == 1) & np.isin(
                modes, _ONE_GOES_WITH_ZERO
            )
            columns = np.compress(is_odd & is_split, given["nodes_featureids"]).tolist()
            yield from columns if node.input[0] in inputs or not columns else range(width)


def _scales_numbers(node: Any, constants: dict[str, Any]) -> Any:
    """Mark the columns for which a first step keeps numbers that 0/1 data cannot give."""
    kind, constant = node.op_type, constants.get(node.input[-1])
    offset: Any
    if kind == "Imputer":
        return np.not_equal(plain_attributes(node).get("imputed_value_floats", 0), 0)
    if kind in ("SVMClassifier", "SVMRegressor"):
        return not set(plain_attributes(node).get("support_vectors", ())) <= {0, 1}
    if kind == "Scaler":
        offset, scale = (np.array(plain_attributes(node)[key]) for key in ("offset", "scale"))
        if offset.any() and np.any(scale != 1):  # the mean of a 0/1 column fixes its variance
            return ~np.isclose(scale**-2.0, offset * (1 - offset), atol=1e-5) & (scale != 1)
    elif kind in ("Sub", "Mul", "Div") and constant is not None:
        offset = constant if kind == "Sub" else 0
        scale = {"Sub": 1, "Mul": constant}.get(kind, 1 / np.maximum(constant, 1e-30))
    else:
        return False
    # A 0/1 column has a mean from 0 to 1, a range of 1, and a standard deviation of at most 0.5.
    return (np.abs(offset - 0.5) > 0.5) | (scale < 1.999) & (scale != 1)


def _modes(given: dict[str, Any]) -> list[bytes]:
    """TreeEnsemble numbers its tests, where the older operators name them."""
    names = (*_TESTS, b"BRANCH_MEMBER")
    return [mode if isinstance(mode, bytes) else names[mode] for mode in given["nodes_modes"]]


def _sides(modes: Any, thresholds: Any) -> Any:
    """Whether a 0, and whether a 1, takes each node's true branch."""
    if not set(modes) <= {*_TESTS, b"LEAF"}:
        raise UnsupportedModelError("its trees split on sets of values")
    sides, kinds = np.zeros((2, len(modes)), bool), np.array(modes)
    for mode, test in _TESTS.items():
        sides |= (kinds == mode) & test(np.array([[0.0], [1.0]]), thresholds)
    return sides


def _older(given: dict[str, Any], kind: str, width: int, scale: float) -> list[Tree]:
    keys = list(zip(given["nodes_treeids"], given["nodes_nodeids"], strict=True))
    place = {key: number for number, key in enumerate(keys)}
    if len(place) < len(keys):
        raise UnsupportedModelError("two of its nodes have one number")
    values, is_leaf = np.zeros(len(keys)), np.array(given["nodes_modes"]) == b"LEAF"
    leaves = [
        place[key] for key in zip(given[f"{kind}_treeids"], given[f"{kind}_nodeids"], strict=True)
    ]
    if len(set(leaves)) < len(leaves):
        raise UnsupportedModelError("a leaf has several weights")
    values[leaves] = given[f"{kind}_weights"]
    trees = given["nodes_treeids"]
    true, false = (
        np.array([place.get(key, -1) for key in zip(trees, given[children], strict=True)])
        for children in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    sides = _sides(given["nodes_modes"], given["nodes_values"])
    nodes = Nodes(
        is_leaf, np.array(given["nodes_featureids"]), true, false, sides[0], sides[1], values
    )
    roots = np.flatnonzero(np.diff(trees, prepend=np.nan))
    if len(roots) != len(set(trees)):
        raise UnsupportedModelError("its trees are interleaved")
    return [_rooted(nodes, root).tree(width, scale) for root in roots.tolist()]


def _newer(given: dict[str, Any], width: int) -> list[Tree]:
    """Leaves are numbered apart from splits there, and here follow them."""
    splits, leaves = len(given["nodes_featureids"]), len(given["leaf_weights"])
    modes = _modes(given)
    true, false = (
        np.array(given[f"nodes_{side}nodeids"])
        + splits * np.array(given[f"nodes_{side}leafs"], bool)
        for side in ("true", "false")
    )
    own = given["nodes_featureids"], true, false, *_sides(modes, given["nodes_splits"])
    values = np.pad(given["leaf_weights"], (splits, 0))
    nodes = Nodes._make(
        [np.arange(splits + leaves) >= splits, *(np.pad(a, (0, leaves)) for a in own), values]
    )
    return [_rooted(nodes, root).tree(width, 1.0) for root in given["tree_roots"]]


def _rooted(nodes: Nodes, root: int) -> Nodes:
    """The nodes under `root`, numbered from it."""
    order, left, right = [root], [], []
    for node in order:
        left.append(len(order))
        right.append(len(order) + 1)
        if not nodes.is_leaf[node]:
            order += [nodes.left[node], nodes.right[node]]
        if len(order) > len(nodes.is_leaf) or min(order[-2:]) < 0:
            raise UnsupportedModelError("its trees are malformed")
    own = Nodes._make(values[order] for values in nodes)
    return own._replace(left=np.array(left), right=np.array(right))
