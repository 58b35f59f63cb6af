"""Validation of numeric arguments.

Each check raises `UnswayedError` with a message that starts with the argument's `name`.
"""

from math import inf
from numbers import Integral, Real

from unswayed.errors import UnswayedError

# The inverse of a much smaller fraction would overflow to infinity.
_MIN_FRACTION = 1e-300


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Check that `value` is an integer of at least `minimum`."""
    if not (isinstance(value, Integral) and int(value) >= minimum):
        raise UnswayedError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_number(name: str, value: object, may_be_zero: bool = False) -> None:
    """Check that `value` is a finite, positive number, or zero if `may_be_zero`."""
    if not (isinstance(value, Real) and 0 <= float(value) < inf and (may_be_zero or value != 0)):
        allowed = "of at least 0" if may_be_zero else "above 0"
        raise UnswayedError(f"{name} must be a finite number {allowed}, not {value!r}.")


def check_fraction(name: str, value: object) -> None:
    """Check that `value` lies strictly between 0 and 1."""
    if not (isinstance(value, Real) and _MIN_FRACTION <= float(value) < 1):
        raise UnswayedError(f"{name} must lie between 0 and 1, but is {value}. For 5%, write 0.05.")
