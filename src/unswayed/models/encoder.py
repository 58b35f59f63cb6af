"""The mapping from feature names to the columns of a model."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from scipy.sparse import csr_matrix

from unswayed.data.expected import ExpectedColumns
from unswayed.data.table import Table, merge_columns
from unswayed.errors import warn
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, index_map
from unswayed.util.text import format_list


@dataclass(frozen=True)
class FeatureEncoder:
    """How a model sees names: it reads `features`, which are normal forms of `view`."""

    canonicalizer: Threat
    vocabulary: list[str]
    features: list[str]

    @cached_property
    def columns(self) -> dict[str, int]:
        return index_map(self.features)

    def column_of(self, name: str) -> int | None:
        return self.columns.get(self.canonicalizer.normal_form(name))

    def encode(self, table: Table) -> csr_matrix:
        return merge_columns(table, self.canonicalizer.normal_form, self.columns)

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(map(self.canonicalizer.normal_form, self.vocabulary))

    def expected_columns(self, is_used: BoolArray) -> ExpectedColumns:
        """Return the columns that a table must have. `is_used` marks the features that matter."""
        read = compress(self.features, is_used)
        return ExpectedColumns(self.vocabulary, set(read), self.canonicalizer.normal_form)

    def knows_any(self, names: Collection[str]) -> bool:
        return not self.known.isdisjoint(map(self.canonicalizer.normal_form, names))

    def warn_if_unrelated(self, names: Collection[str]) -> bool:
        """Rows in another vocabulary all score alike, which must not pass for a verdict."""
        if is_foreign := bool(names) and not self.knows_any(names):
            examples = format_list(self.vocabulary, 3)
            folded = set(map(str.casefold, self.vocabulary))
            is_case = not folded.isdisjoint(map(str.casefold, names))
            warn(
                f"The input shares no feature with the model ({examples}): scores say nothing."
                + " Some names differ in letter case alone, which counts." * is_case
            )
        return is_foreign
