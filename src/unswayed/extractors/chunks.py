"""Inputs cut into pieces that can travel to a worker, which then does most of the reading."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from unswayed.data.expected import ExpectedColumns
from unswayed.data.formats.jsonl import read_json_lines
from unswayed.data.readers import read_rows
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row
from unswayed.extractors.inputs import by_kind
from unswayed.extractors.pool import read_on_worker

Chunk = Callable[[], Iterable[Row]]
Item = TypeVar("Item")
_FILES, _CHARACTERS, _FEATURES = 256, 8 << 20, 250_000


def split_inputs(
    inputs: Sequence[Path], options: ReadOptions, expected: Sequence[ExpectedColumns]
) -> Iterator[Chunk]:
    reading = Reading(options, expected)
    for are_tables, paths in by_kind(inputs, options):
        if not are_tables:
            yield from split_programs(paths)
            continue
        for path in paths:
            yield from _pieces_of_table(path, reading)


def split_programs(paths: Iterable[Path]) -> Iterator[Chunk]:
    """Only the paths travel, so workers must see the same folders."""
    rest = iter(paths)
    while some := list(islice(rest, _FILES)):
        yield partial(read_on_worker, Path.cwd(), some)


def _pieces_of_table(path: Path, reading: Reading) -> Iterator[Chunk]:
    unparsed: list[Iterator[str]] = []

    def set_aside(_: Path, lines: Iterator[str], __: Reading) -> Iterator[Row]:
        unparsed.append(lines)
        return iter(())

    rows = read_rows(path, reading, set_aside)
    for some in _lots(rows, lambda row: 20 + len(row.features or ()), _FEATURES):
        yield partial(list, some)
    for text in unparsed:
        first = 1
        for lines in _lots(text, lambda line: 500 + len(line), _CHARACTERS):
            yield partial(read_json_lines, path, lines, Reading(reading.options), first)
            first += len(lines)


def _lots(items: Iterable[Item], weight: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
    lot, total = [], 0
    for item in items:
        lot.append(item)
        if (total := total + weight(item)) >= most:
            yield lot
            lot, total = [], 0
    if lot:
        yield lot
