"""The public `Scanner`, which gives a program the verdicts of the command `scan`.

Like that command, it imports neither scikit-learn nor PyTorch.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from unswayed.data.row_batch import RowBatch, row_batches
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError
from unswayed.extractors.files import SampleFile
from unswayed.extractors.pool.shared import SharedParsers
from unswayed.modelfile import read_model
from unswayed.models.bundle import ModelBundle
from unswayed.results.detection import Verdict
from unswayed.scan_setup import ScanSetup
from unswayed.util.cluster import available_cpu_count
from unswayed.util.files import StrPath, path_to_text

if TYPE_CHECKING:
    from unswayed.detector import Detector

_FILES_PER_TASK = 16


class Scanner:
    """Gives verdicts on files and rows, exactly as the command ``scan`` does.

    Create one scanner and keep it: it opens the model and checks its certificate only once, and
    several threads may use it at the same time. Files that could crash or hang a parser are read in
    child processes, which are started when they are first needed. Such a file is ``unreadable``,
    and the scanner goes on working.

    The children end when the scanner is closed, leaves a ``with`` block, or is garbage-collected.

    Each verdict has the fields of ``scan --json`` as attributes, among them ``id``, ``verdict``,
    ``score``, ``certified``, ``reason`` and ``sha256``.

    Parameters
    ----------
    model : path or Detector
        A model file, or a fitted detector.
    explain : bool, default False
        Whether each certified verdict gets an ``explanation``, as with ``--explain``.
    trusted_signers : path, optional
        A file of the signers whose Windows programs are benign, as with ``--trusted-signers``.
    text_column : str, optional
        The key or column that holds each row's text, which is read as words, as with
        ``--text-column``. It does not affect files.
    jobs : int, optional
        The largest number of child processes. The default is one for each CPU core.
    timeout : float, optional
        The seconds that a child may take over one file with all its members, after which the file
        is unreadable. One sample may never take more than 120 seconds.

    Raises
    ------
    UnswayedError
        If the model cannot be read or is refused, or if an argument is invalid.

    Examples
    --------
    >>> import unswayed
    >>> rows = [["inject"], ["paint"]] * 50
    >>> unswayed.Detector("add").fit(rows, [1, 0] * 50).save("m.unswayed")
    >>> with unswayed.Scanner("m.unswayed") as scanner:
    ...     [verdict] = scanner.scan_rows([{"id": "a", "features": ["inject", "paint"]}])
    >>> verdict.id, verdict.verdict, verdict.certified
    ('a', 'malicious', True)
    """

    def __init__(
        self,
        model: "StrPath | Detector",
        *,
        explain: bool = False,
        trusted_signers: StrPath | None = None,
        text_column: str | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
    ) -> None:
        if jobs is not None and not (isinstance(jobs, Integral) and jobs >= 1):
            raise UnswayedError(f"jobs must be a whole number of at least 1, and is {jobs!r}.")
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise UnswayedError(f"timeout must be a number of seconds above 0, and is {timeout!r}.")
        if text_column is not None and not (isinstance(text_column, str) and text_column):
            raise UnswayedError(f"text_column must be a column's name, and is {text_column!r}.")
        bundle = _bundle_of(model)
        self._setup = ScanSetup(
            bundle, explain=explain, trusted_signers=trusted_signers, text_column=text_column
        )
        self._encoder = bundle.model.encoder
        self._parsers = SharedParsers(jobs or available_cpu_count(), timeout or inf)
        self._has_seen_known_names = False
        self._is_closed = False

    def scan_bytes(
        self, data: bytes | bytearray | memoryview, name: str = "input"
    ) -> list[Verdict]:
        """Scan the contents of one file: a program, an app, mail, or an archive of them.

        Parameters
        ----------
        data : bytes-like
            The whole file. Nothing is written to disk.
        name : str, default "input"
            The file's name. It is the verdict's id, and a member's id is ``name!member``.

        Returns
        -------
        list of Verdict
            The verdict on the file if it is a sample, and one on each sample inside it. The list is
            empty for an archive without a file of the model's kind. A file that cannot be read or
            judged has the verdict ``unreadable``, and raises nothing.
        """
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UnswayedError(
                f"scan_bytes needs bytes, and was given a {type(data).__name__}. Read the file in "
                "binary mode, or give its path to scan_paths."
            )
        if not isinstance(name, str | os.PathLike):
            raise UnswayedError(f"name must be a string, and is a {type(name).__name__}.")
        file = SampleFile(id=_name_to_text(name), content=bytes(data))
        return self._scan(row_batches(self._read_files([file])))

    def scan_paths(self, paths: StrPath | Iterable[StrPath]) -> list[Verdict]:
        """Scan files, folders and tables, as the command does with its arguments.

        Parameters
        ----------
        paths : path or iterable of paths
            The inputs. Their files are read one at a time, so use several threads for more speed.

        Returns
        -------
        list of Verdict
            The verdicts, in order. The list is empty if the inputs hold nothing to scan.

        Raises
        ------
        UnswayedError
            If a path does not exist, or a table is invalid.
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        try:
            inputs = list(map(Path, given))
        except TypeError as error:
            raise UnswayedError(
                "scan_paths needs a path or a list of paths. Give a file's bytes to scan_bytes."
            ) from error
        return self._scan(self._setup.read_paths(inputs, self._read_files))

    def scan_rows(self, rows: Iterable[Mapping[str, Any] | Iterable[str]]) -> list[Verdict]:
        """Scan rows of features.

        Parameters
        ----------
        rows : iterable
            Each row is a dict with the keys of JSON Lines, such as ``id``, ``features`` and
            ``values``, or just a collection of feature names. A row without an id gets ``rows:1``,
            ``rows:2`` and so on.

        Returns
        -------
        list of Verdict
            One verdict for each row, in order.

        Raises
        ------
        UnswayedError
            If a row is invalid. The message gives its number, counted from 1, and the cause.
        """
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
            raise UnswayedError(
                f"scan_rows needs a list of rows, and was given a {type(rows).__name__}. Put a "
                "single row in a list, or give a table's path to scan_paths."
            )
        return self._scan(self._setup.read_records(rows, "rows"))

    def close(self) -> None:
        """End the child processes. The scanner cannot be used afterwards."""
        self._is_closed = True
        self._parsers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _scan(self, batches: Iterable[RowBatch]) -> list[Verdict]:
        if self._is_closed:
            raise UnswayedError("The scanner has been closed. Create a new one.")
        verdicts = []
        for batch in batches:
            if not self._has_seen_known_names:
                names = [*batch.names, *(name for row in batch.rows for name in row.values or ())]
                if names and not self._encoder.warn_if_unrelated(names):
                    self._has_seen_known_names = True
            verdicts += self._setup.scan_batch(batch)
        return verdicts

    def _read_files(self, files: Iterable[SampleFile]) -> Iterator[Row]:
        remaining = iter(files)
        for file in remaining:
            rows = self._setup.try_in_main_process(file)
            if rows is None:  # The next files are probably of the same kind.
                task = [file, *islice(remaining, _FILES_PER_TASK - 1)]
                yield from self._parsers.rows(task, self._setup.pickled_reader)
            else:
                yield from rows


def _bundle_of(model: "StrPath | Detector") -> ModelBundle:
    if isinstance(model, str | os.PathLike):
        return read_model(model)
    from unswayed.detector import Detector

    if not isinstance(model, Detector):
        raise UnswayedError(
            f"A Scanner needs a model file's path or a fitted Detector, and was given a "
            f"{type(model).__name__}."
        )
    return model._fitted()


def _name_to_text(name: StrPath) -> str:
    """Return a name as the command would show it, even if it is not valid Unicode."""
    try:
        return path_to_text(name)
    except UnicodeEncodeError:
        return os.fspath(name).encode(errors="backslashreplace").decode()
