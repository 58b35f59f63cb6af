"""Fit boosted trees on 0/1 features and views of values, and convert their splits to conditions.

Nothing here is trusted: a `ValueFloor` holds for whatever trees come out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, nextafter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_matrix, hstack

from unswayed.models.conditions import Condition
from unswayed.models.flat_trees import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.threats import Threat
from unswayed.training.trees import boosting
from unswayed.training.trees.lightgbm_runner import BoostingData, BoostingOptions, LightGBMRunner
from unswayed.training.trees.value_views import View, column_values
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.util.cluster import Cluster
from unswayed.util.shards import Shards

_Box = dict[int, tuple[float, float, bool]]
"""For each column on the way to a leaf: `low <= x < high`, and whether a missing value passes."""
_EVERYTHING = (-inf, inf, True)


class MixedSamples(NamedTuple):
    """Labelled samples, with their 0/1 columns and their values apart."""

    bits: csr_matrix
    """The plain features, followed by the OR-features."""
    values: csc_matrix
    """A column for each of the domains."""
    y: NDArray[np.int64]


@dataclass(frozen=True)
class Design:
    """The columns that one ensemble is fitted on."""

    bit_columns: IndexArray
    bit_signs: NDArray[np.int64]
    """The monotone constraint of each of `bit_columns`, as `View.sign` defines it."""
    views: Sequence[View]
    threat: Threat | None = None
    """If given, the malicious samples are moved as far as it allows, against each view's sign."""
    scatters: bool = False
    """Whether to add two copies of each malicious sample, in which the views without a sign are
    moved to opposite corners of their ranges."""

    @property
    def signs(self) -> list[int]:
        """The monotone constraint of every column."""
        return [*self.bit_signs.tolist(), *(view.sign for view in self.views)]

    def boosting_data(self, samples: MixedSamples) -> BoostingData:
        """Lay out samples for LightGBM."""
        malicious = np.flatnonzero(samples.y == 1)
        n_copies = 2 if self.scatters else 0
        rows = np.concatenate([np.arange(len(samples.y)), np.tile(malicious, n_copies)])
        rng = np.random.default_rng(0)
        cells, cell_rows = [np.empty(0)], [np.empty(0, np.intp)]
        for view in self.views:
            values = column_values(samples.values, view.column)[rows]
            if self.threat and view.category is None:
                low, high = view.reach(self.threat, values)
                if view.sign:
                    values = np.where(samples.y[rows] == 1, low if view.sign > 0 else high, values)
                elif self.scatters:
                    goes_up = rng.random(len(malicious)) < 0.5
                    copies = slice(len(samples.y), None)
                    values[copies] = np.where([*goes_up, *~goes_up], high[copies], low[copies])
            values = view.apply(values)
            cell_rows.append(np.flatnonzero(values))
            cells.append(values[cell_rows[-1]])
        starts = np.cumsum(list(map(len, cells)))
        views = csc_matrix(
            (np.concatenate(cells), np.concatenate(cell_rows), starts),
            shape=(len(rows), len(self.views)),
        )
        y = samples.y[rows]
        return BoostingData(
            X=hstack([samples.bits[rows][:, self.bit_columns], views], "csr", np.float64),
            y=y,
            weights=np.where(y, 1 / (1 + n_copies), 1),
        )


class ValueBooster:
    """Fits trees that follow a design's signs. `input_of` gives each condition its column.

    On a cluster, one worker runs LightGBM.
    """

    def __init__(
        self,
        design: Design,
        train: MixedSamples,
        validation: MixedSamples,
        input_of: Callable[[Condition], int],
        cluster: Cluster | None,
    ) -> None:
        self._design = design
        self._input_of = input_of
        runner = LightGBMRunner(design.boosting_data(train), design.boosting_data(validation))
        self._runner = Shards.place([runner], cluster)

    def fit(self, options: BoostingOptions) -> list[Tree]:
        design = self._design
        if not design.signs:
            return []
        roots = boosting.fit_booster(self._runner, options, design.signs if design.threat else None)
        signs = np.array(design.signs)
        return [_read_tree(root, design, signs, self._input_of) for root in roots]


def _read_tree(
    root: dict[str, Any],
    design: Design,
    signs: NDArray[np.int64],
    input_of: Callable[[Condition], int],
) -> Tree:
    """Convert one tree of LightGBM's dump, in which a number goes left if it is <= a threshold."""
    nodes = []
    leaves = []
    boxes = []
    pending: list[tuple[dict[str, Any], _Box]] = [(root, {})]
    while pending:
        node, box = pending.pop()
        if "split_feature" not in node:
            nodes.append(LEAF)
            leaves.append(float(node["leaf_value"]))
            boxes.append(box)
            continue
        column = node["split_feature"]
        boundary = nextafter(node["threshold"], inf)
        # If LightGBM saw no missing value in a column, it reads one as 0.
        goes_right = not node["default_left"] if node["missing_type"] == "NaN" else boundary <= 0
        if column < len(design.bit_columns):
            nodes.append(int(design.bit_columns[column]))
        else:
            view = design.views[column - len(design.bit_columns)]
            nodes.append(input_of(view.condition(boundary, goes_right)))
        low, high, has_missing = box.get(column, _EVERYTHING)
        pending += [
            (node["right_child"], box | {column: (boundary, high, has_missing and goes_right)}),
            (node["left_child"], box | {column: (low, boundary, has_missing and not goes_right)}),
        ]
    return Tree(nodes, _monotone_leaves(np.array(leaves), boxes, signs).tolist())


def _monotone_leaves(leaves: FloatArray, boxes: list[_Box], signs: NDArray[np.int64]) -> FloatArray:
    """Lower each leaf to the smallest value that can be reached from it by following the signs.

    This does for numbers what `boosting.enforce_monotonicity` does for 0/1 features.
    """
    columns = sorted(set().union(*boxes))
    if not signs[columns].any():
        return leaves
    ends = np.array([[box.get(column, _EVERYTHING) for column in columns] for box in boxes])
    low, high, has_missing = np.moveaxis(ends, 2, 0)
    # The first axis is the leaf that a sample starts in, and the second the leaf that it ends in.
    is_not_below = (high[None] > low[:, None]) | (signs[columns] < 0)
    is_not_above = (low[None] < high[:, None]) | (signs[columns] > 0)
    stays_missing = (has_missing[None] * has_missing[:, None] > 0) & (signs[columns] == 0)
    is_reachable = (is_not_below & is_not_above | stays_missing).all(axis=2)
    while True:
        lowered = np.minimum(leaves, np.where(is_reachable, leaves, inf).min(axis=1))
        if np.array_equal(lowered, leaves):
            return leaves
        leaves = lowered
