"""The state that the readers of one table's files share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from unswayed.data.expected import ExpectedColumns, similar_names
from unswayed.data.labels import LabelReader
from unswayed.data.provenance import Header, Provenance
from unswayed.data.rows import ReadOptions
from unswayed.errors import quoted, warn
from unswayed.files import path_text


class Reading:
    """`expected` has an entry for each model that will be given the rows."""

    def __init__(self, options: ReadOptions, expected: Sequence[ExpectedColumns] = ()) -> None:
        self.options, self._expected = options, expected
        self.labels = LabelReader(options.positive, options.negative)
        self.declared: dict[str, None] = {}
        """The names of columns, even those that no row sets."""
        self.binarized: set[str] = set()
        self.zeroed: set[str] = set()
        self.zeroed_cells: set[str] = set()
        self._headers: dict[tuple[str, ...], Header] = {}

    @property
    def model_features(self) -> set[str]:
        """Columns with these names are features, even if they are named like a label or an id."""
        return {name for expected in self._expected for name in expected.known}

    @property
    def provenance(self) -> Provenance:
        return Provenance(
            headers=tuple(self._headers.values()),
            binarized=frozenset(self.binarized),
            zeroed=frozenset(self.zeroed),
            zeroed_cells=frozenset(self.zeroed_cells),
            allow_missing_columns=self.options.allow_missing_columns,
        )

    def label_of(self, cell: object) -> int | None:
        return self.labels(cell) if self.options.labels else None

    def declare(self, path: Path, names: Iterable[str]) -> None:
        """Record a file's feature columns, and check them against the models and earlier files."""
        header = Header(path_text(path.name), tuple(names))
        if header.columns in self._headers:
            return
        for expected in self._expected:
            expected.check(header, self.options.allow_missing_columns)
        columns = dict.fromkeys(header.columns)
        fresh = (name for name in columns if name not in self.declared)
        if pairs := similar_names((name for name in self.declared if name not in columns), fresh):
            earlier, own = map(quoted, pairs[0])
            warn(
                f"{path} has the column {own} where an earlier file has {earlier}. They are read "
                "as two features. If they are one, spell them alike."
            )
        self._headers[header.columns] = header
        self.declared |= columns
