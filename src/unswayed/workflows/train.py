"""From labelled tables or images to a model file."""

from collections.abc import Sequence
from pathlib import Path

from unswayed.data.images import read_images
from unswayed.data.readers import read_tables
from unswayed.data.rows import ReadOptions
from unswayed.extras import require_torch
from unswayed.modelfile import StoredModel, write_model
from unswayed.results.detection import Fit
from unswayed.threats import Threat
from unswayed.training.fit import fit_scorer
from unswayed.training.recipe import Recipe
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


def train_on_images(
    data: Sequence[Path],
    validation: Sequence[Path],
    threat: Threat,
    recipe: Recipe,
    output: Path,
    device: str,
) -> Fit:
    require_torch()
    from unswayed.workflows.images import fit_classifier

    runtime, images = Runtime.beside(output, device), read_images(data, "train")
    given = read_images(validation, "validation") if validation else None
    model = fit_classifier(images, given, threat, recipe, runtime)
    model.save(output)
    runtime.discard_checkpoints()
    return model.fit
