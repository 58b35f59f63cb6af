from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def compare(
    context: Context,
    data: shared.Data,
    threat: shared.NeededThreat,
    methods: Annotated[
        list[str] | None,
        Option(
            metavar="M,M...",
            help="Default on a table: natural, unified, adversarial, additive, trades and "
            "certified; also normalized, certified-mlp and certified-trees. On images: all that "
            "`train` has.",
        ),
    ] = None,
    splits: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="How many 60/20/20 splits (5); by time or on images, runs (1)."
        ),
    ] = None,
    balanced: Annotated[
        bool,
        Option("--balanced", help="The paper's split: equal classes, rows dealt at random."),
    ] = False,
    by_time: Annotated[
        bool,
        Option("--by-time", help="Train on the earliest rows and test on the latest, once."),
    ] = False,
    fpr: Annotated[float, Option(metavar="R", help="Where the second table cuts.")] = 0.1,
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    runs: shared.Runs = Path("unswayed-compare"),
    attacks: Annotated[
        str,
        Option(
            metavar="A,A...",
            help="For images. Default: FGSM, PGD, MI-FGSM, DeepFool, L-BFGS, CW and audit.",
            show_default=False,
        ),
    ] = "",
    network: shared.Network = "cnn",
    rows: shared.Rows = None,
    sample: shared.Sample = 250,
    beta: shared.Beta = None,
    steps: shared.Steps = None,
    seed: shared.Seed = 0,
    epochs: shared.Epochs = None,
    device: shared.Device = "auto",
    *,
    options: "ReadOptions",
) -> None:
    """Train the papers' models and ours, and attack each. Resumes when run again."""
    from unswayed.experiments.runs import sort_arguments, words_of
    from unswayed.report.outputs import Outputs
    from unswayed.threats import Threat

    rules, unreadable = Threat.load(threat), 0
    shared.refuse_idle_options(context, rules.ball is not None)
    outputs = Outputs(json, html, inputs=[*data, *options.files, threat])
    if rules.ball:
        from unswayed.experiments.images.compare import compare as compare_on_images
        from unswayed.experiments.images.setup import Setup
        from unswayed.models.image_config import BALL_METHODS, ImageTrainingConfig
        from unswayed.report.result_table import result_table_page, result_table_text

        paths, chosen = sort_arguments(data, methods or [], BALL_METHODS)
        kind: Any = network.lower()
        recipe = ImageTrainingConfig("trades", kind, epochs, beta, steps, seed=seed)
        setup = Setup.from_files(paths, rules, rows, sample, seed, device)
        figures = compare_on_images(setup, recipe, chosen, words_of([attacks]), splits or 1, runs)
        outputs.write(figures, result_table_text, result_table_page)
    else:
        from unswayed.experiments.tabular import METHODS, compare
        from unswayed.report.comparison import comparison_page, comparison_text

        shared.refuse_together({"--by-time": by_time, "--balanced": balanced})
        paths, chosen = sort_arguments(data, methods or [], METHODS)
        result, unreadable = compare(
            paths,
            options,
            rules,
            chosen,
            count=splits or (1 if by_time else 5),
            kind_of_split="time" if by_time else "balanced" if balanced else "normal_form",
            fpr=fpr,
            epochs=epochs,
            beta=beta,
            seed=seed,
            device=device,
            folder=runs,
        )
        outputs.write(result, comparison_text, comparison_page)
    shared.tell(f"The runs are kept in {runs}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
