"""From a library's arrays of nodes to a Tree over features that are 0 or 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.tree_ensemble import Tree


class Nodes(NamedTuple):
    """Node 0 is the root. Thresholds are already decided, for a 0 and for a 1."""

    is_leaf: NDArray[np.bool_]
    feature: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    absent_goes_left: NDArray[np.bool_]
    present_goes_left: NDArray[np.bool_]
    value: NDArray[Any]

    def tree(self, width: int, scale: float) -> Tree:
        """Splits drop out that send 0 and 1 the same way, or ask what the path has settled."""
        self._check(width)
        absent, present = (
            np.where(goes_left, self.left, self.right).tolist()
            for goes_left in (self.absent_goes_left, self.present_goes_left)
        )
        is_leaf, features = self.is_leaf.tolist(), self.feature.tolist()
        nodes, leaves = [], []
        pending: list[tuple[int, dict[int, bool]]] = [(0, {})]
        while pending:
            node, path = pending.pop()
            feature = features[node]
            if is_leaf[node]:
                nodes.append(LEAF)
                leaves.append(scale * float(self.value[node]))
            elif feature in path or absent[node] == present[node]:
                pending.append(((present if path.get(feature) else absent)[node], path))
            else:
                nodes.append(feature)
                pending.append((present[node], path | {feature: True}))
                pending.append((absent[node], path | {feature: False}))
        return Tree(nodes, leaves)

    def _check(self, width: int) -> None:
        """The libraries follow these numbers without looking, and a file can hold any."""
        splits, size = ~self.is_leaf, len(self.is_leaf)
        children = np.concatenate([self.left[splits], self.right[splits]])
        if not (
            size
            and np.all((children > 0) & (children < size))
            and len(np.unique(children)) == len(children)
            and np.all((self.feature[splits] >= 0) & (self.feature[splits] < width))
        ):
            raise UnswayedError("A tree of the model is malformed. Save the model again.")


def fit_binary_data(thresholds: Any) -> NDArray[np.bool_]:
    """Mark the thresholds that a library can choose on a column of only 0 and 1.

    scikit-learn splits such a column at 0.5, LightGBM just above 0, and XGBoost at 0.5 or below 1.
    """
    usual: NDArray[np.bool_] = np.isin(thresholds, (0.5, 1)) | (thresholds >= 0) & (
        thresholds < 1e-30
    )
    return usual


def output_signs(outputs: int, sign: int) -> list[int]:
    """Return the factor of each of a booster's outputs in the score."""
    if outputs > 2:
        raise UnswayedError(f"Only two classes can be audited, and the model has {outputs}.")
    return [sign] if outputs == 1 else [-sign, sign]
