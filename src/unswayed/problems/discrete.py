"""The audit problem for additions, removals and swaps of binary features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, identity

from unswayed.data.table import Table
from unswayed.models.target import TargetModel
from unswayed.perturbations.compile import SparseDiscreteSet, WitnessDecoder, over_approximation
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Candidates, ModelProblem
from unswayed.problems.raw_names import over_raw_names
from unswayed.problems.witnesses import WitnessValidator
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, IndexArray, to_dense

MAX_BENIGN_SEEDS = 8
_MAX_BATCH_SIZE = 256
# One step of a black-box search makes hundreds of queries for each sample, and the clock is read
# only between steps.
_MAX_BLACK_BOX_BATCH_SIZE = 32
_MAX_CELLS_PER_BATCH = 1 << 20


@dataclass(frozen=True)
class DiscreteSetting:
    """A model, a threat and a table's column names, with all that can be worked out from them.

    That work is slow for a wide table, so it is done once, on first use, and then serves every
    `DiscreteProblem` that is made from the table's rows.

    Attributes
    ----------
    model : TargetModel
    threat : Threat
        It has no rewrites. A case split deals with those first.
    names : list of str
        The names of the columns in which samples are given.
    benign : Table
        A few benign samples for mimicry attacks to copy from.
    original_model : TargetModel, optional
        The model that must confirm witnesses, if `model` is only another view of it.
    """

    model: TargetModel
    threat: Threat
    names: list[str]
    benign: Table
    original_model: TargetModel | None = None

    def table(self, X: csr_matrix) -> Table:
        """Return the samples X as a table of malicious rows."""
        return Table(X, np.ones(X.shape[0], np.int64), self.names, [""] * X.shape[0])

    def inputs(self, X: csr_matrix) -> csr_matrix:
        """Return the model's input for the samples X."""
        return self.model.encoder.encode(self.table(X))

    def with_features(self, table: Table, X: csr_matrix) -> csr_matrix:
        """Return the samples X with a table's features for their own, and in its columns."""
        return table.X

    def encode(self, table: Table, X: csr_matrix, new_values: Mapping[str, Any]) -> csr_matrix:
        """Return the model's input for versions of the one sample X with a table's features."""
        return self.model.encoder.encode(table)

    def over_approximation(self, X: csr_matrix) -> SparseDiscreteSet:
        """Return the verifiers' perturbation sets for the samples X."""
        return self.over_approximation_of_names.for_samples(X)

    def under_approximation(self, X: csr_matrix) -> SparseDiscreteSet:
        """Return the attacks' perturbation sets for the samples X."""
        return self._under_approximation_of_names.for_samples(X)

    @cached_property
    def benign_seeds(self) -> BoolArray:
        """The benign samples, encoded for the model."""
        return to_dense(self.model.encoder.encode(self.benign))

    @cached_property
    def decoder(self) -> WitnessDecoder:
        return WitnessDecoder(self.model.encoder, self.threat)

    @cached_property
    def validator(self) -> WitnessValidator:
        return WitnessValidator(self.original_model or self.model, self.threat)

    @cached_property
    def raw_names_setting(self) -> "DiscreteSetting | None":
        """The same setting over raw names, if the model merges more names than the threat."""
        black_box = over_raw_names(self.model, self.threat, self.names)
        return replace(self, model=black_box, original_model=self.model) if black_box else None

    @cached_property
    def over_approximation_of_names(self) -> SparseDiscreteSet:
        """The verifiers' sets for samples that each have just one of `names`."""
        return over_approximation(self.model.encoder, self.threat, self._one_row_per_name())

    @cached_property
    def _under_approximation_of_names(self) -> SparseDiscreteSet:
        return self.decoder.under_approximation(self._one_row_per_name())

    def _one_row_per_name(self) -> Table:
        return self.table(identity(len(self.names), np.float32, "csr"))


class DiscreteProblem(ModelProblem):
    """Flagged malicious samples under a discrete threat.

    A candidate is a row of Booleans over the model's features.

    Parameters
    ----------
    setting : DiscreteSetting
    X : sparse matrix
        The samples, in the columns `setting.names`.
    seed : int
        The seed of the attacks' random choices.
    verified_sets : SparseDiscreteSet, optional
        The sets that a proof must cover, if they are wider than the setting's threat allows.

    Attributes
    ----------
    model : TargetModel
    random, query_random : numpy.random.Generator
        The attacks' randomness: one stream for their starting points, and one for choosing the
        queries to a black box.
    """

    def __init__(
        self,
        setting: DiscreteSetting,
        X: csr_matrix,
        seed: int,
        verified_sets: SparseDiscreteSet | None = None,
    ) -> None:
        self.setting = setting
        self.model: TargetModel = setting.model
        self.n_features = len(setting.model.encoder.features)
        self.random = np.random.default_rng(seed)
        self.query_random = np.random.default_rng(seed)
        self._table = setting.table(X)
        self._verified_sets = verified_sets or setting.over_approximation(X)

    @property
    def batch_size(self) -> int:
        limit = _MAX_BATCH_SIZE if self.model.submodels else _MAX_BLACK_BOX_BATCH_SIZE
        return max(1, min(limit, _MAX_CELLS_PER_BATCH // max(1, self.n_features)))

    @property
    def encoded(self) -> csr_matrix:
        """All samples, in the model's features."""
        return self._verified_sets.features

    @cached_property
    def used_features(self) -> BoolArray:
        """The features that the model's score may depend on."""
        return self.model.used_features()

    def over_approximation(self, rows: IndexArray) -> DiscreteSet:
        return self._verified_sets.select(rows)

    def under_approximation(self, rows: IndexArray) -> DiscreteSet:
        return self._attacked_sets.select(rows)

    def validate(self, candidates: Candidates, found_by: str) -> dict[int, Witness]:
        """Turn the candidates into changes of names, and keep those that pass the validator."""
        claims = {}
        for row, candidate in zip(candidates.rows.tolist(), candidates.inputs, strict=True):
            names = self._table.features(row)
            claims[row] = names, self.setting.decoder.decode(names, candidate)
        return self.setting.validator.validate(claims)

    @cached_property
    def _attacked_sets(self) -> SparseDiscreteSet:
        return self.setting.under_approximation(self._table.X)
