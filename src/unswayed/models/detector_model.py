"""A fitted detector as plain data, and how it computes scores, floors and radii.

A detector encodes a sample's feature names as 0/1 columns, and scores them with up to two
submodels, each of which has its own threshold:

- the certified submodel (`core`), whose score an attacker cannot lower, or can lower only by a
  bounded amount;
- the uncertified submodel (`free`), an ordinary model that flags some of what the core misses.

A sample is flagged if either submodel's score is above its threshold. Numbers and categories reach
the submodels as further 0/1 columns, which `conditions.py` describes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from unswayed.data.expected import ExpectedColumns
from unswayed.data.table import Table
from unswayed.models.conditions import ValueInputs
from unswayed.models.domain_check import (
    check_categories,
    notes_on_rows_outside,
    with_text_as_missing,
)
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.models.value_floor import ValueFloor
from unswayed.models.value_monotone import is_monotone
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.threats.domains import Domains
from unswayed.threats.signers import has_verified_signer
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.binary_rows import BinaryMatrix

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Method = Literal[
    "certified", "natural", "normalized", "additive", "adversarial", "unified", "trades"
]
METHODS = get_args(Method)
_METHODS_ON_RAW_NAMES = ("natural", "additive", "adversarial", "trades")


def canonicalizer_for(method: Method, threat: Threat) -> Threat:
    """Return the threat whose normal forms a training method uses as its features.

    A method that does not normalise gets the empty threat, which leaves every name as it is.
    """
    return Threat() if method in _METHODS_ON_RAW_NAMES else threat


@dataclass(frozen=True)
class Submodel:
    """A tree ensemble or a ReLU network, with the threshold above which it flags a sample.

    The methods take 0/1 inputs of shape (n_samples, n_features), without the OR-features: a sparse
    `X` for scoring, or dense Boolean `rows` for an attack.
    """

    model: TreeEnsemble | ReLUNetwork
    threshold: float
    or_features: OrFeatures | None = None
    """Derived columns that `model` reads after the ordinary features."""

    def score(self, X: BinaryMatrix) -> FloatArray:
        """Return the raw scores, from which the threshold has not been subtracted."""
        return self.model.score(self.or_features.append_columns(X) if self.or_features else X)

    def score_above_threshold(self, X: BinaryMatrix) -> FloatArray:
        """Return the scores minus the threshold. A sample is flagged if the result is above 0."""
        return self.score(X) - self.threshold

    def sensitivity(self, features: Sequence[str], threat: Threat) -> BudgetSensitivity | None:
        """Return how far additions and removals can lower the score, or None if they cannot.

        The result for a network is always None: a certified network must be monotone even under a
        budget, which `check_certificate` verifies.
        """
        if isinstance(self.model, ReLUNetwork):
            return None
        return BudgetSensitivity.from_trees(self.model, features, threat) or None

    def floor(self, X: BinaryMatrix, sensitivity: BudgetSensitivity | None) -> FloatArray:
        """Bound `score_above_threshold` under attack, given that this is a certified core."""
        decrease = sensitivity.worst_case_decrease(X) if sensitivity else 0
        return self.score(X) - decrease - self.threshold

    def estimate(self, rows: BoolArray) -> FloatArray:
        """Approximate `score_above_threshold`. This may guide an attack, but not a verdict."""
        return self.model.estimate(self._with_or_features(rows)) - self.threshold

    def flip_effects(self, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return `estimate`, and about how much flipping each single feature would change it."""
        scores, changes = self.model.flip_effects(self._with_or_features(rows))
        if self.or_features:
            changes = self.or_features.attribute_to_members(rows, changes)
        return scores - self.threshold, changes

    def used_features(self, n_features: int) -> BoolArray:
        """Mark the features that the score may depend on. Trees often test only a few of them."""
        if isinstance(self.model, ReLUNetwork):
            is_used = np.ones(self.model.n_features, bool)
        else:
            is_used = np.zeros(self.model.n_features, bool)
            is_used[self.model.flat.paths.features] = True
        if self.or_features:
            for members in compress(self.or_features.members, is_used[n_features:]):
                is_used[members] = True
        return is_used[:n_features]

    def _with_or_features(self, rows: BoolArray) -> BoolArray:
        return self.or_features.append_dense_columns(rows) if self.or_features else rows


def used_features(submodels: Sequence[Submodel], n_features: int) -> BoolArray:
    """Mark the features that some submodel may depend on.

    Without submodels nothing is known about the model, so every feature is marked.
    """
    if not submodels:
        return np.ones(n_features, bool)
    is_used: BoolArray = np.any([sub.used_features(n_features) for sub in submodels], axis=0)
    return is_used


@dataclass(frozen=True)
class DetectorModel:
    """A detector's encoder and submodels.

    Each submodel's threshold is subtracted from its score. The detector's score is the larger
    result, and a sample is flagged if that is above 0.

    No allowed change lowers the core's result, except for additions and removals under a budget. So
    that result, minus the most that those can take from it, is a certified lower bound
    (`floor`) on the score of everything that an attacker can turn the sample into. That holds only
    for a model that has passed `verifiers.monotone.check_certificate`, which runs after training
    and whenever a model file is opened.

    A detector on values has a `ValueFloor` instead, which holds for any trees. In both cases a
    floor holds only for a sample within the domains of the fit: see `rows_outside`.
    """

    method: Method
    threat: Threat
    vocabulary: list[str]
    """The feature names of the training data, as they were spelt there."""
    features: list[str]
    """The columns of an encoded sample: the normal forms that are read, and then `domains`."""
    core: Submodel | None
    """The certified submodel. Only the method "certified" has one."""
    free: Submodel | None
    """The uncertified submodel."""
    values: ValueInputs | None = None
    """How the submodels read values. It is None if there are none, and no `[[change]]` rule."""

    @property
    def domains(self) -> Domains:
        """The domain of each feature of the fit that is not a plain 0/1 feature."""
        return self.values.domains if self.values else {}

    @property
    def plain_features(self) -> list[str]:
        """The normal forms of the 0/1 features that the submodels read."""
        return self.features[: len(self.features) - len(self.domains)]

    @property
    def named_submodels(self) -> dict[str, Submodel]:
        """The submodels that this detector has, under the names "core" and "free"."""
        candidates = {"core": self.core, "free": self.free}
        return {name: submodel for name, submodel in candidates.items() if submodel}

    @property
    def submodels(self) -> list[Submodel]:
        """The submodels that this detector has, with the core first."""
        return list(self.named_submodels.values())

    @cached_property
    def encoder(self) -> FeatureEncoder:
        """The mapping from feature names to the submodels' columns."""
        return FeatureEncoder(
            canonicalizer=canonicalizer_for(self.method, self.threat),
            vocabulary=self.vocabulary,
            features=self.features,
            domains=self.domains,
        )

    @cached_property
    def used_features(self) -> BoolArray:
        """Marks those of `features` that some submodel may depend on."""
        if not self.values:
            return used_features(self.submodels, len(self.features))
        conditions, n_plain = self.values.conditions, len(self.plain_features)
        is_used = used_features(self.submodels, n_plain + len(conditions))
        read = {condition.feature for condition in compress(conditions, is_used[n_plain:])}
        return np.array([*is_used[:n_plain], *(name in read for name in self.domains)], bool)

    @cached_property
    def knows_signers(self) -> bool:
        """Whether a program's verified signers have to be among its features."""
        return has_verified_signer(self.vocabulary) or has_verified_signer(self.threat.listed_names)

    @property
    def expected_columns(self) -> ExpectedColumns:
        """The columns that a table needs for this detector to score it correctly."""
        return self.encoder.expected_columns(self.used_features)

    @cached_property
    def sensitivity(self) -> BudgetSensitivity | None:
        """How far each change can lower the core's score, or None if no change can.

        It is None for a detector on values too, which has a `value_floor` instead.
        """
        if not self.core or self.values:
            return None
        return self.core.sensitivity(self.features, self.threat)

    @cached_property
    def value_floor(self) -> ValueFloor | None:
        """The bound on the core's score, if this is a certified detector on values."""
        core = self.core
        if not core or not self.values:
            return None
        assert isinstance(core.model, TreeEnsemble)
        return ValueFloor(
            core.model, self.plain_features, self.values, core.or_features, self.threat
        )

    @cached_property
    def is_monotone(self) -> bool:
        """Whether there is a core whose score no allowed change lowers, whatever the budgets."""
        if self.value_floor:
            return is_monotone(self.value_floor)
        return self.core is not None and not self.sensitivity

    def with_thresholds(self, thresholds: Mapping[str, float]) -> DetectorModel:
        """Return a copy with new thresholds. A submodel that is given none is left out."""
        submodels = {
            name: replace(self.named_submodels[name], threshold=threshold)
            for name, threshold in thresholds.items()
        }
        return replace(self, core=submodels.get("core"), free=submodels.get("free"))

    def encode(self, table: Table) -> csr_matrix:
        """Convert a table to the matrix X that the other methods take."""
        if self.values:
            check_categories(table, self.domains)
            table = with_text_as_missing(table, self.domains)
        return self.encoder.encode(table)

    def rows_outside(self, table: Table) -> dict[int, str]:
        """Return the rows that lie outside the domains of the fit, each with a note on why.

        The floors and radii of those rows do not hold.
        """
        return notes_on_rows_outside(table, self.encoder, self.threat)

    def table_floors(self, table: Table) -> FloatArray:
        """Return the floor of each row of a table, or -inf where there is none."""
        _, floors = self.scores_and_floors(self.encode(table))
        if floors is None:
            return np.full(len(table), -np.inf)
        floors[list(self.rows_outside(table))] = -np.inf
        return floors

    def score(self, table: Table) -> FloatArray:
        """Return the detector's score for each row of a table."""
        return self._combined_score(self.submodel_scores(self.encode(table)))

    def submodel_scores(self, X: BinaryMatrix) -> dict[str, FloatArray]:
        """Return each submodel's raw scores, which do not depend on the thresholds."""
        bits = self.values.to_bits(X.tocsr()) if self.values else X
        return {name: submodel.score(bits) for name, submodel in self.named_submodels.items()}

    def scores_and_floors(
        self, X: BinaryMatrix, raw_scores: Mapping[str, FloatArray] | None = None
    ) -> tuple[FloatArray, FloatArray | None]:
        """Return the detector's scores and their certified lower bounds (None without a core).

        A caller that already has the `submodel_scores` of X gives them as `raw_scores`.
        """
        raw_scores = raw_scores or self.submodel_scores(X)
        scores = self._combined_score(raw_scores)
        if not self.core:
            return scores, None
        return scores, self.lowest_core_scores(X, raw_scores["core"]) - self.core.threshold

    def lowest_core_scores(self, X: BinaryMatrix, core_scores: FloatArray) -> FloatArray:
        """Bound the core's raw scores under attack, given what they are without one."""
        if self.value_floor and not self.is_monotone:
            return self.value_floor.lowest_scores(X.tocsr())
        return core_scores - (self.sensitivity.worst_case_decrease(X) if self.sensitivity else 0.0)

    def radii(
        self,
        X: BinaryMatrix,
        floors: FloatArray | None,
        raw_scores: Mapping[str, FloatArray] | None = None,
    ) -> FloatArray:
        """Return how many additions and removals each sample is proved to stay flagged under.

        `floors` comes from `scores_and_floors`, with -inf for the rows outside the domains. A
        radius is inf if there is no limit, and 0 if nothing is proved. `raw_scores` is as there.
        """
        radii = np.zeros(X.shape[0])
        core = self.core
        if not core or floors is None:
            return radii
        if self.value_floor:
            if self.is_monotone or budgets_of(self.threat) == (np.inf, np.inf):
                return np.where(floors > 0, np.inf, 0)
            radii = self.value_floor.radii(X.tocsr(), core.threshold)
            return np.where(floors > -np.inf, radii, 0)
        # Under a budget of 0, the certificate check does not examine how a first change would
        # affect a network or an OR-feature, and `sensitivity` does not cover them either.
        is_plain_trees = isinstance(core.model, TreeEnsemble) and not core.or_features
        if 0 in budgets_of(self.threat) and not is_plain_trees:
            return radii
        if not self.sensitivity:
            return np.where(floors > 0, np.inf, 0)
        scores = raw_scores["core"] if raw_scores else core.score(X)
        flagged = (scores > core.threshold) & (floors > -np.inf)
        radii[flagged] = self.sensitivity.radius(X[flagged], scores[flagged], core.threshold)
        return radii

    def _combined_score(self, raw_scores: Mapping[str, FloatArray]) -> FloatArray:
        excess = [raw_scores[name] - sub.threshold for name, sub in self.named_submodels.items()]
        scores: FloatArray = np.max(excess, axis=0)
        return scores
