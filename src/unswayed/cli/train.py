from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from unswayed.cli import shared


def train(
    data: shared.Tables,
    threat: shared.NeededThreat,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")],
    method: Annotated[
        Literal["certified", "natural", "normalized", "additive", "adversarial", "unified"],
        Option(case_sensitive=False, help="Only certified proves a floor."),
    ] = "certified",
    model: Annotated[
        Literal["trees", "mlp"] | None,
        Option(case_sensitive=False, help="Default: trees for the first three methods, else mlp."),
    ] = None,
    validation: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Rows to cut on. Default: hold out a quarter. Repeatable."),
    ] = None,
    fpr: Annotated[float, Option(metavar="R", help="The false-positive rate to cut at.")] = 0.05,
    free_share: Annotated[
        float, Option(metavar="R", help="The share of --fpr for an ordinary model beside the core.")
    ] = 0.1,
    seed: shared.Seed = 0,
    epochs: shared.Epochs = None,
    device: shared.Device = "auto",
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Train a detector on labelled rows. An interrupted network resumes when run again."""
    from unswayed.data.rows import ReadOptions
    from unswayed.report.text import validation_text
    from unswayed.training.settings import Settings
    from unswayed.workflows.train import train

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column)
    settings = Settings(method, fpr, free_share, seed, model, epochs)
    stored, unreadable = train(data, validation or [], options, threat, settings, output, device)
    article = "an" if method.startswith("a") else "a"
    print(f"Trained {article} {method} detector on {stored.validation.training_rows:,} rows.")
    print(stored.scorer.threat.describe())
    print(validation_text(stored.validation))
    shared.tell(f"Wrote {output}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
