"""The state that the readers of one table's files share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from unswayed.data.expected import ExpectedColumns, similar_names
from unswayed.data.labels import BENIGN_WORDS, LabelReader
from unswayed.data.provenance import Header, Provenance
from unswayed.data.rows import ReadOptions, canonical
from unswayed.errors import warn
from unswayed.util.files import path_text
from unswayed.util.text import format_list, quoted


class Reading:
    """`expected` has an entry for each model that will be given the rows."""

    def __init__(self, options: ReadOptions, expected: Sequence[ExpectedColumns] = ()) -> None:
        self.options, self._expected = options, expected
        self.labels = LabelReader(options.positive, options.negative)
        self.expects_labels = True
        """False where labels are read if there are any, and a table without them is usual."""
        self.declared: dict[str, None] = {}
        """The names of columns, even those that no row sets."""
        self.binarized: set[str] = set()
        self.zeroed: set[str] = set()
        self.zeroed_cells: set[str] = set()
        self._headers: dict[tuple[str, ...], Header] = {}
        column = canonical(options.label_column or "").removeprefix("is_")
        if column in BENIGN_WORDS - {"0", "n"} and options.labels and not options.positive:
            warn(
                f"In the column {quoted(options.label_column)}, 1 is read as malicious. If it "
                "means benign there, give --positive 0."
            )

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
        if self._headers and not self._expected:
            self._warn_of_other_columns(path, header.columns)
        self._headers[header.columns] = header
        self.declared |= dict.fromkeys(header.columns)

    def _warn_of_other_columns(self, path: Path, columns: tuple[str, ...]) -> None:
        """With a file for each class, a column that one of them lacks gives the label away."""
        own = set(columns)
        lacking = [name for name in self.declared if name not in own]
        further = [name for name in columns if name not in self.declared]
        if pairs := similar_names(lacking, further):
            warn(
                f"{path} has the column {quoted(pairs[0][1])} where an earlier file has "
                f"{quoted(pairs[0][0])}. They are read as two features. If they are one, spell "
                "them alike."
            )
        elif odd := lacking + further:
            warn(
                f"{path} and an earlier file do not have the same columns: {format_list(odd)}. A "
                "missing column is read as 0, which is right only if no row of that file has it."
            )
