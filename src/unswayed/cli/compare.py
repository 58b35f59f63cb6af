from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from unswayed.cli import shared


def compare(
    data: shared.Data,
    threat: shared.NeededThreat,
    methods: Annotated[
        list[str] | None,
        Option(
            metavar="M,M...",
            help="Default: natural, unified, adversarial, additive and certified. "
            "Also normalized, certified-mlp and certified-trees.",
        ),
    ] = None,
    splits: Annotated[int, Option(min=1, metavar="N", help="How many 60/20/20 splits.")] = 5,
    balanced: Annotated[
        bool,
        Option("--balanced", help="The paper's split: equal classes, rows dealt at random."),
    ] = False,
    fpr: Annotated[float, Option(metavar="R", help="Where the second table cuts.")] = 0.1,
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    runs: Annotated[
        Path, Option(metavar="DIR", help="Where finished runs and their models are kept.")
    ] = Path("unswayed-compare"),
    seed: shared.Seed = 0,
    epochs: shared.Epochs = None,
    device: shared.Device = "auto",
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Train the paper's detectors and ours, and attack each. Resumes when run again."""
    from unswayed.data.rows import ReadOptions
    from unswayed.report.comparison import comparison_page, comparison_text
    from unswayed.report.outputs import Outputs
    from unswayed.workflows.compare import compare, sort_arguments

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column)
    tables, detectors = sort_arguments(data, methods or [])
    outputs = Outputs(json, html, inputs=[*tables, threat])
    result, unreadable = compare(
        tables,
        options,
        threat,
        detectors,
        count=splits,
        balanced=balanced,
        fpr=fpr,
        epochs=epochs,
        seed=seed,
        device=device,
        folder=runs,
    )
    outputs.write(result, comparison_text, comparison_page)
    shared.tell(f"The runs are kept in {runs}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
