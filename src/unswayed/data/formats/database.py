"""DuckDB, which finds a table's separator and speaks Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# One thread keeps a stream's memory flat. An extension would be fetched from the network.
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": "",
}


class DatabaseError(Exception):
    """DuckDB's complaint, in one line."""


@contextmanager
def database() -> Iterator[Any]:
    import duckdb

    try:
        with duckdb.connect(config=_SETTINGS) as connection:
            connection.execute("set enable_progress_bar = false")
            yield connection
    except (duckdb.Error, UnicodeError, RuntimeError) as error:
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
            raise error.__context__ from None
        cause = str(error).partition("\n")[0].partition("Error: ")[2] or type(error).__name__
        raise DatabaseError(cause[:200].rstrip(". ")) from error
