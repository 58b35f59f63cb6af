"""Converting the trees of ONNX's tree operators, as ONNX Runtime evaluates them.

`TreeEnsemble` is the current operator. `TreeEnsembleClassifier` and `TreeEnsembleRegressor` are its
predecessors, called legacy here, and lay out their nodes differently.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.libraries.onnx.graph import Node
from unswayed.adapters.libraries.onnx.membership import MEMBER, member_intervals
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.trees import (
    NumericTrees,
    first_above,
    first_not_below,
    interval_boundaries,
)
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

TREE_OPERATORS = "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"
# TreeEnsemble numbers its comparisons in this order. The legacy operators name them.
LEQ, LT, GTE, GT, EQ, NEQ = range(MEMBER)
_LEAF = MEMBER + 1
_NAMED_MODES = {
    b"BRANCH_LEQ": LEQ,
    b"BRANCH_LT": LT,
    b"BRANCH_GTE": GTE,
    b"BRANCH_GT": GT,
    b"BRANCH_EQ": EQ,
    b"BRANCH_NEQ": NEQ,
    b"LEAF": _LEAF,
}
# These attributes, too, come as a number or as a name.
_NO_TRANSFORM = 0, "NONE"
_SIGMOID_TRANSFORM = 2, "LOGISTIC"
_AVERAGE = 0, "AVERAGE"
_SUM = 1, "SUM"
# Branches may share a subtree, which is then copied. A file must not fill the memory that way.
_MAX_COPIES = 32
_MALFORMED = "its trees are malformed"


class ConvertedEnsemble(NamedTuple):
    """A tree operator, which computes its outputs from s, the sum of the trees and the constant."""

    trees: NumericTrees
    constant: float
    outputs: Literal["sum", "opposites", "probability", "sigmoid"]
    """They are s; -s and s; 1 - s and s; or the sigmoids of -s and s."""


class Splits(NamedTuple):
    """The tests of an operator's nodes. A legacy operator has its leaves among them."""

    feature: IndexArray
    mode: IndexArray
    threshold: FloatArray
    sets: dict[int, FloatArray]
    """For each node that tests for equality or for membership, the numbers that it lists."""

    @property
    def is_ordering(self) -> BoolArray:
        """Marks the nodes that compare by size."""
        return self.mode < EQ


class _Structure(NamedTuple):
    """How the nodes are linked. The first ones are those of `Splits`."""

    roots: IndexArray
    is_leaf: BoolArray
    if_true: IndexArray
    if_false: IndexArray
    value: FloatArray


def read_splits(node: Node) -> Splits:
    """Return what the nodes of a tree operator test."""
    attributes = _attributes(node)
    if node.operator == "TreeEnsemble":
        modes, thresholds = attributes["nodes_modes"], attributes["nodes_splits"]
        if np.any(modes > MEMBER):
            raise UnsupportedModelError(_MALFORMED)
    else:
        modes = np.array([_NAMED_MODES[mode] for mode in attributes["nodes_modes"]])
        thresholds = attributes["nodes_values"]
    thresholds = np.asarray(thresholds, np.float64)
    sets = {int(i): thresholds[i : i + 1] for i in np.flatnonzero(np.isin(modes, (EQ, NEQ)))}
    # The sets of all the nodes lie in one array, and each ends with NaN.
    listed = np.asarray(attributes.get("membership_values", []), np.float64)
    groups = np.split(listed, np.flatnonzero(np.isnan(listed)))
    for position, index in enumerate(np.flatnonzero(modes == MEMBER).tolist()):
        sets[index] = groups[position]
    sets = {index: np.unique(values[~np.isnan(values)]) for index, values in sets.items()}
    return Splits(np.array(attributes["nodes_featureids"], np.intp), modes, thresholds, sets)


def convert_ensemble(node: Node, n_features: int, input_type: np.dtype[Any]) -> ConvertedEnsemble:
    """Convert a tree operator whose input has the given width and type."""
    attributes = _attributes(node)
    if _has_opposite_weights(attributes):
        attributes = _with_one_weight(attributes)
    transform = attributes.get("post_transform", 0)
    aggregation = attributes.get("aggregate_function", 1)
    is_classifier = node.operator == "TreeEnsembleClassifier"
    if not (
        transform in _NO_TRANSFORM + _SIGMOID_TRANSFORM
        and aggregation in (_SUM if is_classifier else _SUM + _AVERAGE)
        and attributes.get("n_targets", 1) == 1
    ):
        raise UnsupportedModelError("its trees are not simply added up")
    base_values = np.ravel(attributes.get("base_values", []))
    if len(set(attributes.get("class_ids", [0]))) != 1 or len(base_values) > 1:
        raise UnsupportedModelError("its trees have unrelated weights for each class")

    splits = read_splits(node)
    if node.operator == "TreeEnsemble":
        structure = _current_structure(attributes)
    else:
        structure = _legacy_structure(attributes, "class" if is_classifier else "target", splits)
    tracks_true = np.array(attributes.get("nodes_missing_value_tracks_true", [])) == 1
    # ONNX Runtime compares in float32, unless the input is float64.
    precision = np.float64 if input_type == np.float64 else np.float32
    trees = _to_trees(structure, splits, tracks_true, n_features, precision)
    if aggregation in _AVERAGE:
        trees = trees.scaled(1 / len(structure.roots))

    # ONNX Runtime does not apply a transform to a single target.
    ensemble = ConvertedEnsemble(trees, float(base_values.sum()), "sum")
    if not is_classifier:
        return ensemble
    if transform in _SIGMOID_TRANSFORM:
        return ensemble._replace(outputs="sigmoid")
    return ensemble._replace(outputs="opposites" if _has_negative_weight(node) else "probability")


def label_is_likelier_class(classifier: Node) -> bool:
    """Return whether a tree classifier's label is the class with the higher score.

    If no leaf is negative, ONNX Runtime compares their sum with 0.5, even where that is a logit.
    """
    is_logit = classifier.attributes.get("post_transform") in _SIGMOID_TRANSFORM
    return not is_logit or _has_negative_weight(classifier)


def is_reversed_by_runtime(node: Node) -> bool:
    """Return whether ONNX Runtime scores the second class with the weights of the first.

    It does so if each of the two classes has both weights and a base value.
    """
    attributes = _attributes(node)
    return _has_opposite_weights(attributes) and np.size(attributes.get("base_values", [])) == 2


def _has_opposite_weights(attributes: dict[str, Any]) -> bool:
    """Return whether every leaf has -w for the first of two classes and w for the second.

    This is how CatBoost exports a binary classifier.
    """
    labels = attributes.get("classlabels_int64s", attributes.get("classlabels_strings", []))
    if len(labels) != 2 or set(attributes.get("class_ids", [])) != {0, 1}:
        return False
    nodes = zip(
        *(attributes[f"nodes_{key}"] for key in ("treeids", "nodeids", "modes")), strict=True
    )
    leaves = [(tree, node) for tree, node, mode in nodes if mode == b"LEAF"]
    keys = zip(*(attributes[f"class_{key}"] for key in ("treeids", "nodeids", "ids")), strict=True)
    weights = np.asarray(attributes["class_weights"])
    return (
        list(keys) == [(*leaf, class_id) for leaf in leaves for class_id in (0, 1)]
        and np.array_equal(weights[::2], -weights[1::2])
        and bool(weights.any())
    )


def _with_one_weight(attributes: dict[str, Any]) -> dict[str, Any]:
    """Rewrite a classifier with opposite weights as one with a single weight in each leaf."""
    base_values = np.ravel(attributes.get("base_values", []))
    if len(base_values) not in (0, 2):
        raise UnsupportedModelError("only one of its classes has a base value")
    # ONNX Runtime adds the second base value to the sum for the first class, and drops the rest.
    class_id = 0 if len(base_values) else 1
    names = "class_treeids", "class_nodeids", "class_ids", "class_weights"
    single = attributes | {name: attributes[name][class_id::2] for name in names}
    single["base_values"] = base_values[1:]
    if attributes.get("post_transform") == "SOFTMAX":
        # The softmax of -s and s equals the sigmoids of -2s and 2s.
        single |= {name: np.multiply(single[name], 2) for name in ("class_weights", "base_values")}
        single["post_transform"] = "LOGISTIC"
    return single


def _has_negative_weight(classifier: Node) -> bool:
    return bool(np.min(_attributes(classifier)["class_weights"]) < 0)


def _attributes(node: Node) -> dict[str, Any]:
    """Return the attributes with `x_as_tensor`, the double-precision form of `x`, named `x`."""
    return {name.removesuffix("_as_tensor"): value for name, value in node.attributes.items()}


def _legacy_structure(attributes: dict[str, Any], prefix: str, splits: Splits) -> _Structure:
    """Read a legacy operator, which identifies a node by the pair (tree id, node id).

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

    # A tree's root is its first node, which is where the tree id changes.
    roots = np.flatnonzero(np.diff(tree_ids, prepend=np.nan))
    if len(roots) != len(set(tree_ids)):
        raise UnsupportedModelError("its trees are interleaved")
    return _Structure(roots, splits.mode == _LEAF, children("true"), children("false"), values)


def _current_structure(attributes: dict[str, Any]) -> _Structure:
    """Read a TreeEnsemble. It numbers its leaves separately, and here they follow the splits."""
    n_splits = len(attributes["nodes_featureids"])
    leaf_values = attributes["leaf_weights"]

    def children(branch: str) -> NDArray[Any]:
        indices = np.array(attributes[f"nodes_{branch}nodeids"])
        is_leaf = np.array(attributes[f"nodes_{branch}leafs"], bool)
        return np.where(is_leaf, n_splits + indices, indices)

    return _Structure(
        roots=np.array(attributes["tree_roots"]),
        is_leaf=np.arange(n_splits + len(leaf_values)) >= n_splits,
        if_true=children("true"),
        if_false=children("false"),
        value=np.pad(leaf_values, (n_splits, 0)),
    )


def _unfold(structure: _Structure) -> IndexArray:
    """List the nodes level by level, and a shared node once for each path to it.

    The roots come first. Then come the true and the false child of each split, in the list's order.
    """
    n_nodes = len(structure.is_leaf)
    levels = [structure.roots]
    n_listed = 0
    while len(level := levels[-1]):
        n_listed += len(level)
        if level.min() < 0 or level.max() >= n_nodes or n_listed > _MAX_COPIES * n_nodes:
            raise UnsupportedModelError(_MALFORMED)
        splits = level[~structure.is_leaf[level]]
        children = structure.if_true[splits], structure.if_false[splits]
        levels.append(np.column_stack(children).ravel())
    return np.concatenate(levels)


def _to_trees(
    structure: _Structure,
    splits: Splits,
    tracks_true: BoolArray,
    n_features: int,
    precision: type[np.floating],
) -> NumericTrees:
    nodes = _unfold(structure)
    is_leaf = structure.is_leaf[nodes]
    tests = np.where(is_leaf, 0, nodes)
    mode, threshold = splits.mode[tests], splits.threshold[tests]
    if np.isnan(threshold[~is_leaf & (mode != MEMBER)]).any():
        raise UnsupportedModelError(_MALFORMED)
    true_child = len(structure.roots) + 2 * (np.cumsum(~is_leaf) - 1)
    # Low numbers must go left, and so must those outside a set.
    is_true_left = np.isin(mode, (LEQ, LT, NEQ))
    # NaN fails every test but that for inequality. A node can send it to its true branch anyway.
    tracks_true = np.pad(tracks_true, (0, len(splits.mode) - len(tracks_true)))
    is_missing_true = tracks_true[tests] | (mode == NEQ)

    matches = {index: (numbers, numbers) for index, numbers in splits.sets.items()}
    members = np.flatnonzero(splits.mode == MEMBER).tolist()
    intervals = member_intervals([splits.sets[index] for index in members], precision)
    matches.update(zip(members, intervals, strict=True))

    def boundaries_of(least: FloatArray, greatest: FloatArray) -> list[float]:
        lows, highs = first_not_below(least, precision), first_above(greatest, precision)
        return interval_boundaries(zip(lows.tolist(), highs.tolist(), strict=True), go_left=False)

    set_nodes = np.flatnonzero(~is_leaf & (mode >= EQ)).tolist()
    return NumericTrees.from_nodes(
        n_features=n_features,
        roots=np.arange(len(structure.roots)),
        is_leaf=is_leaf,
        feature=splits.feature[tests],
        left=true_child + ~is_true_left,
        right=true_child + is_true_left,
        boundary=np.where(
            np.isin(mode, (LEQ, GT)),
            first_above(threshold, precision),
            first_not_below(threshold, precision),
        ),
        missing_goes_left=is_missing_true == is_true_left,
        value=structure.value[nodes],
        set_splits={node: boundaries_of(*matches[tests[node]]) for node in set_nodes},
    )
