"""A detector with all that it needs to judge one input after another.

`Scanner` and the HTTP service both keep one of these for as long as they use a model, so a call
repeats no work that depends only on the model.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from unswayed.data.context import ReadContext
from unswayed.data.formats.base import TableFile
from unswayed.data.options import ReadOptions
from unswayed.data.parsing.json_lines import LineParser
from unswayed.data.readers import read_batches
from unswayed.data.row_batch import RowBatch, row_batches
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError
from unswayed.extractors.files import SampleFile
from unswayed.extractors.inputs import detector_context, files_of, group_inputs
from unswayed.extractors.pool.pickling import pickle_reader
from unswayed.extractors.signers import load_trusted_signers
from unswayed.extractors.text_column import WordReader
from unswayed.models.bundle import ModelBundle
from unswayed.results.detection import Verdict
from unswayed.scoring import Scorer
from unswayed.util.files import StrPath


class ScanSetup:
    """Reads and scores inputs for one detector, as `scan` does. Threads may share it."""

    def __init__(
        self,
        bundle: ModelBundle,
        *,
        explain: bool,
        trusted_signers: StrPath | None,
        text_column: str | None,
    ) -> None:
        self._scorer = Scorer.from_bundle(bundle)
        self._expected = [self._scorer.expected]
        self._explain = explain
        self._text_column = text_column
        self.reader = self._scorer.reader(load_trusted_signers(trusted_signers))
        self.pickled_reader = pickle_reader(self.reader)

    def try_in_main_process(self, file: SampleFile) -> list[Row] | None:
        """Return the rows of a file, or None if only a child process can read it safely."""
        findings = self.reader.try_in_main_process(file)
        return None if findings is None else [row for row in findings if isinstance(row, Row)]

    def read_paths(
        self, paths: Sequence[Path], read_files: Callable[[Iterator[SampleFile]], Iterable[Row]]
    ) -> Iterator[RowBatch]:
        """Yield the rows of tables, and those that `read_files` makes of files and folders."""
        context = self._new_context()
        words = WordReader(self._text_column)
        for group in group_inputs(paths, context.options):
            if group.are_tables:
                for path in group.paths:
                    yield from map(words.batch, read_batches(path, context))
            else:
                yield from row_batches(read_files(files_of(group)))

    def read_json_lines(self, content: bytes, name: str) -> Iterator[RowBatch]:
        """Yield the rows of a table in JSON Lines, or raise UnswayedError at a faulty one."""
        file = TableFile(Path(name), io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"))
        try:
            yield from self._batches(LineParser(file.path, self._new_context()).rows(file.lines))
        except UnicodeDecodeError as error:
            raise UnswayedError(f"{name}: this is not UTF-8 text. Send it as UTF-8.") from error

    def read_records(self, records: Iterable[Any], name: str) -> Iterator[RowBatch]:
        """Yield the rows of Python objects, or raise UnswayedError at a faulty one."""
        return self._batches(LineParser(Path(name), self._new_context()).records(records))

    def scan_batch(self, batch: RowBatch) -> list[Verdict]:
        return self._scorer.scan_batch(batch, explain=self._explain)

    def _batches(self, rows: Iterable[Row]) -> Iterator[RowBatch]:
        return row_batches(WordReader(self._text_column).rows(rows))

    def _new_context(self) -> ReadContext:
        """Return the state for reading the tables of one call. Their labels are not read."""
        options = ReadOptions(needs_labels=False, text_column=self._text_column)
        context = detector_context(options, self._expected)
        context.warn_if_unlabelled = False
        return context
