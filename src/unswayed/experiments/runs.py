"""What comparisons share: lists as users type them, and the records of finished runs."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quoted

Record = TypeVar("Record")


def words_of(texts: Sequence[str]) -> list[str]:
    return " ".join(texts).replace(",", " ").lower().split()


def numbers_of(text: str, option: str) -> list[float]:
    try:
        return [float(word) for word in words_of([text]) or [""]]
    except ValueError:
        raise UnswayedError(f"{option} takes numbers, as in 1,2,5, not {quoted(text)}.") from None


def sort_arguments(
    paths: Sequence[Path], methods: Sequence[str], known: Collection[str]
) -> tuple[list[Path], list[str]]:
    """The data and the methods. In `--methods a b`, b arrives among the paths."""
    strays = [p for p in paths if methods and str(p).lower() in known and not p.exists()]
    words = words_of([*methods, *map(str, strays)])
    for word in words or [""] * bool(methods):
        if word not in known:
            raise UnswayedError(
                f"The method {quoted(word)} is not one of {format_list(known, 12)}."
            )
    if len(strays) == len(paths):
        raise UnswayedError("No table was named. Give DATA before --methods.")
    return [path for path in paths if path not in strays], list(dict.fromkeys(words))


def read_run(path: Path, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.MsgspecError as error:
        raise UnswayedError(f"{path}: this run is damaged. Delete it to run it again.") from error
