"""The conversion from a sample's feature names to the columns that a model reads.

Certificates depend on this step: an attacker cannot gain from exchanging two names only because
both set the same column. Prediction, scanning and audits therefore all encode their samples with
a `FeatureEncoder`, whether they hold a whole table or a stream of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unswayed.data.expected import ExpectedColumns
from unswayed.data.row_batch import RowBatch
from unswayed.data.rows import Row
from unswayed.data.table import Table, merge_columns
from unswayed.data.value_columns import value_columns
from unswayed.errors import warn
from unswayed.threats import Threat
from unswayed.threats.counts import respells_words
from unswayed.threats.domains import Domains
from unswayed.threats.many_names import normal_forms
from unswayed.util.arrays import BoolArray, index_map
from unswayed.util.binary_rows import BinaryRows
from unswayed.util.limits import MAX_CACHED_NAME_LENGTH
from unswayed.util.text import format_list

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# This limit keeps the memory use of a scan constant, however many names its input has.
_MAX_CACHED_NAMES = 1 << 17

_NO_COLUMN = -1  # `BinaryRows.from_columns` drops negative columns.


@dataclass(frozen=True)
class FeatureEncoder:
    """Converts samples to a model's input.

    A name sets the 0/1 column of its normal form. A name whose normal form is not among `features`
    is ignored. A feature in `domains` keeps its name and its value, coded as `Domain` describes.
    One encoder may be used from several threads at once.
    """

    canonicalizer: Threat
    """Gives each name its normal form. It is `Threat()` for a model that reads raw names."""
    vocabulary: list[str]
    """Every name that the model has seen, as it was spelt then."""
    features: list[str]
    """The normal form that each of the model's columns stands for."""
    domains: Domains = field(default_factory=dict)
    """The domain of each of `features` that is not a plain 0/1 feature."""

    @classmethod
    def from_columns(
        cls, canonicalizer: Threat, vocabulary: list[str], columns: dict[str, int]
    ) -> FeatureEncoder:
        """Create an encoder from an existing `index_map` of the features, without rebuilding it."""
        encoder = cls(canonicalizer=canonicalizer, vocabulary=vocabulary, features=list(columns))
        vars(encoder)["columns"] = columns  # This is where `cached_property` keeps its value.
        return encoder

    @cached_property
    def columns(self) -> dict[str, int]:
        """The column of each of `features`."""
        return index_map(self.features)

    @cached_property
    def spellings(self) -> frozenset[str]:
        """The vocabulary as a set."""
        return frozenset(self.vocabulary)

    @cached_property
    def known(self) -> frozenset[str]:
        """The normal forms of the vocabulary, including those that the model has no column for."""
        if not self._merges_names:
            return self.spellings
        return frozenset(normal_forms(self.canonicalizer, self.vocabulary))

    def column_of(self, name: str) -> int | None:
        """Return the column that a name sets, or None if the model ignores the name."""
        if name in self.domains:
            return self.columns[name]
        return self._binary_columns.get(self.canonicalizer.normal_form(name))

    def encode(self, table: Table) -> csr_matrix:
        """Convert a table to a matrix of shape (n_samples, n_features)."""
        if not self.domains:
            return merge_columns(table, self.canonicalizer.normal_form, self.columns)
        columns = {name: self.column_of(name) for name in table.names if name not in self.domains}
        known = {name: column for name, column in columns.items() if column is not None}
        bits = merge_columns(table, str, known, len(self.features))
        return bits + value_columns(table, self.domains, self.columns)

    def encode_batch(self, batch: RowBatch) -> BinaryRows:
        """Convert a batch of rows. An unreadable row is encoded as all zeros.

        This is for an encoder without `domains`, and reads values as `present_names` does.
        """
        if any(row.values for row in batch.rows):
            whole_rows = map(batch.row, range(len(batch.rows)))
            batch = RowBatch.from_rows(Row("", features=present_names(row)) for row in whole_rows)
        columns = self.columns_of(batch.names).take(batch.codes)
        return BinaryRows.from_columns(columns, batch.starts, len(self.features))

    def columns_of(self, names: Iterable[str]) -> NDArray[np.int32]:
        """Return `column_of` for each name, with -1 in place of None."""
        if self._merges_names:
            return np.fromiter(map(self._column_cache.__getitem__, names), np.int32)
        return np.fromiter(map(self.columns.get, names, repeat(_NO_COLUMN)), np.int32)

    def expected_columns(self, is_used: BoolArray | None = None) -> ExpectedColumns:
        """Return the columns that a table must have.

        `is_used` marks the features that the model's score depends on. By default all do.
        """
        used = self.columns if is_used is None else set(compress(self.features, is_used))
        if self.domains:
            used = set(map(self.canonicalizer.normal_form, used))
        categorical = [
            name
            for name, domain in self.domains.items()
            if any(isinstance(category, str) for category in domain.categories)
        ]
        return ExpectedColumns(
            self.vocabulary,
            used,
            self.canonicalizer.normal_form,
            categorical,
            merges_spellings=respells_words(self.canonicalizer),
        )

    def knows_any(self, names: Collection[str]) -> bool:
        """Return whether the model has seen any of these names, or an alias of one."""
        if not self.spellings.isdisjoint(names):
            return True
        return not self.known.isdisjoint(map(self.canonicalizer.normal_form, names))

    def warn_if_unrelated(self, names: Collection[str]) -> bool:
        """Warn if the input has names but the model knows none of them, and return whether so.

        All such samples get the same score, which must not be mistaken for a verdict.
        """
        if not names or self.knows_any(names):
            return False
        message = (
            f"The input shares no feature with the model, which knows "
            f"{format_list(self.vocabulary, 3)}. The scores are therefore meaningless. Check that "
            "the features were extracted in the same way as for training."
        )
        folded_vocabulary = set(map(str.casefold, self.vocabulary))
        if not folded_vocabulary.isdisjoint(map(str.casefold, names)):
            message += " Some names differ in letter case alone, and names are case-sensitive."
        warn(message)
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the caches out of a pickle, such as the one that is sent to a Dask worker."""
        return type(self), (self.canonicalizer, self.vocabulary, self.features, self.domains)

    @property
    def _merges_names(self) -> bool:
        return bool(self.canonicalizer.naming or self.canonicalizer.swap)

    @cached_property
    def _binary_columns(self) -> dict[str, int]:
        if not self.domains:
            return self.columns
        return {name: column for name, column in self.columns.items() if name not in self.domains}

    @cached_property
    def _column_cache(self) -> _ColumnCache:
        return _ColumnCache(self.column_of)


def present_names(row: Row) -> list[str]:
    """Return the names that count as present if a row is read as 0/1: text, or a number above 0."""
    values = (row.values or {}).items()
    valued = [name for name, value in values if isinstance(value, str) or (value or 0) > 0]
    return [*(row.features or ()), *valued]


class _ColumnCache(dict[str, int]):
    """The columns of recently seen names. Looking up any other name computes its column.

    It needs no lock. Each dict operation is atomic, and a name's column never changes, so the worst
    that a race between threads can cause is a repeated computation.
    """

    def __init__(self, column_of: Callable[[str], int | None]) -> None:
        self._column_of = column_of

    def __missing__(self, name: str) -> int:
        if len(self) >= _MAX_CACHED_NAMES:
            self.clear()
        column = self._column_of(name)
        column = _NO_COLUMN if column is None else column
        if len(name) <= MAX_CACHED_NAME_LENGTH:
            self[name] = column
        return column
