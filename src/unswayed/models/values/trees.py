"""Ensembles of decision trees over numbers, in a form that is the same for every library.

Libraries differ in whether they compare with < or <=, in whether they round to float32 first, and
in what they do with categories, zeros and missing values. Here a split is just the set of float64
numbers that go left, and a direction for a missing value. The set is given by its *boundaries*:
the lowest numbers go left, and the direction changes at each boundary. So the usual split has one
boundary, and sends x left if x < boundary.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.floats import lowest_rounding_to

NO_FEATURE = -1
"""The feature of a leaf."""
_MAX_CELLS_PER_BATCH = 1 << 18
MALFORMED_TREE = "A tree of the model is malformed. Save the model again."


@dataclass(frozen=True, eq=False)
class NumericTrees:
    """A sum of decision trees, as arrays with an entry for each node of every tree.

    Create one with `from_nodes`, which checks the structure.
    """

    n_features: int
    roots: IndexArray
    feature: IndexArray
    """The column that each node tests, or `NO_FEATURE` for a leaf."""
    left: IndexArray
    right: IndexArray
    missing_goes_left: BoolArray
    value: FloatArray
    """What each leaf adds to the score."""
    boundaries: FloatArray
    """The boundaries of all the nodes, each node's in ascending order."""
    boundary_starts: IndexArray
    """Node i has the boundaries from `boundary_starts[i]` up to `boundary_starts[i + 1]`."""

    @classmethod
    def from_nodes(
        cls,
        *,
        n_features: int,
        roots: ArrayLike,
        is_leaf: ArrayLike,
        feature: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        boundary: ArrayLike,
        missing_goes_left: ArrayLike,
        value: ArrayLike,
        set_splits: Mapping[int, ArrayLike] | None = None,
    ) -> "NumericTrees":
        """Build an ensemble from arrays with an entry for each node. Unreachable nodes are ignored.

        A number goes left if it is below the node's `boundary`; see `first_above` and
        `first_not_below`. `set_splits` gives all the boundaries of the nodes that need more than
        one; see `interval_boundaries`.

        Raises
        ------
        UnswayedError
            If the nodes have a loop or an index out of range. Libraries do not check for those, and
            a file can hold any.
        """
        roots, feature, left, right = (
            np.asarray(a, np.intp) for a in (roots, feature, left, right)
        )
        is_split = _reachable_splits(roots, ~np.asarray(is_leaf, bool), left, right)
        if np.any(is_split & ((feature < 0) | (feature >= n_features))):
            raise UnswayedError(MALFORMED_TREE)
        trees = cls(
            n_features=n_features,
            roots=roots,
            feature=np.where(is_split, feature, NO_FEATURE),
            left=np.where(is_split, left, 0),
            right=np.where(is_split, right, 0),
            missing_goes_left=np.asarray(missing_goes_left, bool),
            value=np.where(is_split, 0, np.asarray(value, np.float64)),
            # No comparison with NaN is true, so such a split sends every number right.
            boundaries=np.fmax(np.asarray(boundary, np.float64)[is_split], -np.inf),
            boundary_starts=np.concatenate([[0], np.cumsum(is_split)]),
        )
        return trees.with_boundaries({n: b for n, b in (set_splits or {}).items() if is_split[n]})

    @classmethod
    def sum_of(cls, ensembles: Sequence["NumericTrees"]) -> "NumericTrees":
        """Return the sum of one or more ensembles that have the same features."""
        offsets = np.cumsum([0, *(len(trees.feature) for trees in ensembles)])

        def joined(field: str, are_nodes: bool = False) -> NDArray[Any]:
            arrays = [getattr(trees, field) for trees in ensembles]
            if are_nodes:
                arrays = [array + offset for array, offset in zip(arrays, offsets, strict=False)]
            return np.concatenate(arrays)

        counts = np.concatenate([np.diff(trees.boundary_starts) for trees in ensembles])
        return cls(
            n_features=ensembles[0].n_features,
            roots=joined("roots", are_nodes=True),
            feature=joined("feature"),
            left=joined("left", are_nodes=True),
            right=joined("right", are_nodes=True),
            missing_goes_left=joined("missing_goes_left"),
            value=joined("value"),
            boundaries=joined("boundaries"),
            boundary_starts=np.concatenate([[0], np.cumsum(counts)]),
        )

    def scaled(self, factor: float) -> "NumericTrees":
        """Return the ensemble with every leaf multiplied by a factor."""
        return replace(self, value=factor * self.value)

    def plus(self, constant: float) -> "NumericTrees":
        """Return the ensemble with a constant added to its score, in equal shares for each tree."""
        shares = np.where(self.feature == NO_FEATURE, constant / max(1, len(self.roots)), 0)
        return replace(self, value=self.value + shares)

    def on_columns(self, columns: ArrayLike, n_features: int) -> "NumericTrees":
        """Return the ensemble for a wider input, in which its feature i is `columns[i]`."""
        feature = np.append(np.asarray(columns, np.intp), NO_FEATURE)[self.feature]
        return replace(self, n_features=n_features, feature=feature)

    def with_missing_interval(
        self, low: float, high: float, nodes: IndexArray | None = None
    ) -> "NumericTrees":
        """Let the numbers x with `low <= x < high` go where a missing value goes.

        That applies to the given splits, or by default to all.
        """
        changed = {}
        for node in (self.splits if nodes is None else nodes).tolist():
            own = self.boundaries[self.boundary_starts[node] : self.boundary_starts[node + 1]]
            before, after = own[own < low].tolist(), own[own > high].tolist()
            inside_goes_left = bool(self.missing_goes_left[node])
            if (len(before) % 2 == 0) != inside_goes_left:
                before.append(low)
            if ((len(own) - len(after)) % 2 == 0) != inside_goes_left:
                before.append(high)
            changed[node] = before + after
        return self.with_boundaries(changed)

    @cached_property
    def splits(self) -> IndexArray:
        """The nodes that are not leaves."""
        return np.flatnonzero(self.feature != NO_FEATURE)

    @cached_property
    def boundary_features(self) -> IndexArray:
        """The feature that each of `boundaries` applies to."""
        return np.repeat(self.feature, np.diff(self.boundary_starts))

    def used_features(self) -> BoolArray:
        """Mark the features that some split tests."""
        return np.bincount(self.feature[self.splits], minlength=self.n_features) > 0

    def largest_sum(self) -> float:
        """Return a bound on the size of any partial sum of the trees."""
        return float(np.abs(self.value).max(initial=0)) * len(self.roots)

    def goes_left(self, nodes: IndexArray, values: FloatArray) -> BoolArray:
        """Decide each of the given splits for its entry of `values`."""
        starts = self.boundary_starts[nodes]
        counts = self.boundary_starts[nodes + 1] - starts
        is_left = np.ones(len(nodes), bool)
        pending = np.flatnonzero(counts)
        while len(pending):
            pending = pending[values[pending] >= self.boundaries[starts[pending]]]
            is_left[pending] ^= True
            starts[pending] += 1
            counts[pending] -= 1
            pending = pending[counts[pending] > 0]
        return np.where(np.isnan(values), self.missing_goes_left[nodes], is_left)

    def score(self, Z: FloatArray) -> FloatArray:
        """Return the score of each row of a dense matrix, in which NaN means missing."""
        scores = np.zeros(len(Z))
        batch_size = max(1, _MAX_CELLS_PER_BATCH // max(1, len(self.roots)))
        for start in range(0, len(Z), batch_size):
            batch = Z[start : start + batch_size]
            nodes = np.tile(self.roots, len(batch))
            rows = np.repeat(np.arange(len(batch)), len(self.roots))
            pending = np.flatnonzero(self.feature[nodes] != NO_FEATURE)
            while len(pending):
                current = nodes[pending]
                is_left = self.goes_left(current, batch[rows[pending], self.feature[current]])
                nodes[pending] = np.where(is_left, self.left[current], self.right[current])
                pending = pending[self.feature[nodes[pending]] != NO_FEATURE]
            scores[start : start + batch_size] = np.bincount(rows, self.value[nodes], len(batch))
        return scores

    def with_boundaries(self, changed: Mapping[int, ArrayLike]) -> "NumericTrees":
        """Return a copy in which some splits have other boundaries."""
        if not changed:
            return self
        new = [np.asarray(boundaries, np.float64) for boundaries in changed.values()]
        return self.with_flat_boundaries(
            np.isin(np.arange(len(self.feature)), list(changed)),
            np.repeat(list(changed), list(map(len, new))),
            np.concatenate(new),
        )

    def with_flat_boundaries(
        self, is_changed: BoolArray, nodes: IndexArray, boundaries: FloatArray
    ) -> "NumericTrees":
        """Do as `with_boundaries`, given the changed splits and the node of each boundary."""
        n_nodes = len(self.feature)
        owners = np.repeat(np.arange(n_nodes), np.diff(self.boundary_starts))
        is_kept = ~is_changed[owners]
        owners = np.concatenate([owners[is_kept], nodes])
        boundaries = np.concatenate([self.boundaries[is_kept], boundaries])
        return replace(
            self,
            boundaries=boundaries[np.argsort(owners, kind="stable")],
            boundary_starts=np.concatenate([[0], np.bincount(owners, minlength=n_nodes).cumsum()]),
        )


def first_above(thresholds: ArrayLike, dtype: type[np.floating]) -> FloatArray:
    """Return the boundaries of the splits `dtype(x) <= threshold`: the least x that fails each."""
    thresholds = np.asarray(thresholds, np.float64)
    with np.errstate(over="ignore"):
        return first_not_below(np.nextafter(thresholds, np.inf), dtype)


def first_not_below(thresholds: ArrayLike, dtype: type[np.floating]) -> FloatArray:
    """Return the boundaries of the splits `dtype(x) < threshold`: the least x that fails each."""
    thresholds = np.asarray(thresholds, np.float64)
    return thresholds if dtype is np.float64 else lowest_rounding_to(thresholds)


def interval_boundaries(intervals: Iterable[tuple[float, float]], go_left: bool) -> list[float]:
    """Return the boundaries of a split that sends some intervals one way and the rest the other.

    Each interval holds the numbers x with `low <= x < high`. They must ascend and not overlap.
    """
    boundaries = [-np.inf] if go_left else []
    for low, high in intervals:
        if boundaries and boundaries[-1] == low:
            boundaries[-1] = high
        else:
            boundaries += [low, high]
    return boundaries


def _reachable_splits(
    roots: IndexArray, is_split: BoolArray, left: IndexArray, right: IndexArray
) -> BoolArray:
    """Mark the splits under the roots. Raises UnswayedError unless they form separate trees."""
    is_reached = np.zeros(len(is_split), bool)
    level = roots
    while len(level):
        is_out_of_range = level.min() < 0 or level.max() >= len(is_split)
        if is_out_of_range or is_reached[level].any() or len(np.unique(level)) < len(level):
            raise UnswayedError(MALFORMED_TREE)
        is_reached[level] = True
        level = level[is_split[level]]
        level = np.concatenate([left[level], right[level]])
    return is_reached & is_split
