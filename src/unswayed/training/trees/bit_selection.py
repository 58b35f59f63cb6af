"""Fit the submodels of a detector on 0/1 features, whose samples may be spread over a cluster."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from unswayed.data.table import LabelledMatrix
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.threats import Threat
from unswayed.training.preprocessing import TrainingMatrices
from unswayed.training.trees.boosting import BitBooster
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.lightgbm_runner import BoostingOptions
from unswayed.training.trees.mixture import Criterion, cleared_columns
from unswayed.training.trees.model_selection import CoreSelector, FitTrees, LinearProblem, as_mask
from unswayed.training.trees.pruning import prune_unused_features
from unswayed.training.trees.screening import RowSample, screen_columns
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.shards import Shards


class BitFitter(CoreSelector[Shards[LabelledMatrix]]):
    """Fits trees on one 0/1 data set. They test the normal forms, and then the OR-features."""

    def __init__(self, matrices: TrainingMatrices, config: DetectorConfig) -> None:
        self._matrices = matrices
        self._config = config
        self._all_train = matrices.with_or_features(matrices.train)
        self._counts = FeatureCounts.from_shards(self._all_train)
        self._train_sample = RowSample.from_shards(self._all_train)
        self._validation_sample = RowSample.from_shards(
            matrices.with_or_features(matrices.validation)
        )
        super().__init__(
            train=self._train_sample.shards,
            validation=self._validation_sample.shards,
            unfamiliar=self._validation_sample.shards.derive(
                partial(_unfamiliar_benign, self._counts.log_ratios() < 0)
            ),
            train_labels=self._train_sample.labels,
            criterion=Criterion(self._validation_sample.labels, config.fpr),
        )

    def free_trees(self) -> list[Tree]:
        plain = self._counts.select(np.arange(len(self._matrices.features)))
        no_change = np.zeros_like(plain.by_class, bool)
        columns = screen_columns(plain, no_change)
        booster = BitBooster(self._train_sample, self._validation_sample, columns, no_change)
        return booster.fit(BoostingOptions())

    def assemble(
        self, trees: Mapping[str, Sequence[Tree]], threat: Threat, vocabulary: list[str]
    ) -> DetectorModel:
        """Build a detector from the named submodels' trees. Its thresholds are 0."""
        features = self._matrices.features
        submodels, columns = prune_unused_features(trees, len(features), self._matrices.or_features)
        return DetectorModel(
            method=self._config.method,
            threat=threat,
            vocabulary=vocabulary,
            features=[features[column] for column in columns],
            core=submodels.get("core"),
            free=submodels.get("free"),
        )

    def _linear_problem(self, threat: Threat) -> LinearProblem:
        return LinearProblem(
            samples=self._all_train,
            counts=self._counts,
            inputs=range(len(self._counts.totals)),
            is_allowed=as_mask(self._matrices.allowed_directions(threat)),
        )

    def _unlimited_changes(self, threat: Threat) -> BoolArray:
        return as_mask(self._matrices.directions_without_budget(threat))

    def _tree_fitter(self, threat: Threat, problem: LinearProblem, weights: FloatArray) -> FitTrees:
        is_allowed = problem.is_allowed
        columns = screen_columns(self._counts, is_allowed, weights)
        return BitBooster(self._train_sample, self._validation_sample, columns, is_allowed).fit

    def _worst_case_scores(
        self, trees: list[Tree], threat: Threat, *sample_sets: Shards[LabelledMatrix]
    ) -> list[FloatArray]:
        core = TreeEnsemble(trees, len(self._counts.totals))
        sensitivity = BudgetSensitivity.from_trees(core, self._matrices.features, threat)
        score = partial(_worst_case_scores, core, sensitivity)
        return [np.concatenate(samples.map(score)) for samples in sample_sets]


def _worst_case_scores(
    core: TreeEnsemble, sensitivity: BudgetSensitivity, rows: LabelledMatrix
) -> FloatArray:
    X, y = rows
    scores = core.score(X)
    if sensitivity:
        scores[y == 1] -= sensitivity.worst_case_decrease(X[y == 1])
    return scores


def _unfamiliar_benign(is_benign_evidence: BoolArray, rows: LabelledMatrix) -> LabelledMatrix:
    X, y = rows
    return cleared_columns(X[y == 0], is_benign_evidence), y[y == 0]
