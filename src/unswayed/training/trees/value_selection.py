"""Fit the submodels of a detector on numbers and categories.

The candidates for the core are those of `model_selection.py`. Its trees are monotone in every
feature that moves, and free in the others. Where a move is bounded, they are trained on malicious
samples that have made the worst such move. One further candidate is free in those features too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, hstack

from unswayed.data.table import LabelledMatrix, Table
from unswayed.data.value_columns import value_columns
from unswayed.models.conditions import Condition, ValueInputs
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel
from unswayed.models.plain_flips import possible_flips
from unswayed.models.tree_ensemble import Tree
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.renaming import renamable_columns
from unswayed.training.preprocessing import TrainingMatrices
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.lightgbm_runner import BoostingOptions
from unswayed.training.trees.mixture import Candidate, Criterion, cleared_columns
from unswayed.training.trees.model_selection import (
    CoreSelector,
    FitTrees,
    LinearProblem,
    as_mask,
    without_limits,
)
from unswayed.training.trees.pruning import prune_unused_features
from unswayed.training.trees.screening import screen_columns
from unswayed.training.trees.value_boosting import Design, MixedSamples, ValueBooster
from unswayed.training.trees.value_views import View, column_values, usable_views
from unswayed.util.arrays import BoolArray, FloatArray, index_map
from unswayed.util.cluster import Cluster
from unswayed.util.shards import Shards

# The bound for trees that are free in a moving feature loosens with every distinct threshold.
_SCATTERED_SETTINGS = {"max_bin": 31, "num_leaves": 15}


class ValueFitter(CoreSelector[Table]):
    """Fits trees on one mixed data set, which must be in this process.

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
        def mixed(rows: Shards[LabelledMatrix], table: Table) -> MixedSamples:
            bits, y = matrices.with_or_features(rows).whole
            return MixedSamples(bits, value_columns(table, domains, index_map(domains)).tocsc(), y)

        self._matrices = matrices
        self._domains = domains
        self._config = config
        self._cluster = cluster
        self._mixed_train = mixed(matrices.train, train)
        self._mixed_validation = mixed(matrices.validation, validation)
        self._bit_counts = FeatureCounts.from_rows((self._mixed_train.bits, train.y))
        self._conditions: dict[Condition, int] = {}
        super().__init__(
            train=train,
            validation=validation,
            unfamiliar=self._without_benign_evidence(validation[validation.y == 0]),
            train_labels=train.y,
            criterion=Criterion(validation.y, config.fpr),
        )

    def free_trees(self) -> list[Tree]:
        plain = self._bit_counts.select(np.arange(len(self._matrices.features)))
        columns = screen_columns(plain, np.zeros_like(plain.by_class, bool))
        design = Design(columns, np.zeros_like(columns), self._views(Threat()))
        return self._booster(design).fit(BoostingOptions())

    def assemble(
        self, trees: Mapping[str, Sequence[Tree]], threat: Threat, vocabulary: list[str]
    ) -> DetectorModel:
        """Build a detector from the named submodels' trees. Its thresholds are 0."""
        features, or_features = self._matrices.features, self._matrices.or_features
        n_plain, n_bits = len(features), self._mixed_train.bits.shape[1]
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
        next_input = self._mixed_train.bits.shape[1] + len(self._conditions)
        return self._conditions.setdefault(condition, next_input)

    def _views(self, threat: Threat) -> list[View]:
        return list(
            usable_views(self._mixed_train.values, self._domains, threat, self._config.min_count)
        )

    def _values_of(self, view: View) -> FloatArray:
        return column_values(self._mixed_train.values, view.column)

    def _without_benign_evidence(self, table: Table) -> Table:
        """Clear the 0/1 features that benign samples have more often than malware does."""
        forms = set(compress(self._matrices.features, self._bit_counts.log_ratios() < 0))
        normal_form = self._matrices.canonicalizer.normal_form
        is_evidence = [
            name not in self._domains and normal_form(name) in forms for name in table.names
        ]
        return replace(table, X=cleared_columns(table.X, np.array(is_evidence, bool)))

    def _booster(self, design: Design) -> ValueBooster:
        return ValueBooster(
            design, self._mixed_train, self._mixed_validation, self._input_of, self._cluster
        )

    def _tree_fitter(self, threat: Threat, problem: LinearProblem, weights: FloatArray) -> FitTrees:
        bit_weights = weights[: len(self._bit_counts.totals)]
        return self._booster(self._design(threat, bit_weights, signs_bounded_moves=True)).fit

    def _further_candidates(self, threat: Threat) -> list[Candidate]:
        """Fit trees that are free in the features whose moves are bounded, if there are any."""
        unlimited = without_limits(threat)
        views = self._views(unlimited)
        if not any(view.movement(unlimited, self._values_of(view)).is_bounded for view in views):
            return []
        booster = self._booster(self._design(unlimited, None, signs_bounded_moves=False))
        options = BoostingOptions(benign_weight=self._benign_weight, parameters=_SCATTERED_SETTINGS)
        return [self._candidate(booster.fit(options), threat)]

    def _design(
        self, threat: Threat, bit_weights: FloatArray | None, *, signs_bounded_moves: bool
    ) -> Design:
        """Choose the columns of a core, and the sign of each, under a threat without budgets."""
        can_set, can_clear = flips = self._bit_flips(threat)
        columns = screen_columns(self._bit_counts, flips, bit_weights)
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

    def _bit_flips(self, threat: Threat) -> BoolArray:
        """Mark the 0/1 inputs that can be set, and in a second row those that can be cleared."""
        features, or_features = self._matrices.features, self._matrices.or_features
        unions = ([features[column] for column in members] for members in or_features)
        flips = np.array(possible_flips(threat, [*([feature] for feature in features), *unions]))
        flips[0, renamable_columns(threat, features)] = True
        return flips

    def _linear_views(self, threat: Threat) -> list[View]:
        """Return the numbers that a linear model reads, whatever the threat's budgets."""
        return [view for view in self._views(without_limits(threat)) if view.category is None]

    def _view_changes(self, threat: Threat) -> BoolArray:
        """Mark the `_linear_views` that can rise without a budget, and those that can fall."""
        moves = [
            view.movement(threat, self._values_of(view)) for view in self._linear_views(threat)
        ]
        return np.array([[m.can_rise for m in moves], [m.can_fall for m in moves]], bool)

    def _linear_problem(self, threat: Threat) -> LinearProblem:
        """Lay out the 0/1 features, and one condition for each number.

        With a single condition, one change moves a single weight.
        """
        columns = [self._mixed_train.bits.tocsc()]
        inputs = list(range(self._mixed_train.bits.shape[1]))
        for view in self._linear_views(threat):
            values = view.apply(self._values_of(view))
            boundary, _ = _best_split(values, self._train.y)
            inputs.append(self._input_of(view.condition(boundary, missing_passes=False)))
            columns.append(csc_matrix((values >= boundary)[:, None], dtype=np.float32))
        rows = csr_matrix(hstack(columns, format="csc")), self._train.y
        return LinearProblem(
            samples=Shards.place([rows]),
            counts=FeatureCounts.from_rows(rows),
            inputs=inputs,
            is_allowed=np.hstack([self._bit_flips(threat), self._view_changes(threat)]),
        )

    def _unlimited_changes(self, threat: Threat) -> BoolArray:
        bits = as_mask(self._matrices.directions_without_budget(threat))
        return np.hstack([bits, self._view_changes(threat)])

    def _worst_case_scores(
        self, trees: list[Tree], threat: Threat, *sample_sets: Table
    ) -> list[FloatArray]:
        model = self.assemble({"core": trees}, threat, self._train.names)

        def score(table: Table) -> FloatArray:
            X = model.encode(table)
            scores = model.submodel_scores(X)["core"]
            is_malicious = table.y == 1
            scores[is_malicious] = model.lowest_core_scores(X[is_malicious], scores[is_malicious])
            return scores

        return list(map(score, sample_sets))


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
