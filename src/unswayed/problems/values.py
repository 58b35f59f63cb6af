"""The audit problem for a model with numbers or categories, or one that is only a `ValueModel`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, hstack

from unswayed.data.table import Table, binary_part
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel
from unswayed.perturbations.compile import SparseDiscreteSet
from unswayed.perturbations.compile_values import ValueSetCompiler
from unswayed.perturbations.directions import columns_of_rewritten_groups
from unswayed.perturbations.values import ValueSet, Variables
from unswayed.problems.base import Candidates, ModelProblem
from unswayed.problems.discrete import MAX_BENIGN_SEEDS, DiscreteSetting
from unswayed.problems.members import MemberView
from unswayed.problems.value_witnesses import ValueClaim, ValueWitnessValidator, call_or_default
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.threats.counts import other_spellings
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

_MAX_BATCH_SIZE = 1024
_MAX_CELLS_PER_BATCH = 1 << 19


@dataclass(frozen=True)
class ValueSetting:
    """A model, a threat and a table's column names, with all that can be worked out from them.

    A sample is a row of a matrix with two parts: its 0/1 features in the columns `names`, and then
    its numbers and categories in the model's columns. `samples` builds such a matrix.

    Attributes
    ----------
    model : TargetModel
    threat : Threat
        It has no rewrites. A case split deals with those first.
    names : list of str
        The names of the samples' 0/1 columns.
    benign : sparse matrix
        The benign samples, encoded for the model.
    has_fractions : array of shape (n_features,)
        Marks the model's columns in which the data has a number that is not whole.
    whole_threat : Threat
        The threat with its rewrites.
    """

    model: TargetModel
    threat: Threat
    names: list[str]
    benign: csr_matrix
    has_fractions: BoolArray
    whole_threat: Threat

    @classmethod
    def from_table(
        cls, model: TargetModel, threat: Threat, table: Table, encoded: csr_matrix
    ) -> "ValueSetting":
        """Create the setting for a table, which `encoded` holds in the model's columns."""
        fractional = encoded.indices[np.floor(encoded.data) < encoded.data]
        return cls(
            model=model,
            threat=threat if threat.ball else threat.after_rewrites(),
            names=table.names,
            benign=encoded[table.y == 0],
            has_fractions=np.bincount(fractional, minlength=encoded.shape[1]) > 0,
            whole_threat=threat,
        )

    def samples(self, table: Table, encoded: csr_matrix) -> csr_matrix:
        """Return the samples of a table, which `encoded` holds in the model's columns."""
        encoder = self.model.encoder
        values = encoded.copy()
        holds_values = np.array([name in encoder.domains for name in encoder.features], bool)
        values.data[~holds_values[values.indices]] = 0
        values.eliminate_zeros()
        return _join(binary_part(table, encoder.domains).X, values)

    def inputs(self, X: csr_matrix) -> csr_matrix:
        """Return the model's input for the samples X."""
        return self.bits.model.encoder.encode(self.table(X)) + self.values(X)

    def with_features(self, table: Table, X: csr_matrix) -> csr_matrix:
        """Return the samples X with a table's 0/1 features for their own, and in its columns."""
        return _join(table.X, self.values(X))

    def encode(self, table: Table, X: csr_matrix, new_values: Mapping[str, Any]) -> csr_matrix:
        """Return the model's input for versions of the one sample X.

        Each has the 0/1 features of a row of the table, and all have the `new_values`.
        """
        encoder = self.model.encoder
        cells = self.values(X).toarray()
        for name, value in new_values.items():
            cells[0, encoder.columns[name]] = encoder.domains[name].cell_of(value)
        return self.bits.model.encoder.encode(table) + csr_matrix(cells)[np.zeros(len(table), int)]

    def table(self, X: csr_matrix) -> Table:
        """Return the 0/1 features of the samples X as a table of malicious rows."""
        return self.bits.table(X[:, : len(self.names)])

    def values(self, X: csr_matrix) -> csr_matrix:
        """Return the numbers and categories of the samples X, in the model's columns."""
        return X[:, len(self.names) :]

    def over_approximation(self, X: csr_matrix) -> SparseDiscreteSet:
        """Return the sets that the 0/1 features of the samples X can reach."""
        return self.bits.over_approximation(self.table(X).X)

    @cached_property
    def spellings(self) -> dict[str, set[str]]:
        """For each word that the model or the table has in several spellings, the other ones."""
        return other_spellings(self.threat, {*self.model.encoder.features, *self.names})

    @cached_property
    def benign_points(self) -> FloatArray:
        """The points of the benign samples with the lowest distinct scores, for attacks to copy."""
        _, first_with_score = np.unique(self.model.score(self.benign), return_index=True)
        variables = self.compiler.variables
        seeds = self.benign[first_with_score[:MAX_BENIGN_SEEDS]]
        return variables.read(seeds[:, variables.columns].toarray())

    @property
    def is_one_tree_ensemble(self) -> bool:
        """Whether the model is a tree ensemble whose every split the verifiers can follow."""
        views = self.members
        return len(views) == 1 and views[0].is_trees and not views[0].unknown_columns.any()

    @cached_property
    def bits(self) -> DiscreteSetting:
        """The setting for the 0/1 features alone, in which no name sets any other column."""
        encoder = self.model.encoder
        vocabulary = [name for name in encoder.vocabulary if name not in encoder.domains]
        features = [
            _unused_name(column) if name in encoder.domains else name
            for column, name in enumerate(encoder.features)
        ]
        model = replace(
            self.model, encoder=FeatureEncoder(encoder.canonicalizer, vocabulary, features)
        )
        threat = Threat() if self.threat.ball else self.threat
        no_samples = Table(csr_matrix((0, len(self.names))), np.empty(0, np.int64), self.names, [])
        return DiscreteSetting(model, threat, self.names, no_samples)

    @cached_property
    def compiler(self) -> ValueSetCompiler:
        """The object that builds the samples' perturbation sets."""
        encoder = self.bits.model.encoder
        sets = self.bits.over_approximation_of_names
        groups = sets.groups
        is_movable = groups.addable | groups.removable | (groups.sizes > 1)
        is_movable |= sets.hideable | sets.unconstrained | (sets.hidden_groups.getnnz(axis=0) > 0)
        if self.whole_threat.rewrite:
            rewritten = columns_of_rewritten_groups(
                self.whole_threat, encoder.canonicalizer, encoder.features
            )
            is_movable[groups.group[list(set().union(*rewritten.values()))]] = True
        return ValueSetCompiler(
            encoder=self.model.encoder,
            threat=self.threat,
            groups=groups,
            is_movable_bit=is_movable[groups.group],
            is_used=self.model.used_features(),
            has_fractions=self.has_fractions,
        )

    @cached_property
    def members(self) -> list[MemberView]:
        """Each member of the converted model as a function of the variables."""
        members = self.model.value_model.members if self.model.value_model else []
        return [MemberView(member, self.compiler.variables) for member in members]

    @cached_property
    def validator(self) -> ValueWitnessValidator:
        return ValueWitnessValidator(self.model, self.bits.model.encoder, self.threat)


class ValueProblem(ModelProblem):
    """Flagged malicious samples under a threat that may move numbers and categories.

    A candidate is a point of the setting's variables. The parameters are those of
    `DiscreteProblem`, and `verified_sets` concerns only the 0/1 features.
    """

    def __init__(
        self,
        setting: ValueSetting,
        X: csr_matrix,
        seed: int,
        verified_sets: SparseDiscreteSet | None = None,
    ) -> None:
        self.setting = setting
        self.model: TargetModel = setting.model
        self.random = np.random.default_rng(seed)
        self._table = setting.table(X)
        self._values = setting.values(X)
        self._plain_sets = setting.over_approximation(X)
        self._verified_sets = verified_sets or self._plain_sets
        self.encoded: csr_matrix = self._plain_sets.features + self._values

    @property
    def batch_size(self) -> int:
        return max(1, min(_MAX_BATCH_SIZE, _MAX_CELLS_PER_BATCH // max(1, self.encoded.shape[1])))

    @property
    def variables(self) -> Variables:
        return self.setting.compiler.variables

    def over_approximation(self, rows: IndexArray) -> ValueSet:
        """Return the sets, in which a count that other spellings can feed has no upper limit."""
        bit_sets = self._verified_sets.select(rows)
        return self.setting.compiler.sets(self.encoded[rows], bit_sets, self.setting.spellings)

    def under_approximation(self, rows: IndexArray) -> ValueSet:
        """Return the sets without rewrites.

        They are too large only where the model merges names that the threat keeps apart, or a swap
        group is very large. `validate` rejects the candidates that come of that.
        """
        return self.setting.compiler.sets(self.encoded[rows], self._plain_sets.select(rows))

    def estimate(self, inputs: csr_matrix) -> FloatArray:
        """Score encoded inputs for an attack. One that the model refuses gets infinity."""
        converted = self.model.value_model
        if converted and not any(view.is_trees for view in self.setting.members):
            scores = call_or_default(converted.score, inputs, np.inf)
            return np.where(np.isnan(scores), np.inf, scores)
        return call_or_default(self.model.score, inputs, np.inf)

    def validate(self, candidates: Candidates, found_by: str) -> dict[int, Witness]:
        """Turn the candidates into changes of names and values, and keep those that are valid."""
        encoder = self.model.encoder
        variables = self.variables
        holds_value = variables.bit_of < 0
        columns = variables.columns[holds_value]
        samples = self.encoded[candidates.rows]
        before = samples[:, variables.columns].toarray()
        inputs = variables.write(samples, candidates.inputs)
        after = inputs[:, variables.columns].toarray()
        is_changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
        is_bit = np.ones(inputs.shape[1], bool)
        is_bit[[encoder.columns[name] for name in encoder.domains]] = False

        claims = {}
        for place, row in enumerate(candidates.rows.tolist()):
            names = self._table.features(row)
            witness = Witness(add=[], remove=[])
            if is_changed[place, ~holds_value].any():
                target = (inputs[place].toarray()[0] != 0) & is_bit
                witness = self.setting.bits.decoder.decode(names, target)
            changed = np.flatnonzero(is_changed[place, : len(columns)])
            cells = dict(
                zip(columns[changed].tolist(), after[place, changed].tolist(), strict=True)
            )
            claims[row] = ValueClaim(names, row, witness, cells)
        return self.setting.validator.validate(claims, self._values)


def _join(bits: csr_matrix, values: csr_matrix) -> csr_matrix:
    return hstack([bits, values], format="csr", dtype=np.float64)


def _unused_name(column: int) -> str:
    """Return a name that no sample has, and that no naming rule merges with another."""
    return f"@\0{column}"
