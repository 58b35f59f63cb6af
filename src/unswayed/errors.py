"""What Unswayed raises and warns with, and how names appear in those messages."""

import warnings
from collections.abc import Collection
from itertools import islice


class UnswayedError(ValueError):
    """A bad call or input. The message names the cause and the remedy."""


class UnswayedWarning(UserWarning):
    """The work was done, but its result needs a caveat."""


def warn(message: str) -> None:
    warnings.warn(message, UnswayedWarning, stacklevel=3)


def printable(text: str) -> str:
    """Escape control characters: names come from attackers and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(value: object, longest: int = 80) -> str:
    text = str(value)
    return repr(text if len(text) <= longest else text[:longest] + "...")


def listed(values: Collection[object], most: int = 5) -> str:
    shown = ", ".join(map(quoted, islice(values, most)))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
