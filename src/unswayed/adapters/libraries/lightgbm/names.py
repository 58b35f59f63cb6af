"""Recovering the feature names that LightGBM changed when it stored them.

LightGBM stores "word meeting" as "word_meeting". If neither the data nor the user has such a name,
either spelling may be the real one, and a pattern in the threat may match one and not the other.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, product

from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.threats.patterns import matches
from unswayed.util.text import format_list, quote

_MAX_SPELLINGS = 1 << 12
_SPELLING_MATTERS = (
    "LightGBM stores spaces as underscores, and the threat's patterns tell them apart in names "
    "that no sample has. Witnesses use the likeliest spelling, and a sample is proved only if the "
    "proof holds for every one. To settle it, give the model's names with --feature-names."
)


def possible_spellings(
    names: list[str], user_names: Collection[str], table_names: Collection[str], threat: Threat
) -> tuple[list[list[str]], tuple[str, ...]]:
    """Return the likeliest spellings of the columns and, if it differs, the worst case.

    In the worst case, every column has a spelling that the attacker may add, if it has any. A proof
    for that case holds for all others. A note is returned if the spelling matters for any column.
    """
    _refuse_collisions(names, user_names, table_names)
    _refuse_unclear_changes(names, {*user_names, *table_names}, threat)
    entries = (*threat.add.features, *threat.add.exceptions) if threat.add else ()
    patterns = [entry for entry in entries if "*" in entry and (" " in entry or "_" in entry)]
    known = {*user_names, *table_names, *entries, *threat.listed_names}
    likeliest = list(names)
    worst_case = list(names)
    spelling_matters = False
    for column, name in enumerate(names):
        relevant = [
            pattern for pattern in patterns if threat.naming or matches(_as_stored(pattern), name)
        ]
        if name in known or "_" not in name or not relevant:
            continue
        likely = _likeliest_spelling(name, relevant)
        addable = likely
        if not threat.can_add(likely):
            addable = next(filter(threat.can_add, _spellings(name)), likely)
        likeliest[column] = likely
        worst_case[column] = addable
        candidates = name, name.replace("_", " "), likely, addable
        spelling_matters |= len(set(map(threat.can_add, candidates))) > 1
    choices = [likeliest] if worst_case == likeliest else [likeliest, worst_case]
    notes = (_SPELLING_MATTERS,) if spelling_matters else ()
    return choices, notes


def _refuse_collisions(
    names: list[str], user_names: Collection[str], table_names: Collection[str]
) -> None:
    """Refuse data in which two names could be the same column, unless the user has said which."""
    counts = Counter(map(_as_stored, table_names))
    ambiguous = [name for name in names if counts[_as_stored(name)] > 1 and name not in user_names]
    if ambiguous:
        raise UnswayedError(
            f"The data has several names that LightGBM stores as {format_list(ambiguous)}, with a "
            "space or an underscore. Give the model's names in order, as feature_names or "
            "--feature-names."
        )


def _refuse_unclear_changes(names: list[str], known: Collection[str], threat: Threat) -> None:
    """Refuse a `[[change]]` pattern with a space if it may match a name that no sample spells."""
    entries = (entry for change in threat.change for entry in change.features)
    patterns = [_as_stored(entry) for entry in entries if " " in entry and "*" in entry]
    unspelt = (name for name in names if "_" in name and name not in known)
    if unclear := [name for name in unspelt if any(matches(pattern, name) for pattern in patterns)]:
        raise UnswayedError(
            "LightGBM stores spaces as underscores, so it is not known whether the threat changes "
            f"{format_list(unclear)}. Give the model's names in order, with --feature-names."
        )


def _likeliest_spelling(name: str, patterns: list[str]) -> str:
    """Return the first spelling that a pattern with spaces matches, or else the name as stored."""
    with_spaces = [pattern for pattern in patterns if " " in pattern]
    if with_spaces:
        for spelling in _spellings(name):
            if any(matches(pattern, spelling) for pattern in with_spaces):
                return spelling
    return name


def _spellings(name: str) -> Iterator[str]:
    """Yield the name with each choice of underscores and spaces, all underscores first.

    Raises UnswayedError if the caller needs more of them than can be tried.
    """
    first, *rest = name.split("_")
    for separators in islice(product("_ ", repeat=len(rest)), _MAX_SPELLINGS):
        yield first + "".join(map("".join, zip(separators, rest, strict=True)))
    if 2 ** len(rest) > _MAX_SPELLINGS:
        raise UnswayedError(
            "LightGBM stores spaces as underscores, so it is not known whether the threat lets "
            f"{quote(name)} be added. Give the model's names in order, with "
            "--feature-names."
        )


def _as_stored(name: str) -> str:
    return name.replace(" ", "_")
