"""Reading the `values` of a record, whose numbers, strings and nulls have types of their own."""

from math import isnan
from sys import float_info
from typing import Any

from unswayed.data.context import ReadContext
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError
from unswayed.threats.domains import Value, plain_number
from unswayed.util.text import quote

_SINGLE_VALUE = int | float | str | None


def take_values(fields: dict[str, Any], context: ReadContext) -> dict[str, Any] | None:
    """Remove the values and the text from a record's fields, and return them as one mapping.

    Beside a list of features, a `values` that does not map names to single values is taken for
    an unrelated key, and is ignored like any other.
    """
    values: dict[str, Any] | None = fields.pop("values", None)
    if not isinstance(values, dict):
        values = None
    elif nested := [name for name, value in values.items() if not isinstance(value, _SINGLE_VALUE)]:
        problem = f"the value of {quote(nested[0])} is not a number, a string or null."
        if fields.get("features") is None:
            raise UnswayedError(f"{problem} Give each value a name of its own.")
        context.warn_once(f"The key `values` is ignored where {problem}", topic="nested values")
        values = None
    if values and (column := context.options.group_column) in values:
        fields.setdefault("group", values.pop(column))
    if "text" in fields:
        values = {**(values or {}), str(context.options.text_column): fields.pop("text")}
    return values


def add_values(row: Row, values: dict[str, Any], context: ReadContext) -> None:
    """Put values into a row as the options say. A 1 joins its features, and a 0 is dropped."""
    options = context.options
    features = [name for name in row.features or () if name not in values]
    kept: dict[str, Value] = {}
    for name, given in values.items():
        if name == options.text_column:
            kept[name] = _as_text(name, given)
        elif name not in options.ignore_columns:
            value = _converted(name, given, context)
            if value == 1:
                features.append(name)
            elif value != 0:
                kept[name] = value
    row.features = features
    row.values = kept or None


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise UnswayedError(f"{quote(name)} must hold one text, as a string.")
    return "" if value is None else str(value)


def _converted(name: str, value: Value, context: ReadContext) -> Value:
    """Apply the options to one value, and record what that changes."""
    if isinstance(value, float) and isnan(value):
        value = None
    if context.options.absent and value != 0:
        spellings = ("", "null") if value is None else (str(value), str(value).removesuffix(".0"))
        if matched := set(spellings).intersection(context.options.absent):
            context.zeroed.add(name)
            context.zeroed_cells.update(matched)
            return 0
    if value is None or isinstance(value, str):
        return value
    if name in context.options.categorical:
        return str(value)
    if context.options.binarize and value not in (0, 1):
        context.binarized.add(name)
        return int(value > 0)
    if isinstance(value, int):
        if abs(value) > float_info.max:
            raise UnswayedError(f"the value of {quote(name)} is too large for a 64-bit float.")
        if float(value) != value:
            context.rounded.add(name)
        return value
    return plain_number(value)
