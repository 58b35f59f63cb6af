"""Turn tables of named features into the matrices that a detector is trained on.

A model's columns are normal forms: names that an attacker can exchange share one column. The
columns are sorted, so that the order of a table's columns cannot change the fitted model.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.labels import CLASSES
from unswayed.data.table import LabelledMatrix, Table, merge_columns
from unswayed.errors import UnswayedError, warn
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import canonicalizer_for
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.or_features import OrFeatures
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.threats.or_features import monotone_or_features
from unswayed.util.arrays import index_map
from unswayed.util.text import format_count, quote

# Above this many features, we suggest --min-count.
_MANY_FEATURES = 200_000


@dataclass(frozen=True)
class TrainingMatrices:
    """The 0/1 features of the training and validation samples, as two labelled matrices."""

    features: list[str]
    """The normal form that each column stands for."""
    or_features: list[list[int]]
    """For each OR-feature, the columns of its members. Only the certified submodel reads them."""
    train: LabelledMatrix
    validation: LabelledMatrix

    @classmethod
    def from_tables(
        cls,
        train: Table,
        validation: Table,
        threat: Threat,
        config: DetectorConfig,
        value_features: Collection[str] = (),
    ) -> "TrainingMatrices":
        """Choose the columns from the training table, and encode both tables with them.

        `value_features` are left out, and so is any swap group that would have the name of one.
        """
        canonicalizer = canonicalizer_for(config.method, threat)
        train = without_columns(train, value_features)
        validation = without_columns(validation, value_features)
        all_forms = normal_forms(train, canonicalizer, config.min_count)
        forms = [form for form in all_forms if form not in value_features]
        _check_feature_count(len(forms) + len(value_features), config.min_count)
        or_sets = monotone_or_features(threat, forms) if config.method == "certified" else []
        or_sets = [each for each in or_sets if not any(form in value_features for form in each)]
        # A member of an OR-feature needs a column even if no training sample has it.
        columns = index_map(sorted(set(forms).union(*or_sets)))

        encoder = FeatureEncoder(canonicalizer, vocabulary=train.names, features=list(columns))
        return cls(
            features=list(columns),
            or_features=[[columns[form] for form in members] for members in or_sets],
            train=(encoder.encode(train), train.y),
            validation=(encoder.encode(validation), validation.y),
        )

    def or_feature_encoder(self) -> OrFeatures | None:
        """Return the object that computes the OR-features, or None if there are none."""
        return OrFeatures(self.or_features, len(self.features)) if self.or_features else None

    def with_or_features(self, rows: LabelledMatrix) -> LabelledMatrix:
        """Append a column for each OR-feature, which gives the certified submodel's input."""
        X, y = rows
        encoder = self.or_feature_encoder()
        return (encoder.append_columns(X).tocsr(), y) if encoder else rows

    def allowed_directions(self, threat: Threat) -> AllowedDirections:
        """Return the directions in which each input of the certified submodel can change."""
        return AllowedDirections.from_normal_forms(threat, self.features, self.or_features)


def refuse_raw_text(table: Table) -> None:
    """Raise UnswayedError if the table has a column of free text, which no detector can read."""
    if table.provenance and (column := table.provenance.text_column):
        raise UnswayedError(
            f"The column {quote(column)} is raw text (--text-column), but Unswayed's own detectors "
            "read only 0/1 features, numbers and categories. To use the other columns, give it as "
            "--ignore-column instead. To use the text, fit a scikit-learn text pipeline, which "
            "`unswayed audit` can check: see docs/text.md."
        )


def labelled_rows(table: Table, role: str) -> Table:
    """Return the rows that have a label, and warn of any that were left out.

    `role` says in messages what the table is for, such as "training". Raises UnswayedError unless
    both classes occur, or if the table holds raw text.
    """
    refuse_raw_text(table)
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


def normal_forms(table: Table, canonicalizer: Threat, min_count: int = 1) -> dict[str, int]:
    """Give a column number to each normal form that at least `min_count` samples have."""
    occurring = np.flatnonzero(table.X.getnnz(axis=0))
    forms = {canonicalizer.normal_form(table.names[column]) for column in occurring}
    columns = index_map(sorted(forms))
    if min_count == 1:
        return columns
    counts = merge_columns(table, canonicalizer.normal_form, columns).getnnz(axis=0)
    return index_map(compress(columns, counts >= min_count))


def normal_form_matrix(table: Table, canonicalizer: Threat) -> csr_matrix:
    """Encode a table with one column for every normal form that occurs in it."""
    return merge_columns(table, canonicalizer.normal_form, normal_forms(table, canonicalizer))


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
            "Use --min-count 5 to leave out the rare ones."
        )
