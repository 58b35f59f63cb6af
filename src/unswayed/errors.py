"""What Unswayed raises and warns with, and how names appear in those messages."""

import warnings
from collections.abc import Collection
from itertools import islice
from math import inf
from numbers import Integral, Real

_LEAST_SHARE = 1e-300  # so that its inverse is a number


class UnswayedError(ValueError):
    """A bad call or input. The message names the cause and the remedy."""


class UnswayedWarning(UserWarning):
    """The work was done, but its result needs a caveat."""


def warn(message: str) -> None:
    warnings.warn(message, UnswayedWarning, stacklevel=3)


def check_count(name: str, value: object, least: int = 1) -> None:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise UnswayedError(f"{name} must be a whole number from {least}: {value!r}.")


def check_number(name: str, value: object, may_be_zero: bool = False) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < inf and (may_be_zero or value != 0)):
        least = "from 0" if may_be_zero else "above 0"
        raise UnswayedError(f"{name} must be a number {least}, not {value!r}.")


def check_share(name: str, value: object) -> None:
    if not (isinstance(value, Real) and _LEAST_SHARE <= float(value) < 1):
        raise UnswayedError(f"{name} must lie between 0 and 1 (5% is 0.05), and is {value}.")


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


def percent(share: float) -> str:
    """A rate as it was asked for, without padding."""
    return f"{100 * share:.10g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
