"""From labelled tables, or folders of programs, to a model file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unswayed.data.labels import CLASSES
from unswayed.data.readers import read_tables
from unswayed.data.reading import Reading
from unswayed.data.rows import ReadOptions, Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.inputs import check_inputs, read_more_inputs, warn_if_unreadable
from unswayed.modelfile import write_model
from unswayed.models.bundle import ModelBundle
from unswayed.models.config import DetectorConfig, Runtime
from unswayed.threats import Threat
from unswayed.training.fit import Training
from unswayed.util.cluster import Cluster
from unswayed.util.extras import require_torch
from unswayed.util.files import base_names
from unswayed.util.text import format_count, format_list, quoted


@dataclass(frozen=True)
class Sources:
    data: Sequence[Path]
    benign: Sequence[Path]
    malicious: Sequence[Path]
    validation: Sequence[Path]
    options: ReadOptions
    by_time: bool
    jobs: int | None


def train(
    sources: Sources,
    threat: Threat,
    settings: DetectorConfig,
    output: Path,
    runtime: Runtime,
    cluster: Cluster | None,
) -> tuple[Training, ModelBundle, int]:
    """The rows, their model, and how many rows were left out as unreadable."""
    if settings.kind == "mlp":
        require_torch()
    options = sources.options
    check_inputs([*sources.benign, *sources.malicious])
    table, unreadable = read_tables(sources.data, options, partial(_rows_by_class, sources))
    given, more = read_tables(sources.validation, options) if sources.validation else (None, 0)
    training = Training(table, given, threat, settings, sources.by_time, cluster)
    del table  # its two parts are copies
    files = base_names([*sources.data, *sources.benign, *sources.malicious])
    model = training.fit(runtime, files, base_names(sources.validation) or files)
    if runtime.writes:
        write_model(model, output)
        runtime.discard_checkpoints()
    return training, model, unreadable + more


def _rows_by_class(sources: Sources, reading: Reading) -> Iterator[Row]:
    benign_digests, in_both = set(), []
    for label, paths in enumerate((sources.benign, sources.malicious)):
        option, is_empty = f"--{CLASSES[label]}", bool(paths)
        for row in read_more_inputs(paths, reading, sources.jobs):
            if row.label == 1 - label:
                raise UnswayedError(
                    f"The row {quoted(row.id)} is labelled {CLASSES[1 - label]}, and was given as "
                    f"{option}. Give a labelled table without that option."
                )
            warn_if_unreadable(row)
            if row.sha256 and not label:
                benign_digests.add(row.sha256)
            elif row.sha256 in benign_digests:
                in_both.append(row.id)
            row.label, is_empty = label, False
            yield row
        if is_empty:
            raise UnswayedError(f"{option} leads to no row and no Windows program.")
    if in_both:
        files = format_count(len(in_both), "malicious file")
        warn(f"The same bytes are given as benign too for {files}: {format_list(in_both, 3)}.")
