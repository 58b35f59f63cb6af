"""Fast routing of many samples through many decision trees over 0/1 features.

Walking each sample down each tree is too slow in Python. Instead, every node holds the set of
samples that reach it, as a bit set with one bit for each sample. A split then takes two bitwise
operations, and one NumPy call performs all the splits at one depth, in all the trees.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.models.flat_trees import LEAF, FlatTrees
from unswayed.util.binary_rows import BinaryMatrix, row_of_entries

_BATCH_SIZE = 256
_BITS_PER_WORD = 64

_Indices = NDArray[np.intp]
_Bitsets = NDArray[np.uint64]


class _Level(NamedTuple):
    """The splits at one depth of all the trees."""

    slots: _Indices
    features: _Indices
    """Positions in the list of the features that some split tests."""
    first_child_slot: int


class _LeafNumberBit(NamedTuple):
    """The slots of the leaves whose number has a given bit set, grouped by tree."""

    slots: _Indices
    tree_starts: _Indices


class BitsetTraversal:
    """Finds the leaf that each sample reaches in each tree.

    `selected` lists the trees to traverse, in ascending order.

    Every node has a slot, which is its row in the array of bit sets. The roots come first, then
    the other nodes level by level. Within a level all the "absent" children precede all the
    "present" children, so that each half can be written as one contiguous block.
    """

    def __init__(self, trees: FlatTrees, selected: _Indices, n_features: int) -> None:
        by_level = list(trees.levels(selected))
        node_of_slot = np.concatenate(by_level)
        self._n_trees = len(selected)
        self._n_nodes = len(node_of_slot)

        # Trees test few of a model's features. All the others share one bit set, the last.
        features = trees.nodes[node_of_slot]
        tested = np.flatnonzero(np.bincount(features[features != LEAF]))
        self._n_tested = len(tested)
        self._position_of_feature = np.full(n_features, len(tested))
        self._position_of_feature[tested] = np.arange(len(tested))

        self._levels = []
        first_slot = 0
        for level in by_level:
            slots = first_slot + np.flatnonzero(trees.nodes[level] != LEAF)
            first_slot += len(level)
            positions = self._position_of_feature[features[slots]]
            self._levels.append(_Level(slots, positions, first_child_slot=first_slot))

        slots_in_preorder = node_of_slot.argsort()
        leaf_slots = slots_in_preorder[features[slots_in_preorder] == LEAF]
        self._leaf_number_bits, self._leaf_dtype = _group_leaves_by_bit(
            leaf_slots, trees.n_leaves[selected], empty_slot=self._n_nodes
        )

    def leaves(self, X: BinaryMatrix) -> Iterator[tuple[slice, NDArray[np.integer]]]:
        """Yield each batch of rows of X, with the number of the leaf reached in each tree.

        The leaf numbers have the shape (n_trees, batch size), and start from 0 in every tree.
        """
        # The slot after the last node always stays empty: see `_group_leaves_by_bit`.
        reached = np.zeros((self._n_nodes + 1, _BATCH_SIZE // _BITS_PER_WORD), np.uint64)
        reached[: self._n_trees] = ~np.uint64(0)
        for start in range(0, X.shape[0], _BATCH_SIZE):
            row_starts = X.indptr[start : start + _BATCH_SIZE + 1]
            n_samples = len(row_starts) - 1
            self._descend(reached, self._feature_bitsets(X, row_starts))
            yield slice(start, start + n_samples), self._leaf_numbers(reached, n_samples)

    def _feature_bitsets(self, X: BinaryMatrix, row_starts: NDArray[np.integer]) -> _Bitsets:
        """Return, for each tested feature, the samples of one batch that have it.

        `row_starts` is the batch's part of `X.indptr`.
        """
        bits = np.zeros((self._n_tested + 1, _BATCH_SIZE), bool)
        positions = self._position_of_feature.take(X.indices[row_starts[0] : row_starts[-1]])
        bits.ravel()[positions * _BATCH_SIZE + row_of_entries(row_starts)] = True
        return np.packbits(bits, axis=1).view(np.uint64)

    def _descend(self, reached: _Bitsets, has_feature: _Bitsets) -> None:
        """Fill in the samples that reach each node below the roots."""
        for slots, features, first_child_slot in self._levels:
            middle = first_child_slot + len(slots)
            arriving = reached.take(slots, axis=0)
            present = reached[middle : middle + len(slots)]
            np.bitwise_and(arriving, has_feature.take(features, axis=0), out=present)
            np.bitwise_xor(arriving, present, out=reached[first_child_slot:middle])

    def _leaf_numbers(self, reached: _Bitsets, n_samples: int) -> NDArray[np.integer]:
        """Assemble each sample's leaf number in each tree, from the highest bit down."""
        numbers = np.zeros((self._n_trees, n_samples), self._leaf_dtype)
        for slots, tree_starts in reversed(self._leaf_number_bits):
            has_bit = np.bitwise_or.reduceat(reached.take(slots, axis=0), tree_starts)
            numbers += numbers  # Shift left by one bit.
            numbers += np.unpackbits(has_bit.view(np.uint8), axis=1, count=n_samples)
        return numbers


def _group_leaves_by_bit(
    leaf_slots: _Indices, n_leaves: _Indices, empty_slot: int
) -> tuple[list[_LeafNumberBit], np.dtype[np.integer]]:
    """List the leaves that have each bit of a leaf number, and return the dtype of such a number.

    A sample's leaf number has a bit set exactly if the sample reaches one of those leaves. Each
    tree's group starts with the empty slot in place of leaf 0, whose number has no bit set, because
    `reduceat` cannot handle a group without members.
    """
    leaf_number = np.arange(len(leaf_slots)) - (n_leaves.cumsum() - n_leaves).repeat(n_leaves)
    is_first = leaf_number == 0
    slots = np.where(is_first, empty_slot, leaf_slots)
    groups = []
    for bit in range(int(leaf_number.max()).bit_length()):
        is_listed = is_first | ((leaf_number >> bit) & 1 == 1)
        tree_starts = np.flatnonzero(is_first[is_listed])
        groups.append(_LeafNumberBit(slots=slots[is_listed], tree_starts=tree_starts))
    return groups, np.min_scalar_type(leaf_number.max())
