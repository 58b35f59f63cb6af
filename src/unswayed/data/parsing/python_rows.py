"""Converting a row that a Python program gives to what a line of JSON would decode to."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from unswayed.data.parsing.records import EXAMPLE_ROW
from unswayed.errors import UnswayedError
from unswayed.util.text import quote


def as_json_object(row: object) -> dict[str, Any]:
    """Return a copy of a mapping in plain types. A collection of names becomes its `features`."""
    if isinstance(row, str | bytes) or not isinstance(row, Iterable):
        raise UnswayedError(
            f"it is of the type {type(row).__name__}, and must be a dict or a list of names. "
            f"{EXAMPLE_ROW}"
        )
    # A pandas Series has `items` too, and iterating it would give only its cells.
    record = dict(row.items()) if hasattr(row, "items") else {"features": row}
    try:
        # Bytes are left for the checks of each field to refuse, or they would become Base64.
        plain: dict[str, Any] = msgspec.to_builtins(
            record, builtin_types=(bytes, bytearray, memoryview), enc_hook=_to_plain_type
        )
    except (TypeError, RecursionError) as error:
        raise UnswayedError(f"it is not like JSON: {error}. {EXAMPLE_ROW}") from error
    values = plain.get("values")
    for key in (*plain, *(values if isinstance(values, dict) else ())):
        if not isinstance(key, str):
            raise UnswayedError(f"the key {quote(key)} is not a string. {EXAMPLE_ROW}")
    return plain


def _to_plain_type(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"it holds an object of the type {type(value).__name__}")
