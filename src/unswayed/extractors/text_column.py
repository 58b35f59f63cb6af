"""Reading a table's column of text as the words that the mail extractor would find in it.

A detector that is trained on such a column can therefore scan mail, and the other way round.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from unswayed.data.rows import Row
from unswayed.data.table import Table, table_from_rows, table_rows
from unswayed.errors import warn
from unswayed.extractors.mail import MAIL
from unswayed.util.limits import MAX_FEATURES_PER_ROW
from unswayed.util.text import format_list, quote


def row_of_words(row: Row, column: str) -> Row:
    """Return a row whose only features are the words of the text in `row.values[column]`.

    A row without that value, such as that of a file, is returned as it is.
    """
    if row.unreadable or column not in (row.values or ()):
        return row
    from unswayed.extractors.mail_parser.words import words_of

    text = (row.values or {})[column]
    words = sorted(words_of("" if text is None else str(text)))
    if len(words) > MAX_FEATURES_PER_ROW:
        reason = f"it has over {MAX_FEATURES_PER_ROW:,} features, the limit"
        return replace(row, features=None, values=None, unreadable=reason)
    return replace(row, features=words, values=None, extractor=MAIL.record)


def rows_of_words(rows: Iterable[Row], column: str | None) -> Iterator[Row]:
    """Apply `row_of_words` to each row if there is a column, and warn once of other features."""
    if column is None:
        yield from rows
        return
    has_warned = False
    for row in rows:
        converted = row_of_words(row, column)
        if converted is not row and not has_warned:
            others = [
                name for name in (*(row.features or ()), *(row.values or ())) if name != column
            ]
            if others:
                has_warned = True
                warn(
                    f"A detector reads only the words of {quote(column)}, so other columns, such "
                    f"as {format_list(others, 3)}, are left out. To silence this, give them as "
                    "--ignore-column."
                )
        yield converted


def table_of_words(table: Table) -> Table:
    """Return the table of words if a table was read with a text column, or else the table."""
    column = table.provenance.text_column if table.provenance else None
    if column is None:
        return table
    return table_from_rows(rows_of_words(table_rows(table), column))
