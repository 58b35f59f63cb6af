"""Combine the candidates for the certified submodel into the weighted mean that does best.

A mean of models that an attacker cannot lower is again such a model, and it is often better than
any of its parts. The weights come from greedy ensemble selection on the validation samples
(Caruana et al., 2004).
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.models.flat_trees import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.util.arrays import BoolArray, FloatArray

# The weights of a mixture are multiples of one over this.
_SELECTION_STEPS = 8
# Candidates are compared at every threshold up to this multiple of the target FPR.
_COMPARED_FPR_MULTIPLE = 3
_MIN_COMPARED_THRESHOLDS = 30
# If a model flags all unfamiliar benign samples, its cost is higher by this share.
_UNFAMILIAR_COST = 0.2
# A linear model's cost is higher by this over the square root of the size of the smaller class.
_LINEAR_COST = 2


@dataclass(frozen=True)
class Candidate:
    """A model that could be the core, with its scores on the samples that decide the choice."""

    trees: list[Tree]
    validation: FloatArray
    """The score of each benign validation sample, and the lower bound of each malicious one."""
    unfamiliar: FloatArray
    """The scores of the benign validation samples, without the features that benign samples have
    more often than malware does. They stand in for harmless files from another source."""
    is_linear: bool = False


@dataclass(frozen=True)
class Criterion:
    """Judges models by their validation scores. Lower is better."""

    labels: NDArray[np.int64]
    fpr: float

    def uncertified_share(self, scores: FloatArray) -> float:
        """Return the share of malware that is not certified, averaged over many thresholds.

        The threshold of the target FPR alone is too noisy to choose by. The higher a threshold is,
        the more it counts.
        """
        thresholds = self._thresholds(scores)
        n_flagged = np.arange(len(thresholds), 0, -1)
        weights = 1 / (n_flagged + self.fpr * np.sum(self.labels == 0) / 2)
        shares = _shares_at_most(scores[self.labels == 1], thresholds)
        return float(np.average(shares, weights=weights))

    def cost(self, scores: FloatArray, unfamiliar: FloatArray, linear_share: float) -> float:
        """Return `uncertified_share`, raised for two risks that it does not show.

        A model that relies on evidence of being benign flags harmless files that merely lack the
        features of its training data. And on few samples, a linear model can look better than trees
        by chance: on small tables it is usually worse, so its gain must exceed the noise.
        """
        # These thresholds have an FPR of up to twice the target, and so the target on average.
        near_target = self._thresholds(scores)[-1 - int(2 * self.fpr * len(unfamiliar)) :]
        flagged = 1 - float(_shares_at_most(unfamiliar, near_target).mean())
        noise = _LINEAR_COST / sqrt(np.bincount(self.labels).min())
        risks = (1 + _UNFAMILIAR_COST * flagged) * (1 + noise * linear_share)
        return self.uncertified_share(scores) * risks

    def _thresholds(self, scores: FloatArray) -> FloatArray:
        """Return the highest benign scores, in rising order."""
        benign = scores[self.labels == 0]
        count = max(_MIN_COMPARED_THRESHOLDS, int(_COMPARED_FPR_MULTIPLE * self.fpr * len(benign)))
        return np.sort(benign)[-count:]


def select_shares(
    candidates: Sequence[Candidate], criterion: Criterion
) -> tuple[FloatArray, float]:
    """Return each candidate's share of the best mixture that we find, and that mixture's cost.

    Each step adds the candidate that helps most, which may be one that was added before. Among
    equally good steps we take the candidate that was added least often, and then the earliest.
    """
    times_added = np.zeros(len(candidates))
    best_shares, best_cost = times_added, np.inf
    validation = np.zeros_like(candidates[0].validation)
    unfamiliar = np.zeros_like(candidates[0].unfamiliar)
    n_linear = 0
    for n_added in range(1, _SELECTION_STEPS + 1):
        costs = [
            criterion.cost(
                scores=validation + each.validation,
                unfamiliar=unfamiliar + each.unfamiliar,
                linear_share=(n_linear + each.is_linear) / n_added,
            )
            for each in candidates
        ]
        chosen = int(np.lexsort((times_added, np.array(costs)))[0])
        times_added[chosen] += 1
        validation += candidates[chosen].validation
        unfamiliar += candidates[chosen].unfamiliar
        n_linear += candidates[chosen].is_linear
        if costs[chosen] <= best_cost:
            best_shares, best_cost = times_added / n_added, costs[chosen]
    return best_shares, best_cost


def weighted_sum(candidates: Sequence[Candidate], shares: FloatArray) -> list[Tree]:
    """Return the trees of a mixture. Trees with a single split on the same feature become one."""
    if_absent: dict[int, float] = defaultdict(float)
    if_present: dict[int, float] = defaultdict(float)
    others = []
    for index in np.flatnonzero(shares).tolist():
        share = float(shares[index])
        for tree in candidates[index].trees:
            if len(tree.leaves) == 2:
                if_absent[tree.nodes[0]] += share * tree.leaves[0]
                if_present[tree.nodes[0]] += share * tree.leaves[1]
            else:
                others.append(Tree(tree.nodes, [share * leaf for leaf in tree.leaves]))
    stumps = [
        Tree([feature, LEAF, LEAF], [if_absent[feature], if_present[feature]])
        for feature in sorted(if_absent)
    ]
    return stumps + others


def cleared_columns(X: csr_matrix, is_cleared: BoolArray) -> csr_matrix:
    """Return a copy of a matrix in which the marked columns are 0."""
    cleared = X.copy()
    cleared.data[is_cleared[X.indices]] = 0
    cleared.eliminate_zeros()
    return cleared


def _shares_at_most(scores: FloatArray, thresholds: FloatArray) -> FloatArray:
    return np.searchsorted(np.sort(scores), thresholds, "right") / len(scores)
