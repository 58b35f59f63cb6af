"""From labelled tables to a model file."""

from collections.abc import Sequence
from pathlib import Path

from unswayed.data.readers import read_tables
from unswayed.data.rows import ReadOptions
from unswayed.extras import require_torch
from unswayed.modelfile import StoredModel, write_model
from unswayed.threats import Threat
from unswayed.training.fit import fit_scorer
from unswayed.training.settings import Runtime, Settings


def train(
    data: Sequence[Path],
    validation: Sequence[Path],
    options: ReadOptions,
    threat: Threat,
    settings: Settings,
    output: Path,
    device: str,
) -> tuple[StoredModel, int]:
    """The model, and how many rows were left out as unreadable."""
    if settings.kind == "mlp":
        require_torch()
    runtime = Runtime.beside(output, device)
    table, unreadable = read_tables(data, options)
    given, more = read_tables(validation, options) if validation else (None, 0)
    scorer, rates = fit_scorer(table, given, threat, settings, runtime)
    model = StoredModel(scorer, settings, rates)
    write_model(model, output)
    runtime.discard_checkpoints()
    return model, unreadable + more
