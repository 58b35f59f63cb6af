"""Converting the trees of ONNX's tree operators.

`TreeEnsemble` is the current operator. `TreeEnsembleClassifier` and `TreeEnsembleRegressor` are its
predecessors, called legacy here, and lay out their nodes differently.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.tree_nodes import NodeArrays
from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import Tree
from unswayed.util.arrays import BoolArray

LEAF_MODE = b"LEAF"
# The legacy operators name their comparisons. TreeEnsemble numbers them, in this order.
_COMPARISONS = {
    b"BRANCH_LEQ": np.less_equal,
    b"BRANCH_LT": np.less,
    b"BRANCH_GTE": np.greater_equal,
    b"BRANCH_GT": np.greater,
    b"BRANCH_EQ": np.equal,
    b"BRANCH_NEQ": np.not_equal,
}
_NUMBERED_MODES = *_COMPARISONS, b"BRANCH_MEMBER"
# These attributes, too, come as a number or as a name.
_NO_TRANSFORM = 0, "NONE"
_SIGMOID_TRANSFORM = 2, "LOGISTIC"
_SUM = 1, "SUM"


class ConvertedEnsemble(NamedTuple):
    """A tree operator's score, which is the sum of the trees and the constant."""

    trees: list[Tree]
    constant: float
    ends_in_sigmoid: bool
    """Whether the operator goes on to turn the score into a probability."""


def convert_ensemble(attributes: dict[str, Any], n_features: int) -> ConvertedEnsemble:
    """Convert a tree operator. Of a classifier's two scores, take the second minus the first."""
    attributes = without_tensor_suffix(attributes)
    transform = attributes.get("post_transform", 0)
    ends_in_sigmoid = transform in _SIGMOID_TRANSFORM
    if not (
        (ends_in_sigmoid or transform in _NO_TRANSFORM)
        and attributes.get("aggregate_function", 1) in _SUM
        and attributes.get("n_targets", 1) == 1
    ):
        raise UnsupportedModelError("its trees are not simply added up")
    if "tree_roots" in attributes:
        return ConvertedEnsemble(_current_trees(attributes, n_features), 0.0, ends_in_sigmoid)

    prefix = "class" if "class_ids" in attributes else "target"
    base_values = np.ravel(attributes.get("base_values", []))
    if len(set(attributes[f"{prefix}_ids"])) != 1 or len(base_values) > 1:
        raise UnsupportedModelError("its trees have a weight for each class")
    scale = 1.0
    offset = 0.0
    if prefix == "class" and not ends_in_sigmoid:
        # From the sum s, a classifier gives 1 - s and s if no weight is negative, or else -s and s.
        scale = 2.0
        offset = -1.0 if min(attributes["class_weights"]) >= 0 else 0.0
    trees = _legacy_trees(attributes, prefix, n_features, scale)
    return ConvertedEnsemble(trees, scale * float(base_values.sum()) + offset, ends_in_sigmoid)


def without_tensor_suffix(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with `x_as_tensor`, the double-precision form of `x`, named `x`."""
    return {name.removesuffix("_as_tensor"): value for name, value in attributes.items()}


def node_modes(attributes: dict[str, Any]) -> list[bytes]:
    """Return the name of each node's comparison, for either kind of operator."""
    return [
        mode if isinstance(mode, bytes) else _NUMBERED_MODES[mode]
        for mode in attributes["nodes_modes"]
    ]


def _takes_true_branch(modes: Any, thresholds: Any) -> BoolArray:
    """Return whether a 0 (in row 0) and a 1 (in row 1) take each node's true branch."""
    if not set(modes) <= {*_COMPARISONS, LEAF_MODE}:
        raise UnsupportedModelError("its trees split on sets of values")
    is_true = np.zeros((2, len(modes)), bool)
    modes = np.array(modes)
    for mode, compare in _COMPARISONS.items():
        is_true |= (modes == mode) & compare(np.array([[0.0], [1.0]]), thresholds)
    return is_true


def _legacy_trees(
    attributes: dict[str, Any], prefix: str, n_features: int, scale: float
) -> list[Tree]:
    """Convert a legacy operator, which identifies a node by the pair (tree id, node id).

    `prefix` starts the names of the attributes that describe its leaves.
    """
    tree_ids = attributes["nodes_treeids"]
    keys = list(zip(tree_ids, attributes["nodes_nodeids"], strict=True))
    index_of = {key: index for index, key in enumerate(keys)}
    if len(index_of) < len(keys):
        raise UnsupportedModelError("two of its nodes have the same number")
    leaf_keys = zip(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"], strict=True)
    leaves = [index_of[key] for key in leaf_keys]
    if len(set(leaves)) < len(leaves):
        raise UnsupportedModelError("a leaf has several weights")
    values = np.zeros(len(keys))
    values[leaves] = attributes[f"{prefix}_weights"]

    def children(branch: str) -> NDArray[Any]:
        child_keys = zip(tree_ids, attributes[f"nodes_{branch}nodeids"], strict=True)
        return np.array([index_of.get(key, -1) for key in child_keys])

    if_true = children("true")
    if_false = children("false")
    is_true = _takes_true_branch(attributes["nodes_modes"], attributes["nodes_values"])
    nodes = NodeArrays(
        is_leaf=np.array(attributes["nodes_modes"]) == LEAF_MODE,
        feature=np.array(attributes["nodes_featureids"]),
        left=if_true,
        right=if_false,
        absent_goes_left=is_true[0],
        present_goes_left=is_true[1],
        value=values,
    )
    # A tree's root is its first node, which is where the tree id changes.
    roots = np.flatnonzero(np.diff(tree_ids, prepend=np.nan))
    if len(roots) != len(set(tree_ids)):
        raise UnsupportedModelError("its trees are interleaved")
    return [_subtree(nodes, root).to_tree(n_features, scale) for root in roots.tolist()]


def _current_trees(attributes: dict[str, Any], n_features: int) -> list[Tree]:
    """Convert a TreeEnsemble. It numbers its leaves separately, and here they follow the splits."""
    n_splits = len(attributes["nodes_featureids"])

    def children(branch: str) -> NDArray[Any]:
        indices = np.array(attributes[f"nodes_{branch}nodeids"])
        is_leaf = np.array(attributes[f"nodes_{branch}leafs"], bool)
        return np.where(is_leaf, n_splits + indices, indices)

    is_true = _takes_true_branch(node_modes(attributes), attributes["nodes_splits"])
    nodes = NodeArrays.from_splits_and_leaves(
        feature=attributes["nodes_featureids"],
        left=children("true"),
        right=children("false"),
        absent_goes_left=is_true[0],
        present_goes_left=is_true[1],
        leaf_values=attributes["leaf_weights"],
    )
    return [_subtree(nodes, root).to_tree(n_features, 1.0) for root in attributes["tree_roots"]]


def _subtree(nodes: NodeArrays, root: int) -> NodeArrays:
    """Return the nodes under `root`, renumbered from 0 in breadth-first order."""
    order = [root]
    left = []
    right = []
    for node in order:  # the list grows while it is walked
        left.append(len(order))
        right.append(len(order) + 1)
        if not nodes.is_leaf[node]:
            order += [nodes.left[node], nodes.right[node]]
        has_loop = len(order) > len(nodes.is_leaf)
        if has_loop or min(order[-2:]) < 0:
            raise UnsupportedModelError("its trees are malformed")
    reordered = NodeArrays._make(array[order] for array in nodes)
    return reordered._replace(left=np.array(left), right=np.array(right))
