"""Fit the submodels of a detector on numbers and categories, and pick the best core.

The first candidate for the core is monotone in every feature that moves, and free in the others.
Where a move is bounded, it is trained on malicious samples that have made the worst such move. A
second candidate is free in those features too. A budget adds the two candidates with a linear model
that `model_selection.py` describes. We keep the one that certifies the most validation malware.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, hstack

from unswayed.data.table import LabelledMatrix, Table
from unswayed.data.value_columns import value_columns
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.conditions import Condition, ValueInputs
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel
from unswayed.models.plain_flips import possible_flips
from unswayed.models.tree_ensemble import Tree
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.threats.domains import Domains
from unswayed.training.preprocessing import TrainingMatrices
from unswayed.training.trees import model_selection
from unswayed.training.trees.boosting import is_splittable
from unswayed.training.trees.pruning import prune_unused_features
from unswayed.training.trees.value_boosting import Design, MixedSamples, fit_trees
from unswayed.training.trees.value_views import View, column_values, usable_views
from unswayed.util.arrays import BoolArray, FloatArray, index_map
from unswayed.util.cluster import Cluster

# The bound for trees that are free in a moving feature loosens with every distinct threshold.
_SCATTERED_SETTINGS = {"max_bin": 31, "num_leaves": 15}


class ValueFitter:
    """Fits trees on one mixed data set, for threats that may differ in their budgets.

    The trees test the plain features, then the OR-features, and then the conditions in the order in
    which any fit first used them. `assemble` turns such trees into a detector.
    """

    def __init__(
        self,
        matrices: TrainingMatrices,
        train: Table,
        validation: Table,
        domains: Domains,
        config: DetectorConfig,
        cluster: Cluster | None = None,
    ) -> None:
        def mixed(rows: LabelledMatrix, table: Table) -> MixedSamples:
            bits, y = matrices.with_or_features(rows)
            return MixedSamples(bits, value_columns(table, domains, index_map(domains)).tocsc(), y)

        self._matrices = matrices
        self._domains = domains
        self._config = config
        self._tables = train, validation
        self._train = mixed(matrices.train, train)
        self._validation = mixed(matrices.validation, validation)
        self._benign_weight = model_selection.benign_weight_for(config.fpr)
        self._conditions: dict[Condition, int] = {}
        self._fit = partial(
            fit_trees,
            train=self._train,
            validation=self._validation,
            input_of=self._input_of,
            cluster=cluster,
        )

    def free_trees(self) -> list[Tree]:
        """Fit ordinary trees, for the uncertified submodel."""
        X, _ = self._matrices.train
        columns = np.flatnonzero(is_splittable(X))
        return self._fit(Design(columns, np.zeros_like(columns), self._views(Threat())))

    def best_core(self, threat: Threat) -> list[Tree]:
        """Fit the candidates for the certified submodel, and return the best."""
        monotone = self._design(threat, signs_bounded_moves=True)
        candidates = [
            model_selection.averaged_trees(
                partial(self._fit, monotone), self._benign_weight, self._n_cells(monotone)
            )
        ]
        scattered = self._design(threat, signs_bounded_moves=False)
        if scattered.signs != monotone.signs:
            candidates.append(
                self._fit(
                    scattered, benign_weight=self._benign_weight, overrides=_SCATTERED_SETTINGS
                )
            )
        candidates += self._budget_bounded_candidates(threat, monotone)
        if len(candidates) == 1:
            return candidates[0]

        def mean_uncertified(trees: list[Tree]) -> float:
            scores = self._worst_case_scores(trees, threat, self._tables[1])
            return model_selection.mean_uncertified(scores, self._validation.y, self._config.fpr)

        return min(candidates, key=mean_uncertified)

    def assemble(
        self, trees: Mapping[str, Sequence[Tree]], threat: Threat, vocabulary: list[str]
    ) -> DetectorModel:
        """Build a detector from the named submodels' trees. Its thresholds are 0."""
        features, or_features = self._matrices.features, self._matrices.or_features
        n_plain, n_bits = len(features), self._train.bits.shape[1]
        n_inputs = n_plain + len(self._conditions)

        # A detector has its conditions before its OR-features.
        def renumber(node: int) -> int:
            if node < n_plain:
                return node
            return node - n_plain + n_inputs if node < n_bits else node - n_bits + n_plain

        renumbered = {
            name: [Tree(list(map(renumber, tree.nodes)), tree.leaves) for tree in ensemble]
            for name, ensemble in trees.items()
        }
        submodels, columns = prune_unused_features(renumbered, n_inputs, or_features)
        conditions = list(self._conditions)
        read = [conditions[column - n_plain] for column in columns if column >= n_plain]
        plain = [features[column] for column in columns if column < n_plain]
        return DetectorModel(
            method=self._config.method,
            threat=threat,
            vocabulary=vocabulary,
            features=[*plain, *self._domains],
            core=submodels.get("core"),
            free=submodels.get("free"),
            values=ValueInputs(self._domains, read),
        )

    def _input_of(self, condition: Condition) -> int:
        next_input = self._train.bits.shape[1] + len(self._conditions)
        return self._conditions.setdefault(condition, next_input)

    def _views(self, threat: Threat) -> list[View]:
        return list(usable_views(self._train.values, self._domains, threat, self._config.min_count))

    def _values_of(self, view: View) -> FloatArray:
        return column_values(self._train.values, view.column)

    def _n_cells(self, design: Design) -> int:
        return len(self._train.y) * len(design.signs)

    def _design(self, threat: Threat, *, signs_bounded_moves: bool) -> Design:
        """Choose the columns of a core that needs no budget, and the sign of each."""
        threat = _without_limits(threat)
        features, or_features = self._matrices.features, self._matrices.or_features
        unions = ([features[column] for column in members] for members in or_features)
        can_set, can_clear = possible_flips(threat, [*([feature] for feature in features), *unions])
        columns = np.flatnonzero(~(can_set & can_clear) & is_splittable(self._train.bits))
        views = []
        for view in self._views(threat):
            values = self._values_of(view)
            movement = view.movement(threat, values)
            if movement.is_arbitrary:
                continue
            sign = int(movement.reaches_highest) - int(movement.reaches_lowest)
            if movement.is_bounded and signs_bounded_moves:
                _, difference = _best_split(view.apply(values), self._train.y)
                sign = 1 if difference >= 0 else -1
            views.append(view.monotone(sign, values) if sign else view)
        signs = can_set.astype(np.int64) - can_clear
        return Design(columns, signs[columns], views, threat, scatters=not signs_bounded_moves)

    def _budget_bounded_candidates(self, threat: Threat, monotone: Design) -> list[list[Tree]]:
        """Fit a linear model under the threat's budgets, and that model plus monotone trees."""
        if budgets_of(threat) == (inf, inf):
            return []
        rows, inputs, is_allowed, is_unlimited = self._linear_problem(threat)
        weights = model_selection.budget_weights(
            rows, self._benign_weight, is_allowed, is_unlimited, threat
        )
        if weights is None:
            return []

        def stumps(weights: FloatArray) -> list[Tree]:
            trees = model_selection.stumps(weights)
            return [Tree([inputs[tree.nodes[0]], LEAF, LEAF], tree.leaves) for tree in trees]

        linear = stumps(model_selection.weights_beside_trees(weights, is_allowed))
        scores = [self._worst_case_scores(linear, threat, table) for table in self._tables]
        trees = model_selection.trees_on_top(
            partial(self._fit, monotone), scores[0], scores[1], self._train.y, self._benign_weight
        )
        return [linear + trees, stumps(weights)]

    def _linear_problem(
        self, threat: Threat
    ) -> tuple[LabelledMatrix, list[int], BoolArray, BoolArray]:
        """Lay out the 0/1 features, and one condition for each number, for a linear model.

        Returns the training samples, the trees' input that each column stands for, and two masks as
        `budget_weights` takes them. With a single condition, one change moves a single weight.
        """
        matrices = self._matrices
        free = AllowedDirections.without_budget(threat, matrices.features, matrices.or_features)
        is_allowed = [model_selection.as_mask(matrices.allowed_directions(threat))]
        is_unlimited = [model_selection.as_mask(free)]
        columns = [self._train.bits.tocsc()]
        inputs = list(range(self._train.bits.shape[1]))
        unlimited = _without_limits(threat)
        for view in self._views(threat):
            values = self._values_of(view)
            movement = view.movement(unlimited, values)
            if view.category is not None or not (movement.can_rise or movement.can_fall):
                continue
            boundary, _ = _best_split(view.apply(values), self._train.y)
            inputs.append(self._input_of(view.condition(boundary, missing_passes=False)))
            columns.append(csc_matrix((view.apply(values) >= boundary)[:, None], dtype=np.float32))
            is_allowed.append(np.array([[movement.can_rise], [movement.can_fall]]))
            movement = view.movement(threat, values)
            is_unlimited.append(np.array([[movement.can_rise], [movement.can_fall]]))
        X = csr_matrix(hstack(columns, format="csc"))
        return (X, self._train.y), inputs, np.hstack(is_allowed), np.hstack(is_unlimited)

    def _worst_case_scores(self, trees: list[Tree], threat: Threat, table: Table) -> FloatArray:
        """Return the score of each benign sample, and the lower bound of each malicious one."""
        model = self.assemble({"core": trees}, threat, table.names)
        X = model.encode(table)
        scores = model.submodel_scores(X)["core"]
        is_malicious = table.y == 1
        scores[is_malicious] = model.lowest_core_scores(X[is_malicious], scores[is_malicious])
        return scores


def _without_limits(threat: Threat) -> Threat:
    """Return the threat with no budgets, except those of 0, which forbid a kind of change."""
    return with_budgets(threat, *(inf if budget else 0 for budget in budgets_of(threat)))


def _best_split(values: FloatArray, y: np.ndarray) -> tuple[float, float]:
    """Find the boundary that best separates the classes, by the Kolmogorov-Smirnov statistic.

    Returns it, and the share of malicious samples that reach it less the share of benign ones.
    """
    is_known = ~np.isnan(values)
    numbers, positions = np.unique(values[is_known], return_inverse=True)
    shares = np.where(y == 1, 1 / np.sum(y == 1), -1 / np.sum(y == 0))[is_known]
    differences = np.bincount(positions, shares)[::-1].cumsum()[::-1]
    best = int(np.abs(differences).argmax())
    return float(numbers[best]), float(differences[best])
