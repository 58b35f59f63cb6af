"""Reading the files that give the column names of a table with numbered columns.

svmlight and .npz files number their columns. The names come from --feature-names, or from a
companion file with the same stem, such as `rows.names` for `rows.svm`. A stray header line in such
a file would shift every name by one, so this module also recognises those.
"""

import re
from collections import Counter
from pathlib import Path

import msgspec

from unswayed.data.options import ReadOptions
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import read_lines, without_compression_suffix
from unswayed.util.limits import MAX_LIST_BYTES, check_file_size
from unswayed.util.text import format_list

# The parts of a line that pandas, R or a person would put above a list of names.
_HEADER_TOKEN = (
    r"""(?:[\s#"',;:_-]|\b[0x]\b|index|id|(?:feature|name|column|word|token|api|call)s?)"""
)
_HEADER = re.compile(f"{_HEADER_TOKEN}++", re.I)


def companion_path(path: Path, suffix: str) -> Path:
    """Return the path of a companion file, such as `rows.names` for `rows.svm.gz`."""
    return without_compression_suffix(path).with_suffix(suffix)


def ignored_columns(path: Path, names: list[str], options: ReadOptions) -> set[str]:
    """Return the names of --ignore-column, or raise UnswayedError if one is not in `names`."""
    ignored = set(options.ignore_columns)
    if unknown := ignored.difference(names):
        raise UnswayedError(f"{path}: there is no column {format_list(sorted(unknown))}.")
    return ignored


def looks_like_a_header(line: str) -> bool:
    """Return whether the first line of a list of names seems to be a title, such as "name"."""
    return bool(_HEADER.fullmatch(line))


def without_header(names: list[str], n_features: int | None) -> list[str]:
    """Drop a first line that looks like a header, if exactly `n_features` names then remain."""
    has_header = n_features == len(names) - 1 and looks_like_a_header(names[0])
    return names[1:] if has_header else names


def read_feature_names(path: Path) -> list[str]:
    """Read a list of names: a JSON array from a .json file, and otherwise one from each line."""
    check_file_size(path, MAX_LIST_BYTES, "a list")
    lines = read_lines(path, MAX_LIST_BYTES)
    if without_compression_suffix(path).suffix.lower() != ".json":
        return list(filter(None, map(str.strip, lines)))
    try:
        return msgspec.json.decode("".join(lines), type=list[str])
    except msgspec.MsgspecError as error:
        raise UnswayedError(f"{path}: this must be a JSON array of names: {error}.") from error


def find_column_names(
    path: Path, options: ReadOptions, stored_names: list[str] | None = None
) -> list[str]:
    """Return the names of a file's numbered columns.

    Names that are stored in the file come first, and then those in its companion file.
    --feature-names comes last, because it may be meant for an audited model and not for the table.

    Raises
    ------
    UnswayedError
        If there are no names, or if a name is repeated.
    """
    names_file = companion_path(path, ".names")
    if stored_names is None and names_file.is_file():
        stored_names = read_feature_names(names_file)
    option_names = read_feature_names(options.feature_names) if options.feature_names else None
    names = option_names if stored_names is None else stored_names
    if not names:
        raise UnswayedError(
            f"{path}: its columns have no names. List them in order, one on each line, in "
            f"{names_file} or in a file that you give as --feature-names."
        )
    if option_names is not None and option_names != names:
        warn(f"{path} is read with its own names, not with those in {options.feature_names}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnswayedError(
            f"{path}: the column {format_list(repeated)} appears twice. Rename one."
        )
    return names
