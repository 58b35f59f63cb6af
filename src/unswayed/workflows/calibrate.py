"""The `calibrate` command: write a copy of a model with thresholds set on the user's benign files.

This module handles the files. `scoring.calibrate_on_rows` does the calibration.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from unswayed.data.groups import (
    MIN_SAMPLES_PER_SOURCE,
    Folder,
    FolderLevel,
    GroupCollector,
    folder_of,
)
from unswayed.data.options import ReadOptions
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.inputs import read_inputs
from unswayed.extractors.outputs import check_output
from unswayed.extractors.reader import SampleReader
from unswayed.extractors.signers import with_signers
from unswayed.modelfile import read_model, write_model
from unswayed.scoring import CalibrationResult, Scorer, calibrate_on_rows
from unswayed.util.files import base_names
from unswayed.util.text import format_list, quote
from unswayed.workflows.scan import warn_if_binarized


def calibrate(
    model_path: Path,
    benign_paths: Sequence[Path],
    output: Path,
    *,
    fpr: float,
    confidence: float | None,
    group_by: str | None = None,
    options: ReadOptions,
    jobs: int | None,
) -> CalibrationResult:
    """Calibrate a model file on benign programs, folders and tables, and write it to `output`."""
    check_output(output, [model_path, *benign_paths, *options.files])
    # An input that is named twice is read once, or its samples would count twice.
    distinct_paths = list({path.resolve(): path for path in benign_paths}.values())
    bundle = read_model(model_path)
    warn_if_binarized(bundle.model, options)
    collector = None
    if group_by is not None and group_by.isascii() and group_by.isdigit():
        collector = GroupCollector(folders=FolderLevel(int(group_by), distinct_paths))
    elif group_by is not None:
        column = _group_column(group_by, bundle.model.domains)
        options = replace(options, group_column=column)
        collector = GroupCollector(column=column)
    scorer = Scorer.from_bundle(bundle)
    reader = SampleReader(scorer.kinds, reports_other_kinds=False)
    reader = with_signers(reader, as_features=bundle.model.knows_signers)
    rows = read_inputs(distinct_paths, options, reader, jobs, [scorer.expected])
    if confidence is not None and collector is None:
        rows = _suggesting_groups(rows, distinct_paths)
    files = base_names(distinct_paths)
    result = calibrate_on_rows(bundle, rows, fpr, confidence, files, collector)
    write_model(result.bundle, output)
    return result


def _group_column(group_by: str, value_features: Container[str]) -> str:
    """Return the column that --group-by names. The prefix allows a name that is a number."""
    column = group_by.removeprefix("column:")
    if not column.strip():
        raise UnswayedError("--group-by needs a folder level, such as 1, or a column's name.")
    if column in value_features:
        raise UnswayedError(
            f"{quote(column)} is a feature of the model, so it cannot also be the column for "
            "--group-by. Copy it to a column with another name, and give that."
        )
    return column


def _suggesting_groups(rows: Iterable[Row], inputs: Sequence[Path]) -> Iterator[Row]:
    """Yield the rows, and then warn if the benign ones come from a few folders."""
    counts: Counter[Folder] = Counter()
    for row in rows:
        if row.label != 1 and not row.unreadable:
            counts[folder_of(row)] += 1
        yield row
    for level in range(max(map(len, counts), default=0) + 1):
        names = sorted(set(FolderLevel(level, inputs).group_names(counts).values()))
        if len(names) == 1:
            continue
        if names and counts.total() >= MIN_SAMPLES_PER_SOURCE * len(names):
            warn(
                f"The {counts.total():,} samples come from {len(names):,} folders: "
                f"{format_list(names, 3)}. Files of one source are not independent, so the "
                f"confidence may not hold. If each folder is a source, give --group-by {level}."
            )
        return
