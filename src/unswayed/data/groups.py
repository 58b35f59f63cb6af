"""Dividing samples into groups by their source, for a calibration that draws whole groups.

Too many groups would overstate the confidence, and too few only make the calibration ask for more.
So samples are kept together wherever their group is in doubt.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from unswayed.data.labels import MISSING_WORDS
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.util.arrays import BoolArray
from unswayed.util.files import path_to_text
from unswayed.util.progress import print_status
from unswayed.util.text import format_count, format_list, quote

Folder = tuple[str, ...]
"""The names on the path to a folder."""

MIN_SAMPLES_PER_SOURCE = 2
"""If folders or groups hold fewer samples than this on average, they are not plainly sources."""

# A table may have been extracted on another system. "!" makes an archive count as a folder.
_SEPARATOR = re.compile(r"[/\\!]")


class Groups(NamedTuple):
    """The groups of a sequence of samples."""

    is_counted: BoolArray
    """False for each sample that is left out as a copy."""
    numbers: NDArray[np.intp]
    """The group of each counted sample, as a position in `names`."""
    names: list[str]


class FolderLevel(NamedTuple):
    """Groups samples by the folders in their ids, `level` deep below the folders in `inputs`."""

    level: int
    inputs: Sequence[Path]

    def group_names(self, folders: Iterable[Folder]) -> dict[Folder, str]:
        """Return the group of each folder that holds samples.

        Folders that lie under no input, such as those in a table's ids, are counted from the
        deepest folder that holds them all. A folder above the level is a group itself.
        """
        inputs = {_split(path_to_text(path)) for path in self.inputs if path.is_dir()}
        roots = {folder: _outermost(folder, inputs) for folder in folders}
        shared = _common_ancestor([folder for folder, root in roots.items() if root is None])
        names = {}
        for folder, root in roots.items():
            depth = len(shared if root is None else root)
            parts = folder[depth : depth + self.level] if self.level else folder[:depth]
            names[folder] = "/".join(parts) or "."
        return names


def folder_of(row: Row) -> Folder:
    """Return the folder that a row's id names, if it is read as a path."""
    return _split(row.id)[:-1]


def _split(path: str) -> Folder:
    """Split a path into names. An absolute one starts with an empty name."""
    names = _SEPARATOR.split(path)
    return tuple(name for i, name in enumerate(names) if name != "." and (name or i == 0))


def _common_ancestor(folders: list[Folder]) -> Folder:
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in shared)


def _outermost(folder: Folder, inputs: set[Folder]) -> Folder | None:
    ancestors = (folder[:depth] for depth in range(len(folder) + 1))
    return next((ancestor for ancestor in ancestors if ancestor in inputs), None)


def with_groups(rows: Iterable[Row], groups: Any, n_rows: int) -> Iterator[Row]:
    """Give each row its entry of a user's one-dimensional array of groups."""
    values = np.asarray(groups, dtype=object)
    if values.shape != (n_rows,):
        raise UnswayedError(
            f"groups must hold one value for each of the {n_rows:,} samples, and has the shape "
            f"{values.shape}."
        )
    return (replace(row, group=value) for row, value in zip(rows, values, strict=True))


class GroupCollector:
    """Notes the source of each row in a stream, and forms the groups once it has seen them all.

    The source is the row's `group`, unless `folders` is given. `column` is the table column that
    the groups came from, if any.
    """

    def __init__(self, *, column: str | None = None, folders: FolderLevel | None = None) -> None:
        self._column = column
        self._folders = folders
        self._number_of_source: dict[Any, int] = defaultdict(count().__next__)
        self._sources: list[int] = []
        self._digests: list[str] = []

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows. Raises UnswayedError at one that has no group."""
        for row in rows:
            source = folder_of(row) if self._folders else self._group_of(row)
            self._sources.append(self._number_of_source[source])
            self._digests.append(row.digest)
            yield row

    def _group_of(self, row: Row) -> str:
        """Return a row's group, in a form that ignores letter case and differences in spacing."""
        name = "" if row.group is None else " ".join(str(row.group).casefold().split())
        if name in MISSING_WORDS or isinstance(row.group, list | dict):
            place = f"the column or key {quote(self._column)}" if self._column else "groups"
            advice = "Give every benign sample a group. Those of unknown origin can share one."
            if self._column and not self._sources:
                advice += (
                    " If no sample has one, check the spelling. To group files by their folders, "
                    "give a level, such as --group-by 1."
                )
            raise UnswayedError(
                f"The sample {quote(row.id)} has no name or number in {place}. {advice}"
            )
        return name

    def groups(self) -> Groups:
        """Return the groups of the rows that were watched, which do not depend on their order.

        A file counts once in each group that holds it, since no group has the better claim to it.
        A group that holds exactly the files of another is a copy of it, and is left out.
        """
        name_of_source = self._names_of_sources()
        # The first row of each distinct file in each group. A row without a digest is distinct.
        members: dict[str, dict[str | int, int]] = defaultdict(dict)
        for index, (source, digest) in enumerate(zip(self._sources, self._digests, strict=True)):
            members[name_of_source[source]].setdefault(digest or index, index)
        name_of_content: dict[frozenset[str | int], str] = {}
        for name in sorted(members):
            name_of_content.setdefault(frozenset(members[name]), name)
        names = list(name_of_content.values())
        if copies := sorted(members.keys() - set(names)):
            warn(
                f"Left out {format_count(len(copies), 'group')} with the same files as another: "
                f"{format_list(copies)}."
            )
        if names and (self._folders or self._column):
            print_status(f"Found {format_count(len(names), 'group')}: {format_list(names)}.")
            if len(self._sources) < MIN_SAMPLES_PER_SOURCE * len(names):
                warn(
                    "Most groups hold a single sample, so grouping changes little. If several "
                    "groups have one source, the confidence may not hold: use coarser groups."
                )
        numbers = np.full(len(self._sources), -1, np.intp)
        for number, name in enumerate(names):
            numbers[list(members[name].values())] = number
        return Groups(is_counted=numbers >= 0, numbers=numbers[numbers >= 0], names=names)

    def _names_of_sources(self) -> list[str]:
        sources = list(self._number_of_source)
        if not self._folders:
            return sources
        names = list(self._folders.group_names(sources).values())
        level = self._folders.level
        if level > 1 and all(name.count("/") + 1 < level for name in names):
            warn(
                f"No folder is {level} levels deep, so each folder that holds samples is a group "
                "of its own. If several have one source, the confidence may not hold: give a "
                "lower level."
            )
        if set(names) == {"."}:
            raise UnswayedError(
                f"--group-by {level} finds no folders to tell the samples apart. Put the files of "
                "each source in a folder of their own, or name a column of a table. For a column "
                f"that is named {level}, give --group-by column:{level}."
            )
        return names
