"""Converting a library's decision tree to our `Tree`, whose features are all 0 or 1.

Libraries store a tree as parallel arrays with an entry for each node, and differ in how they
compare a value with a threshold. Each converter decides those comparisons for 0 and for 1, and
leaves the rest to `NodeArrays`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unswayed.errors import UnswayedError
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.util.arrays import BoolArray

# LightGBM writes a split "just above 0" as 1e-35.
_NEARLY_ZERO = 1e-30


class NodeArrays(NamedTuple):
    """A decision tree as arrays with an entry for each node. Node 0 is the root."""

    is_leaf: BoolArray
    feature: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    absent_goes_left: BoolArray
    present_goes_left: BoolArray
    value: NDArray[Any]

    @classmethod
    def from_splits_and_leaves(
        cls,
        *,
        feature: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        absent_goes_left: BoolArray,
        present_goes_left: BoolArray,
        leaf_values: ArrayLike,
    ) -> "NodeArrays":
        """Join arrays that describe only the splits with the leaves, which are numbered last."""
        n_splits, n_leaves = np.size(feature), np.size(leaf_values)
        padding = 0, n_leaves
        return cls(
            is_leaf=np.arange(n_splits + n_leaves) >= n_splits,
            feature=np.pad(feature, padding),
            left=np.pad(left, padding),
            right=np.pad(right, padding),
            absent_goes_left=np.pad(absent_goes_left, padding),
            present_goes_left=np.pad(present_goes_left, padding),
            value=np.pad(leaf_values, (n_splits, 0)),
        )

    def to_tree(self, n_features: int, scale: float) -> Tree:
        """Convert the tree, with its leaves multiplied by `scale`.

        A split is dropped if it sends 0 and 1 the same way, or if an earlier split on the path has
        already decided its feature. Raises UnswayedError if the tree is malformed.
        """
        self._check(n_features)
        if_absent = np.where(self.absent_goes_left, self.left, self.right).tolist()
        if_present = np.where(self.present_goes_left, self.left, self.right).tolist()
        is_leaf = self.is_leaf.tolist()
        features = self.feature.tolist()
        nodes = []
        leaves = []
        # Each entry is a node, and the features that the path to it has decided.
        pending: list[tuple[int, dict[int, bool]]] = [(0, {})]
        while pending:
            node, path = pending.pop()
            feature = features[node]
            if is_leaf[node]:
                nodes.append(LEAF)
                leaves.append(scale * float(self.value[node]))
            elif feature in path or if_absent[node] == if_present[node]:
                child = if_present[node] if path.get(feature) else if_absent[node]
                pending.append((child, path))
            else:
                nodes.append(feature)
                pending.append((if_present[node], path | {feature: True}))
                pending.append((if_absent[node], path | {feature: False}))
        return Tree(nodes, leaves)

    def _check(self, n_features: int) -> None:
        """Refuse loops and indices out of range. The libraries do not, and a file can hold any."""
        is_split = ~self.is_leaf
        n_nodes = len(self.is_leaf)
        children = np.concatenate([self.left[is_split], self.right[is_split]])
        features = self.feature[is_split]
        if not (
            n_nodes
            and np.all((children > 0) & (children < n_nodes))
            and len(np.unique(children)) == len(children)
            and np.all((features >= 0) & (features < n_features))
        ):
            raise UnswayedError("A tree of the model is malformed. Save the model again.")


def is_binary_threshold(thresholds: Any) -> BoolArray:
    """Mark the thresholds that a library can choose for a column that holds only 0 and 1.

    scikit-learn splits such a column at 0.5, LightGBM just above 0, and XGBoost at 0.5 or at 1.
    """
    is_just_above_zero = (thresholds >= 0) & (thresholds < _NEARLY_ZERO)
    is_binary: BoolArray = np.isin(thresholds, (0.5, 1)) | is_just_above_zero
    return is_binary


def output_signs(n_outputs: int, sign: int) -> list[int]:
    """Return the factor of each output of a booster. Of two, the score is their difference."""
    if n_outputs > 2:
        raise UnswayedError(f"Only two classes can be audited, and the model has {n_outputs}.")
    return [sign] if n_outputs == 1 else [-sign, sign]
