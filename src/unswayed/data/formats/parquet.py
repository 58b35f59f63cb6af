"""Parquet, with a column that lists each row's names, or with a 0/1 column for each feature."""

import glob
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from unswayed.data.formats.columns import is_index
from unswayed.data.formats.database import DatabaseError, database
from unswayed.data.formats.grid import read_grid
from unswayed.data.formats.records import announce_roles, roles_of, row_of
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row, at_row, canonical, default_id
from unswayed.errors import UnswayedError
from unswayed.util.files import atomic_write
from unswayed.util.limits import (
    MAX_FEATURES_PER_ROW,
    MAX_LINE_BYTES,
    TOO_MANY_FEATURES,
    check_unpacked,
    size_text,
)
from unswayed.util.text import format_list, quoted

_FILE = "read_parquet($1, binary_as_string = true, hive_partitioning = false)"
_UNPACKED = """
    select coalesce(sum(greatest(total_uncompressed_size, num_values // 8)), 0)
    from parquet_metadata($1)
"""
# A few bytes of a dictionary can stand for gigabytes of names, so DuckDB measures a list first.
_CHECKED_LIST = f"""
    case when len(@) <= {MAX_FEATURES_PER_ROW}
        and coalesce(list_sum([strlen(name) for name in @]), 0) <= {MAX_LINE_BYTES} then @
    end, len(@)
"""
_WRITE = f"""
    copy (from read_json($1, format = 'newline_delimited',
        maximum_object_size = {2 * MAX_LINE_BYTES},
        columns = {{id: varchar, label: tinyint, features: 'varchar[]', sha256: varchar,
            "time": varchar, note: varchar, unreadable: varchar}}
    )) to $2 (format parquet, compression zstd, row_group_size 8192)
"""
_NUMERIC = re.compile(r"BOOLEAN|FLOAT|DOUBLE|U?[A-Z]*INT(EGER)?|DECIMAL\(.*\)")
_ROWS_AT_ONCE = 64


def read_parquet(path: Path, reading: Reading) -> Iterator[Row]:
    source = [glob.escape(str(path.absolute()))]

    def select(columns: Iterable[str]) -> Iterator[tuple[int, Any]]:
        result = connection.execute(f"select {', '.join(columns)} from {_FILE}", source)
        return enumerate(chain.from_iterable(iter(lambda: result.fetchmany(_ROWS_AT_ONCE), [])), 1)

    try:
        with database() as connection:
            check_unpacked(
                path, connection.execute(_UNPACKED, source).fetchone()[0], path.stat().st_size
            )
            names = _column_names(connection, source)
            described = connection.execute(f"describe from {_FILE}", source).fetchall()
            try:
                roles = _roles(names, [column[1] for column in described], reading.options)
            except UnswayedError as error:
                raise UnswayedError(f"{path}: {error}") from error
            if roles:
                announce_roles(path, {role: names[place] for role, place in roles.items()})
                columns = [f"#{place + 1}::varchar" for place in roles.values()]
                columns[-1] = _CHECKED_LIST.replace("@", f"#{roles['features'] + 1}")
                yield from _listed_rows(path, list(roles), select(columns), reading)
            else:
                cells = (f"coalesce(#{place + 1}::varchar, '')" for place in range(len(names)))
                records = (record for record in select(cells) if any(record[1]))
                yield from read_grid(path, records, reading, names)
    except DatabaseError as error:
        raise UnswayedError(
            f"{path}: this is not a Parquet file, or it is damaged: {error}."
        ) from error


def write_parquet(path: Path, rows: Iterable[Row]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lines, table = Path(folder, "rows.jsonl"), Path(folder, "rows.parquet")
        with lines.open("wb") as stream:
            stream.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
        try:
            with database() as connection:
                connection.execute(_WRITE, [glob.escape(str(lines)), str(table)])
        except DatabaseError as error:
            raise UnswayedError(f"{path}: cannot be written: {error}.") from error
        with table.open("rb") as written, atomic_write(path) as output:
            shutil.copyfileobj(written, output)


def _column_names(connection: Any, source: list[str]) -> list[str]:
    """As the file has them. DuckDB renames a column that repeats another in any letter case."""
    query = "select name, coalesce(num_children, 0) from parquet_schema($1)"
    names, nested = [], 0
    for name, children in connection.execute(query, source).fetchall()[1:]:
        if not nested:
            names.append(name)
        nested += children - bool(nested)
    return names


def _roles(names: list[str], types: list[str], options: ReadOptions) -> dict[str, int]:
    """Where a column lists the features: the place of each field, and that column's last."""
    ignored = set(map(canonical, options.ignore_columns))
    kept = {
        name: kind
        for name, kind in zip(names, types, strict=False)
        if canonical(name) not in ignored
    }
    lists = [name for name, kind in kept.items() if kind.endswith("]")]
    if not lists:
        return {}
    roles = roles_of(list(kept), options)
    if (features := roles.pop("features", None)) is None:
        unused = [n for n in kept if n not in roles.values() and not is_index(n)]
        features, *rivals = lists + [name for name in unused if _NUMERIC.fullmatch(kept[name])]
        if rivals:
            raise UnswayedError(
                f"the features could be listed in {quoted(features)}, or be {format_list(rivals)}. "
                "Name the list `features`, or give --ignore-column for what is no feature."
            )
    if kept[features] != "VARCHAR[]":
        raise UnswayedError(
            f"the column {quoted(features)} must list names, and has the type "
            f"{quoted(kept[features])}. Save names, or a 0/1 column for each feature."
        )
    return {role: names.index(name) for role, name in (*roles.items(), ("features", features))}


def _listed_rows(
    path: Path, roles: list[str], records: Iterable[tuple[int, Any]], reading: Reading
) -> Iterator[Row]:
    ignored = set(reading.options.ignore_columns)
    for number, (*values, count) in records:
        fields = dict(zip(roles, values, strict=True))
        try:
            if count and fields["features"] is None:
                too_long = f"its names take over {size_text(MAX_LINE_BYTES)}, the limit for a row."
                raise UnswayedError(TOO_MANY_FEATURES if count > MAX_FEATURES_PER_ROW else too_long)
            if any(value is not None for value in values):
                label = reading.label_of(fields.get("label"))
                if ignored and fields["features"]:
                    fields["features"] = [n for n in fields["features"] if n not in ignored]
                yield row_of(fields, label, default_id(path, number))
        except UnswayedError as error:
            raise at_row(path, number, error) from error
        except msgspec.ValidationError as error:
            raise at_row(path, number, "its list holds a null. Leave that out.") from error
