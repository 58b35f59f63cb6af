"""Which name stands behind each column of somebody's model."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product

from unswayed.data.formats.names import without_header
from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.threats.patterns import matches
from unswayed.util.text import format_count, format_list

_MOST_SPELLINGS = 1 << 12
_GENERATED = re.compile(r"(?:Column_|f|x)?(\d+)")


def are_generated(names: Sequence[str]) -> bool:
    matches = map(_GENERATED.fullmatch, names)
    return all(match and match[1] == str(place) for place, match in enumerate(matches))


def column_names(
    own: Sequence[str] | None,
    width: int | None,
    given: Sequence[str] | None,
    spellings: Sequence[Collection[str]],
    fallback: Sequence[str] | None,
) -> list[str]:
    """The model's `own` names where it has real ones, or else the `given` ones by position.

    `spellings` are the lists of names that the data and the threat spell out, the most reliable
    first. `fallback` are the data's columns, if the caller vouches for their order.
    """
    given = given and without_header(list(given), width)
    available = set().union(*spellings)
    if own is not None and not are_generated(own):
        # LightGBM turns spaces into underscores.
        spaced: dict[str, str] = {}
        for some in reversed(spellings):
            spaced |= {name.replace(" ", "_"): name for name in sorted(some)}
        first = set(spellings[0])
        names = [name if name in first else spaced.get(name, name) for name in own]
        # It also refuses names with a colon, so models are often fitted on tidied ones.
        if given is None or len(given) != len(names) or not _is_renaming(names, given):
            return _distinct(names)
    elif own is not None and set(own).issubset(available):  # they only look generated
        return list(own)
    chosen = fallback if given is None else given
    if chosen is None:
        raise UnswayedError(
            "The model has no feature names of its own. Give them in the order of its columns, "
            "as feature_names or with --feature-names."
        )
    if width is not None and len(chosen) != width:
        raise UnswayedError(
            f"The model has {format_count(width, 'column')} without names, but there are "
            f"{format_count(len(chosen), 'name')} for them. Give the feature names that it was "
            "fitted "
            "on, in that order."
        )
    return _distinct(list(chosen))


def lightgbm_spellings(
    names: list[str], given: Collection[str], in_rows: Collection[str], threat: Threat
) -> tuple[list[list[str]], bool]:
    """Return the likeliest spellings of LightGBM's columns and, if they differ, the most exposed.

    LightGBM stores "word meeting" as "word_meeting". Where no row has such a feature, either may be
    its name, and a pattern of the threat may match one and not the other. The flag says whether
    the spelling matters for any column.
    """
    stored = Counter(name.replace(" ", "_") for name in in_rows)
    if twice := [n for n in names if stored[n.replace(" ", "_")] > 1 and n not in given]:
        raise UnswayedError(
            f"The rows have several names that LightGBM stores as {format_list(twice)}, with a "
            "space or "
            "an underscore. Give the model's names in order, as feature_names or --feature-names."
        )
    entries = (*threat.add.features, *threat.add.exceptions) if threat.add else ()
    patterns = [entry for entry in entries if "*" in entry and (" " in entry or "_" in entry)]
    settled = {*given, *in_rows, *entries, *threat.listed_names}
    likeliest, exposed, is_open = list(names), list(names), False
    for column, name in enumerate(names):
        near = [p for p in patterns if threat.naming or matches(p.replace(" ", "_"), name)]
        if name in settled or "_" not in name or not near:
            continue
        spaced = [pattern for pattern in near if " " in pattern]
        fitting = (s for s in _spellings(name) if any(matches(p, s) for p in spaced))
        likeliest[column] = exposed[column] = next(fitting, name) if spaced else name
        if not threat.can_add(likeliest[column]):
            exposed[column] = next(filter(threat.can_add, _spellings(name)), likeliest[column])
        extremes = name, name.replace("_", " "), likeliest[column], exposed[column]
        is_open |= len(set(map(threat.can_add, extremes))) > 1
    return [likeliest] if exposed == likeliest else [likeliest, exposed], is_open


def _spellings(name: str) -> Iterator[str]:
    """Yield the name with each choice of underscores and spaces, all underscores first."""
    first, *rest = name.split("_")
    for gaps in islice(product("_ ", repeat=len(rest)), _MOST_SPELLINGS):
        yield first + "".join(map(str.__add__, gaps, rest))
    if 2 ** len(rest) > _MOST_SPELLINGS:
        raise UnswayedError(
            f"LightGBM stores spaces as underscores, so it is not known whether the threat lets "
            f"{format_list([name])} be added. Give the model's names in order, with "
            "--feature-names."
        )


def _is_renaming(own: Sequence[str], given: Sequence[str]) -> bool:
    shared = set(own).intersection(given)
    return all(old == new for old, new in zip(own, given, strict=True) if old in shared)


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnswayedError(
            f"Two of the model's columns are named {format_list(repeated)}. Rename one."
        )
    return names
