"""A fitted detector as plain data: normal form, then parts, then cut-offs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.expected import ExpectedColumns
from unswayed.data.table import Table
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.util.arrays import BoolArray, FloatArray

Method = Literal[
    "certified", "natural", "normalized", "additive", "adversarial", "unified", "trades"
]
METHODS = get_args(Method)


def canonicalizer_for(method: Method, threat: Threat) -> Threat:
    """The threat whose normal forms a method takes for its features."""
    return Threat() if method in ("natural", "additive", "adversarial", "trades") else threat


@dataclass(frozen=True)
class Submodel:
    model: TreeEnsemble | ReLUNetwork
    threshold: float
    or_features: OrFeatures | None = None
    """Further columns that the model reads."""

    def score(self, X: csr_matrix) -> FloatArray:
        return self.model.score(self.or_features.widen(X) if self.or_features else X)

    def margin(self, X: csr_matrix) -> FloatArray:
        return self.score(X) - self.threshold

    def sensitivity(self, features: Sequence[str], threat: Threat) -> BudgetSensitivity | None:
        """None where no step of a budget lowers the score. A network is not allowed to lean."""
        if isinstance(self.model, ReLUNetwork):
            return None
        return BudgetSensitivity.from_trees(self.model, features, threat) or None

    def floor(self, X: csr_matrix, leaning: BudgetSensitivity | None) -> FloatArray:
        return self.score(X) - (leaning.worst_case_decrease(X) if leaning else 0) - self.threshold

    def estimate(self, rows: BoolArray) -> FloatArray:
        """Of the margin, for a search."""
        return self.model.estimate(self._widened(rows)) - self.threshold

    def flips(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Estimates of each row's margin, and of the change in it if one feature flipped."""
        scores, changes = self.model.flips(self._widened(rows))
        return scores - self.threshold, self.or_features.narrow(
            rows, changes
        ) if self.or_features else changes

    def used_features(self, width: int) -> BoolArray:
        """Those that might matter. Trees ask about few of a wide table's."""
        read = np.full(self.model.n_features, isinstance(self.model, ReLUNetwork))
        if isinstance(self.model, TreeEnsemble):
            read[self.model.conditions.indices] = True
        if self.or_features:
            read[self.or_features.matrix[read[width:]].indices] = True
        return read[:width]

    def _widened(self, rows: BoolArray) -> BoolArray:
        return self.or_features.widen_dense(rows) if self.or_features else rows


def used_features(parts: Sequence[Submodel], width: int) -> BoolArray:
    """Mark the features that some part may depend on. Without parts, any feature may matter."""
    read = [part.used_features(width) for part in parts]
    return np.any(read, axis=0) if read else np.ones(width, bool)


@dataclass(frozen=True)
class DetectorModel:
    """score = max(core - its cut, free - its cut), and a row is malicious where that is above 0.

    No move of the threat lowers the core, but for the steps of a budget. So core - its cut, less
    the most that those steps can take, is a floor under every reachable score.
    """

    method: Method
    threat: Threat
    vocabulary: list[str]
    """The training table's columns, as they were spelt."""
    features: list[str]
    """The normal forms that the parts read."""
    core: Submodel | None
    free: Submodel | None

    @property
    def submodels(self) -> list[Submodel]:
        return list(self.named_submodels.values())

    @property
    def named_submodels(self) -> dict[str, Submodel]:
        return {name: part for name, part in (("core", self.core), ("free", self.free)) if part}

    def with_thresholds(self, cuts: Mapping[str, float]) -> "DetectorModel":
        """A part without a cut is left out."""
        moved = {
            name: replace(self.named_submodels[name], threshold=cut) for name, cut in cuts.items()
        }
        return replace(self, core=moved.get("core"), free=moved.get("free"))

    @cached_property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder(
            canonicalizer_for(self.method, self.threat), self.vocabulary, self.features
        )

    def encode(self, table: Table) -> csr_matrix:
        return self.encoder.encode(table)

    @property
    def expected_columns(self) -> ExpectedColumns:
        return self.encoder.expected_columns(used_features(self.submodels, len(self.features)))

    def scores_and_floors(self, X: csr_matrix) -> tuple[FloatArray, FloatArray | None]:
        raw = [part.score(X) for part in self.submodels]
        scores = np.max(
            [own - part.threshold for own, part in zip(raw, self.submodels, strict=True)], axis=0
        )
        return scores, raw[0] - self.worst_case_decrease(
            X
        ) - self.core.threshold if self.core else None

    def score(self, table: Table) -> FloatArray:
        X = self.encode(table)
        scores: FloatArray = np.max([part.margin(X) for part in self.submodels], axis=0)
        return scores

    @cached_property
    def sensitivity(self) -> BudgetSensitivity | None:
        return self.core.sensitivity(self.features, self.threat) if self.core else None

    def worst_case_decrease(self, X: csr_matrix) -> FloatArray | float:
        """The most that an attacker can take from the core's score."""
        return self.sensitivity.worst_case_decrease(X) if self.sensitivity else 0.0

    def radii(self, X: csr_matrix, floors: FloatArray | None) -> FloatArray:
        """How many additions and removals each row is proved to stay malicious under."""
        core = self.core
        # A budget of 0 leaves networks and unions unchecked against the first step.
        is_plain = core and isinstance(core.model, TreeEnsemble) and not core.or_features
        if not core or floors is None or (0 in budgets_of(self.threat) and not is_plain):
            return np.zeros(X.shape[0])
        if not self.sensitivity:
            return np.where(floors > 0, np.inf, 0)
        scores, radii = core.score(X), np.zeros(X.shape[0])
        flagged = scores > core.threshold
        radii[flagged] = self.sensitivity.radius(X[flagged], scores[flagged], core.threshold)
        return radii
