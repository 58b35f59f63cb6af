"""The conversion from a sample's feature names to the columns that a model reads.

Certificates depend on this step: an attacker cannot gain from exchanging two names only because
both set the same column. Prediction, scanning and audits therefore all encode their samples with
a `FeatureEncoder`, whether they hold a whole table or a stream of rows.
"""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unswayed.data.expected import ExpectedColumns
from unswayed.data.rows import Row
from unswayed.data.table import Table, merge_columns
from unswayed.data.value_columns import value_columns
from unswayed.errors import warn
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.many_names import normal_forms
from unswayed.util.arrays import BoolArray, binary_csr, index_map
from unswayed.util.text import format_list

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# These limits keep the memory use of a scan constant, however long its input is.
_MAX_BATCH_ROWS = 4096
_MAX_BATCH_NAMES = 500_000
_MAX_CACHED_NAMES = 1 << 17

_NO_COLUMN = -1  # `binary_csr` drops negative columns.


class EncodedBatch(NamedTuple):
    """Consecutive rows of a stream, and their encoding of shape (len(rows), n_features)."""

    rows: list[Row]
    X: csr_matrix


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
    def known(self) -> frozenset[str]:
        """The normal forms of the vocabulary, including those that the model has no column for."""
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

    def encode_rows(self, rows: Iterable[Row], *, keep_names: bool) -> Iterator[EncodedBatch]:
        """Convert a stream of rows batch by batch. An unreadable row is encoded as all zeros.

        This is for an encoder without `domains`, and reads values as `present_names` does.

        Without `keep_names`, each row's `features` is set to None once it has been encoded. That
        makes a scan faster: the next row's names reuse the freed memory, and so stay in the CPU's
        cache.
        """
        # This is the innermost loop of `scan`. A cached name must not cost any Python-level call.
        look_up = self._column_cache.__getitem__
        remaining = iter(rows)
        while True:
            batch = []
            row_starts = [0]
            columns = array("i")
            for row in remaining:
                names = present_names(row) if row.values else row.features or ()
                columns.fromlist(list(map(look_up, names)))
                row_starts.append(len(columns))
                batch.append(row)
                if not (keep_names or row.values):
                    row.features = None
                if len(batch) == _MAX_BATCH_ROWS or len(columns) >= _MAX_BATCH_NAMES:
                    break
            if not batch:
                return
            X = binary_csr(np.asarray(columns), row_starts, len(self.features))
            yield EncodedBatch(rows=batch, X=X)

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
        return ExpectedColumns(self.vocabulary, used, self.canonicalizer.normal_form, categorical)

    def knows_any(self, names: Collection[str]) -> bool:
        """Return whether the model has seen any of these names, or an alias of one."""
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

    @cached_property
    def _binary_columns(self) -> dict[str, int]:
        if not self.domains:
            return self.columns
        return {name: column for name, column in self.columns.items() if name not in self.domains}

    @cached_property
    def _column_cache(self) -> _ColumnCache:
        return _ColumnCache(self.canonicalizer, self.columns)


def present_names(row: Row) -> list[str]:
    """Return the names that count as present if a row is read as 0/1: text, or a number above 0."""
    values = (row.values or {}).items()
    valued = [name for name, value in values if isinstance(value, str) or (value or 0) > 0]
    return [*(row.features or ()), *valued]


def row_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Divide a stream of rows into batches of a limited size."""
    batch: list[Row] = []
    n_names = 0
    for row in rows:
        batch.append(row)
        n_names += len(row.features or ()) + len(row.values or ())
        if len(batch) == _MAX_BATCH_ROWS or n_names >= _MAX_BATCH_NAMES:
            yield batch
            batch, n_names = [], 0
    if batch:
        yield batch


class _ColumnCache(dict[str, int]):
    """The columns of recently seen names. Looking up any other name computes its column.

    It needs no lock. Each dict operation is atomic, and a name's column never changes, so the worst
    that a race between threads can cause is a repeated computation.
    """

    def __init__(self, canonicalizer: Threat, columns: dict[str, int]) -> None:
        self._canonicalizer = canonicalizer
        self._columns = columns

    def __missing__(self, name: str) -> int:
        if len(self) >= _MAX_CACHED_NAMES:
            self.clear()
        column = self._columns.get(self._canonicalizer.normal_form(name), _NO_COLUMN)
        self[name] = column
        return column
