"""Reading a table's column of text as the words that the mail extractor would find in it.

A detector that is trained on such a column can therefore scan mail, and the other way round.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from unswayed.data.row_batch import RowBatch
from unswayed.data.rows import Row
from unswayed.data.table import Table, table_from_rows, table_rows
from unswayed.errors import warn
from unswayed.extractors.kinds import extractor_of
from unswayed.extractors.mail import MAIL
from unswayed.util.limits import MAX_FEATURES_PER_ROW
from unswayed.util.text import format_list, quote


def reads_words(record: str | None) -> bool:
    """Return whether a model with this record of its extractor, such as "mail/1", reads words."""
    return extractor_of(record) is MAIL


def row_of_words(row: Row, column: str) -> Row:
    """Return a row whose only features are the words of the text in `row.values[column]`.

    A row without that value, such as that of a file, is returned as it is.
    """
    if row.unreadable or row.values is None or column not in row.values:
        return row
    from unswayed.extractors.mail_parser.words import NO_WORDS_NOTE, words_of

    text = row.values[column]
    words = sorted(words_of("" if text is None else str(text)))
    if len(words) > MAX_FEATURES_PER_ROW:
        reason = f"it has over {MAX_FEATURES_PER_ROW:,} features, the limit"
        return replace(row, features=None, values=None, unreadable=reason)
    note = row.note if words else row.note or NO_WORDS_NOTE
    return replace(row, features=words, values=None, note=note, extractor=MAIL.record)


class WordReader:
    """Applies `row_of_words` to the rows of one command, and warns once of what that leaves out.

    If `column` is None, rows pass unchanged.
    """

    def __init__(self, column: str | None) -> None:
        self._column = column
        self._has_warned = False

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        return iter(rows) if self._column is None else map(self._convert, rows)

    def batch(self, batch: RowBatch) -> RowBatch:
        if self._column is None:
            return batch
        return RowBatch.from_rows(self.rows(map(batch.row, range(len(batch.rows)))))

    def _convert(self, row: Row) -> Row:
        assert self._column is not None
        converted = row_of_words(row, self._column)
        others = {*(row.features or ()), *(row.values or ())} - {self._column}
        if others and converted is not row and not self._has_warned:
            self._has_warned = True
            warn(
                f"A detector reads only the words of {quote(self._column)}, so other columns are "
                f"left out, such as {format_list(sorted(others), 3)}. Give them as "
                "--ignore-column to confirm that."
            )
        return converted


def table_of_words(table: Table) -> Table:
    """Return the table of words if a table was read with a text column, or else the table."""
    column = table.provenance.text_column if table.provenance else None
    if column is None:
        return table
    return table_from_rows(WordReader(column).rows(table_rows(table)))
