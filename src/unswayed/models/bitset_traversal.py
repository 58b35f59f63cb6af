"""Fast routing of many samples through many decision trees over 0/1 features.

Walking each sample down each tree is too slow in Python. Instead, every node holds the set of
samples that reach it, as a bit set with one bit for each sample. A split then takes two bitwise
operations, and one NumPy call performs all the splits at one depth, in all the trees.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

LEAF = -1
"""Marks a leaf in a tree's list of nodes. Any other entry is the feature that a split tests."""

_BATCH_SIZE = 256
_BITS_PER_WORD = 64

_Indices = NDArray[np.intp]
_Bitsets = NDArray[np.uint64]


class _Level(NamedTuple):
    """The splits at one depth of all the trees."""

    slots: _Indices
    features: _Indices
    first_child_slot: int


class _LeafNumberBit(NamedTuple):
    """The slots of the leaves whose number has a given bit set, grouped by tree."""

    slots: _Indices
    tree_starts: _Indices


class BitsetTraversal:
    """Finds the leaf that each sample reaches in each tree.

    Each tree is given as its nodes in preorder, with the "feature absent" branch first.

    Every node has a slot, which is its row in the array of bit sets. The roots come first, then
    the other nodes level by level. Within a level all the "absent" children precede all the
    "present" children, so that each half can be written as one contiguous block.
    """

    def __init__(self, trees: Sequence[Sequence[int]]) -> None:
        nodes = np.concatenate(trees)
        tree_sizes = list(map(len, trees))
        roots = np.cumsum([0, *tree_sizes[:-1]])
        self._n_trees = len(trees)
        self._n_nodes = len(nodes)
        slot_of_node, self._levels = _assign_slots(nodes, roots)
        self._leaf_number_bits, self._leaf_dtype = _group_leaves_by_bit(nodes, roots, slot_of_node)

    def leaves(self, X: csr_matrix) -> Iterator[tuple[slice, NDArray[np.integer]]]:
        """Yield each batch of rows of X, with the number of the leaf reached in each tree.

        The leaf numbers have the shape (n_trees, batch size), and start from 0 in every tree.
        """
        # The slot after the last node always stays empty: see `_group_leaves_by_bit`.
        reached = np.zeros((self._n_nodes + 1, _BATCH_SIZE // _BITS_PER_WORD), np.uint64)
        reached[: self._n_trees] = ~np.uint64(0)
        for start in range(0, X.shape[0], _BATCH_SIZE):
            row_starts = X.indptr[start : start + _BATCH_SIZE + 1]
            n_samples = len(row_starts) - 1
            self._descend(reached, _feature_bitsets(X, row_starts))
            yield slice(start, start + n_samples), self._leaf_numbers(reached, n_samples)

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


def present_children(nodes: _Indices) -> _Indices:
    """Return the position of each split's "present" child. Its "absent" child directly follows it.

    In preorder, the node after a leaf is the "present" child of the latest split that lacks one.
    """
    children = np.zeros(len(nodes), np.intp)
    open_splits = []
    for position, feature in enumerate(nodes.tolist()):
        if feature != LEAF:
            open_splits.append(position)
        elif open_splits:
            children[open_splits.pop()] = position + 1
    return children


def _assign_slots(nodes: _Indices, roots: _Indices) -> tuple[_Indices, list[_Level]]:
    """Assign slots level by level, and return each node's slot and each level's splits."""
    present_child = present_children(nodes)
    slot_of_node = np.empty(len(nodes), np.intp)
    levels = []
    next_slot = 0
    level = roots
    while len(level):
        slot_of_node[level] = next_slot + np.arange(len(level))
        next_slot += len(level)
        splits = level[nodes[level] != LEAF]
        levels.append(
            _Level(slots=slot_of_node[splits], features=nodes[splits], first_child_slot=next_slot)
        )
        level = np.concatenate([splits + 1, present_child[splits]])
    return slot_of_node, levels


def _group_leaves_by_bit(
    nodes: _Indices, roots: _Indices, slot_of_node: _Indices
) -> tuple[list[_LeafNumberBit], np.dtype[np.integer]]:
    """List the leaves that have each bit of a leaf number, and return the dtype of such a number.

    A sample's leaf number has a bit set exactly if the sample reaches one of those leaves. Each
    tree's group starts with the empty slot in place of leaf 0, whose number has no bit set, because
    `reduceat` cannot handle a group without members.
    """
    leaves = np.flatnonzero(nodes == LEAF)
    tree_of_leaf = np.searchsorted(roots, leaves, "right") - 1
    leaf_number = np.arange(len(leaves)) - np.searchsorted(leaves, roots)[tree_of_leaf]
    is_first = leaf_number == 0
    empty_slot = len(nodes)
    slots = np.where(is_first, empty_slot, slot_of_node[leaves])
    groups = []
    for bit in range(int(leaf_number.max()).bit_length()):
        is_listed = is_first | ((leaf_number >> bit) & 1 == 1)
        tree_starts = np.flatnonzero(is_first[is_listed])
        groups.append(_LeafNumberBit(slots=slots[is_listed], tree_starts=tree_starts))
    return groups, np.min_scalar_type(leaf_number.max())


def _feature_bitsets(X: csr_matrix, row_starts: NDArray[np.integer]) -> _Bitsets:
    """Return, for each feature, the samples of one batch that have it.

    `row_starts` is the batch's part of `X.indptr`.
    """
    bits = np.zeros((X.shape[1], _BATCH_SIZE), bool)
    offsets = X.indices[row_starts[0] : row_starts[-1]].astype(np.intp) * _BATCH_SIZE
    samples = np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts))
    bits.ravel()[offsets + samples] = True
    return np.packbits(bits, axis=1).view(np.uint64)
