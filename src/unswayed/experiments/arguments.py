"""Parse the lists of methods, attacks and numbers that users give to the experiments."""

from collections.abc import Collection, Sequence
from pathlib import Path

from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quote


def split_words(texts: Sequence[str]) -> list[str]:
    """Split texts at commas and spaces, and return the words in lower case."""
    return " ".join(texts).replace(",", " ").lower().split()


def parse_numbers(text: str, option: str) -> list[float]:
    """Parse a list of one or more numbers. `option` is the flag to name in an error."""
    refusal = UnswayedError(f"{option} takes numbers, as in 1,2,5, not {quote(text)}.")
    try:
        numbers = [float(word) for word in split_words([text])]
    except ValueError:
        raise refusal from None
    if not numbers:
        raise refusal
    return numbers


def separate_paths_and_methods(
    paths: Sequence[Path], methods: Sequence[str], known: Collection[str]
) -> tuple[list[Path], list[str]]:
    """Return the paths of the data, and the distinct methods that were asked for.

    In `--methods a b`, the command line's parser takes b for a path. A path therefore counts as a
    method if it is the name of a `known` method and no such file exists.

    Raises
    ------
    UnswayedError
        If a method is not known, or if no path is left.
    """
    misplaced = [
        path for path in paths if methods and str(path).lower() in known and not path.exists()
    ]
    names = split_words([*methods, *map(str, misplaced)])
    if methods and not names:
        names = [""]  # An empty --methods is refused like any other unknown name.
    for name in names:
        if name not in known:
            raise UnswayedError(
                f"The method {quote(name)} is not one of {format_list(known, len(known))}."
            )
    if len(misplaced) == len(paths):
        raise UnswayedError("No table was named. Give DATA before --methods.")
    return [path for path in paths if path not in misplaced], list(dict.fromkeys(names))
