"""The order of rows in time. A time is read only when that order is asked for."""

import math
import re
from datetime import UTC

import numpy as np
from dateutil.parser import isoparse
from numpy.typing import NDArray

from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.util.text import quoted

_NUMBER = re.compile(r"-?\d+(\.\d*)?(e\+?\d+)?", re.I)
_FORMS = "Write dates with the year first, such as 2024-03-01 or 2024-03-01T12:00Z, or numbers."


def time_of(table: Table, row: int) -> str:
    """As it was written. Empty where the row has none."""
    detail = table.details and table.details[row]
    return "" if not detail or detail.time is None else str(detail.time).strip()


def instants(table: Table) -> NDArray[np.float64]:
    """A number for each row that grows with its time."""
    texts = [time_of(table, row) for row in range(len(table))]
    if "" in texts:
        raise UnswayedError(
            f"The row {quoted(table.ids[texts.index('')])} has no time. To split by time, give "
            "each row one, in a key or column named `time`."
        )
    values, are_numbers = {}, _NUMBER.fullmatch(texts[0]) is not None
    for text in dict.fromkeys(texts):
        try:
            if are_numbers != bool(_NUMBER.fullmatch(text)):
                raise ValueError(f"the first row has {quoted(texts[0])}")
            values[text] = _finite(text) if are_numbers else _seconds(text)
        except (ValueError, OverflowError) as error:
            raise UnswayedError(
                f"The row {quoted(table.ids[texts.index(text)])} has the time {quoted(text)}, "
                f"which cannot be put in order ({error}). {_FORMS}"
            ) from error
    return np.array([values[text] for text in texts])


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("it is too large")
    return number


def _seconds(text: str) -> float:
    if not text[:4].isdigit():
        raise ValueError("it does not start with a year")
    moment = isoparse(text.replace("/", "-"))
    return float(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
