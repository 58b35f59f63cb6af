from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from unswayed.cli import shared


def train(
    data: shared.Tables,
    threat: Annotated[str, Option(metavar="T", help=f"What may change: {shared.THREATS}")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")],
    method: Annotated[
        Literal["certified", "natural", "normalized"],
        Option(case_sensitive=False, help="The last two are for comparison, and promise nothing."),
    ] = "certified",
    validation: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Rows to cut on. Default: hold out a quarter. Repeatable."),
    ] = None,
    fpr: Annotated[float, Option(metavar="R", help="The false-positive rate to cut at.")] = 0.05,
    free_share: Annotated[
        float, Option(metavar="R", help="The share of --fpr for an ordinary model beside the core.")
    ] = 0.1,
    seed: shared.Seed = 0,
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Train a detector on labelled rows."""
    from unswayed.data.rows import ReadOptions
    from unswayed.report.text import validation_text
    from unswayed.training.settings import Settings
    from unswayed.workflows.train import train

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column)
    settings = Settings(method, fpr, free_share, seed)
    model, unreadable = train(data, validation or [], options, threat, settings, output)
    print(f"Trained a {method} detector on {model.validation.training_rows:,} rows.")
    print(model.scorer.threat.describe())
    print(validation_text(model.validation))
    shared.tell(f"Wrote {output}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
