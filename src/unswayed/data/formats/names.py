"""The lists that go with numbered columns: their names, and the rows' labels."""

import re
from collections import Counter
from pathlib import Path

import msgspec

from unswayed.data.rows import ReadOptions
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import plain_name, read_lines
from unswayed.util.limits import MAX_LIST_BYTES, check_size
from unswayed.util.text import format_list

# The first line that pandas, R or a person would put above a list of names.
_HEADER_WORD = (
    r"""(?:[\s#"',;:_-]|\b[0x]\b|index|id|(?:feature|name|column|word|token|api|call)s?)"""
)
_HEADER = re.compile(f"{_HEADER_WORD}++", re.I)


def looks_like_a_header(line: str) -> bool:
    return bool(_HEADER.fullmatch(line))


def without_header(names: list[str], width: int | None) -> list[str]:
    """Drop a first line that reads like a header, if exactly `width` names then remain."""
    has_header = width == len(names) - 1 and looks_like_a_header(names[0])
    return names[1:] if has_header else names


def read_feature_names(path: Path) -> list[str]:
    """A JSON array in a .json file, and otherwise a name a line."""
    check_size(path, MAX_LIST_BYTES, "a list")
    lines = read_lines(path, MAX_LIST_BYTES)
    if plain_name(path).suffix.lower() != ".json":
        return list(filter(None, map(str.strip, lines)))
    try:
        return msgspec.json.decode("".join(lines), type=list[str])
    except msgspec.MsgspecError as error:
        raise UnswayedError(f"{path}: this must be a JSON array of names: {error}.") from error


def beside(path: Path, suffix: str) -> Path:
    """rows.names for rows.svm or rows.svm.gz."""
    return plain_name(path).with_suffix(suffix)


def column_names(path: Path, options: ReadOptions, own: list[str] | None = None) -> list[str]:
    """A file's own names come first, as --feature-names may be meant for a model."""
    if own is None and beside(path, ".names").is_file():
        own = read_feature_names(beside(path, ".names"))
    given = read_feature_names(options.feature_names) if options.feature_names else None
    names = given if own is None else own
    if not names:
        raise UnswayedError(
            f"{path}: its columns have no names. List them in order, a name a line, in "
            f"{beside(path, '.names')} or in the file of --feature-names."
        )
    if given is not None and given != names:
        warn(f"{path} is read with its own names, not with those in {options.feature_names}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnswayedError(f"{path}: the column {format_list(repeated)} stands twice. Rename one.")
    return names
