"""Formatting of names, lists and numbers for messages."""

from collections.abc import Collection
from itertools import islice


def printable(text: str) -> str:
    """Escape control characters: names come from attackers and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(value: object, longest: int = 80) -> str:
    text = str(value)
    return repr(text if len(text) <= longest else text[:longest] + "...")


def format_list(values: Collection[object], most: int = 5) -> str:
    shown = ", ".join(map(quoted, islice(values, most)))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def format_percent(share: float) -> str:
    """A rate as it was asked for, without padding."""
    return f"{100 * share:.10g}%"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
