"""Warning of a numeric feature that became categorical, because one of its values is a string.

JSON and DataFrames give each value its own type, so nothing is misread. But `add` never moves a
category, so one "12 KB" would take a whole feature out of the attacker's reach.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from unswayed.data.parsing.cells import looks_like_a_number
from unswayed.errors import warn
from unswayed.util.text import quote


def warn_of_stray_text(categories: Mapping[str, Sequence[Any]], places: Mapping[str, str]) -> None:
    """Warn of each feature that mixes numbers and strings, or whose strings look like numbers.

    `places` says where each feature that is to be checked has its first category that is not a
    number, as in "rows.jsonl, row 7".
    """
    for name, place in places.items():
        found = categories.get(name, ())
        others = [category for category in found if not isinstance(category, Real)]
        if not others:
            continue
        n_numerals = sum(isinstance(text, str) and looks_like_a_number(text) for text in others)
        if len(others) < len(found):
            cause = "where other rows hold numbers"
        elif 2 * n_numerals > len(others):
            cause = "and its values look like numbers but are strings"
        else:
            continue
        warn(
            f"{place}: {quote(name)} holds {quote(others[0])}, {cause}. So it is read as "
            "categories, which `add` and `remove` never change. If it is numeric, give a number, "
            "or a missing value, in place of each string."
        )
