"""The refusal of values by the parts of Unswayed that read only 0/1 features."""

from collections.abc import Collection

from unswayed.data.domains import table_domains
from unswayed.data.table import Table, has_values
from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.util.text import format_list


def check_has_only_bits(
    table: Table, threat: Threat, reader: str, numeric: Collection[str] = (), advice: str = ""
) -> None:
    """Raise UnswayedError if the table, the threat or `numeric` makes any feature other than 0/1.

    `reader` is the subject of the message, and `advice` is a further remedy.
    """
    start = f"{reader} reads only 0/1 features, but"
    if has_values(table) and (names := table_domains(table, Threat())):
        raise UnswayedError(
            f"{start} the data has numbers, categories or missing values in "
            f"{format_list(names, 3)}. Give --binarize (in Python, give binarize=True to "
            f"`read_table`), or leave out those columns with --ignore-column. {advice}".rstrip()
        )
    if threat.change or numeric:
        raise UnswayedError(
            f"{start} [[change]] rules and --numeric are for numbers and categories. Leave them "
            f"out. {advice}".rstrip()
        )
