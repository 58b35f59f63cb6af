"""Turn tables of named features into the matrices that a detector is trained on.

A model's columns are normal forms: names that an attacker can exchange share one column. The
columns are sorted, so that the order of a table's columns cannot change the fitted model.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from unswayed.data.labels import CLASSES
from unswayed.data.table import LabelledMatrix, Table, merge_columns
from unswayed.errors import UnswayedError, warn
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import canonicalizer_for
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.or_features import OrFeatures
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat, many_names
from unswayed.threats.or_features import monotone_or_features
from unswayed.threats.renaming import renamable_columns
from unswayed.training.sharded_table import AnyTable, ShardedTable, as_sharded
from unswayed.util.arrays import IndexArray, index_map
from unswayed.util.shards import Shards
from unswayed.util.text import format_count

# Above this many features, we suggest --min-count.
_MANY_FEATURES = 200_000


@dataclass(frozen=True)
class TrainingMatrices:
    """The 0/1 features of the training and validation samples, as two labelled matrices."""

    canonicalizer: Threat
    """Gives each name its normal form."""
    features: list[str]
    """The normal form that each column stands for."""
    or_features: list[list[int]]
    """For each OR-feature, the columns of its members. Only the certified submodel reads them."""
    train: Shards[LabelledMatrix]
    validation: Shards[LabelledMatrix]

    @classmethod
    def from_tables(
        cls,
        train: ShardedTable,
        validation: ShardedTable,
        threat: Threat,
        config: DetectorConfig,
        value_features: Collection[str] = (),
        left_out: Collection[str] = (),
    ) -> "TrainingMatrices":
        """Choose the columns from the training table, and encode both tables with them.

        `value_features` are left out, and so is any swap group that would have the name of one.
        The names in `left_out` get no column either.
        """
        canonicalizer = canonicalizer_for(config.method, threat)
        if value_features:
            train = as_sharded(without_columns(train.whole, value_features))
            validation = as_sharded(without_columns(validation.whole, value_features))
        all_forms = normal_forms(train, canonicalizer, config.min_count)
        forms = [form for form in all_forms if form not in value_features and form not in left_out]
        _check_feature_count(len(forms) + len(value_features), config.min_count)
        or_sets = monotone_or_features(threat, forms) if config.method == "certified" else []
        or_sets = [each for each in or_sets if not any(form in value_features for form in each)]
        # A member of an OR-feature needs a column even if no training sample has it.
        columns = index_map(sorted(set(forms).union(*or_sets)))

        encode = partial(_encode, FeatureEncoder.from_columns(canonicalizer, train.names, columns))
        return cls(
            canonicalizer=canonicalizer,
            features=list(columns),
            or_features=[[columns[form] for form in members] for members in or_sets],
            train=train.shards.derive(encode),
            validation=validation.shards.derive(encode),
        )

    def or_feature_encoder(self) -> OrFeatures | None:
        """Return the object that computes the OR-features, or None if there are none."""
        return OrFeatures(self.or_features, len(self.features)) if self.or_features else None

    def with_or_features(self, rows: Shards[LabelledMatrix]) -> Shards[LabelledMatrix]:
        """Append a column for each OR-feature, which gives the certified submodel's input."""
        encoder = self.or_feature_encoder()
        return rows.derive(partial(_append_or_features, encoder)) if encoder else rows

    def allowed_directions(self, threat: Threat) -> AllowedDirections:
        """Return the directions in which each input of the certified submodel can change."""
        directions = AllowedDirections.from_normal_forms(threat, self.features, self.or_features)
        return self._with_renamings(directions, threat)

    def directions_without_budget(self, threat: Threat) -> AllowedDirections:
        """Return those of the `allowed_directions` that use no budget."""
        directions = AllowedDirections.without_budget(threat, self.features, self.or_features)
        return self._with_renamings(directions, threat)

    def _with_renamings(self, directions: AllowedDirections, threat: Threat) -> AllowedDirections:
        can_increase = list(directions.can_increase)
        for column in renamable_columns(threat, self.features):
            can_increase[column] = True
        return replace(directions, can_increase=can_increase)


def labelled_rows(table: AnyTable, role: str) -> AnyTable:
    """Return the rows that have a label, and warn of any that were left out.

    `role` says in messages what the table is for, such as "training". Raises UnswayedError unless
    both classes occur.
    """
    labelled = table if np.all(table.y >= 0) else table[table.y >= 0]
    if not len(labelled):
        raise UnswayedError(
            f"No {role} row has a label. Name the label's column with --label-column, "
            "or give `extract` a --label."
        )
    for label, class_name in enumerate(CLASSES):
        if label not in labelled.y:
            raise UnswayedError(
                f"The {role} data has no {class_name} row, and both classes are needed. "
                "Add some, or check --positive."
            )
    if n_skipped := len(table) - len(labelled):
        warn(f"Left out {format_count(n_skipped, f'unlabelled or unreadable {role} row')}.")
    return labelled


def normal_forms(table: ShardedTable, canonicalizer: Threat, min_count: int = 1) -> dict[str, int]:
    """Give a column number to each normal form that at least `min_count` samples have."""
    forms: set[str] = set().union(*table.shards.map(partial(_forms_that_occur, canonicalizer)))
    columns = index_map(sorted(forms))
    if min_count == 1:
        return columns
    counts = np.sum(table.shards.map(partial(_count_samples, canonicalizer, columns)), axis=0)
    return index_map(compress(columns, counts >= min_count))


def count_normal_forms(
    canonicalizer: Threat, table: Table, columns: Mapping[str, int] | None = None
) -> IndexArray:
    """Return how many normal forms each sample has, or how many of those in `columns`."""
    if columns is None:
        columns = index_map(_forms_that_occur(canonicalizer, table))
    sizes: IndexArray = merge_columns(table, canonicalizer.normal_form, columns).getnnz(axis=1)
    return sizes


def without_columns(table: Table, names: Collection[str]) -> Table:
    """Return a table without the named features."""
    if not names:
        return table
    is_kept = np.array([name not in names for name in table.names], bool)
    return replace(table, X=table.X[:, is_kept], names=list(compress(table.names, is_kept)))


def _check_feature_count(n_features: int, min_count: int) -> None:
    if min_count > 1 and not n_features:
        raise UnswayedError(
            f"No feature occurs in {min_count:,} or more training samples. Lower --min-count."
        )
    if min_count == 1 and n_features > _MANY_FEATURES:
        warn(
            f"The training data has {n_features:,} features, and the model will list them all. "
            "Use --min-count 2 to leave out those that only one sample has."
        )


def _forms_that_occur(canonicalizer: Threat, table: Table) -> set[str]:
    names = compress(table.names, table.X.getnnz(axis=0).tolist())
    return set(many_names.normal_forms(canonicalizer, names))


def _count_samples(canonicalizer: Threat, columns: Mapping[str, int], table: Table) -> IndexArray:
    counts: IndexArray = merge_columns(table, canonicalizer.normal_form, columns).getnnz(axis=0)
    return counts


def _encode(encoder: FeatureEncoder, table: Table) -> LabelledMatrix:
    return encoder.encode(table), table.y


def _append_or_features(encoder: OrFeatures, rows: LabelledMatrix) -> LabelledMatrix:
    X, y = rows
    return encoder.append_columns(X).tocsr(), y
