"""Which name stands behind each column of somebody's model."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from unswayed.errors import UnswayedError, counted, listed

_GENERATED = re.compile(r"(?:Column_|f|x)?(\d+)")


def are_generated(names: Sequence[str]) -> bool:
    matches = map(_GENERATED.fullmatch, names)
    return all(match and match[1] == str(place) for place, match in enumerate(matches))


def column_names(
    own: Sequence[str] | None,
    width: int | None,
    given: Sequence[str] | None,
    available: Collection[str],
    fallback: Sequence[str] | None,
) -> list[str]:
    """The model's `own` names where it has real ones, or else the `given` ones by position.

    `available` are all that the data and the threat spell out. `fallback` are the data's columns,
    if the caller vouches for their order.
    """
    if own is not None and not are_generated(own):
        # LightGBM turns spaces into underscores.
        spaced = {name.replace(" ", "_"): name for name in sorted(available)}
        names = [name if name in available else spaced.get(name, name) for name in own]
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
            f"The model has {counted(width, 'column')} without names, but there are "
            f"{counted(len(chosen), 'name')} for them. Give the feature names that it was fitted "
            "on, in that order."
        )
    return _distinct(list(chosen))


def _is_renaming(own: Sequence[str], given: Sequence[str]) -> bool:
    shared = set(own).intersection(given)
    return all(old == new for old, new in zip(own, given, strict=True) if old in shared)


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnswayedError(f"Two of the model's columns are named {listed(repeated)}. Rename one.")
    return names
