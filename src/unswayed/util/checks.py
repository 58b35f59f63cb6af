"""Checks on the numbers that callers pass as arguments."""

from math import inf
from numbers import Integral, Real

from unswayed.errors import UnswayedError

_LEAST_SHARE = 1e-300  # so that its inverse is a number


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
