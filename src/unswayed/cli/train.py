from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def train(
    context: Context,
    threat: shared.NeededThreat,
    output: shared.Output,
    data: Annotated[list[Path] | None, Argument(metavar="DATA", help=shared.DATA)] = None,
    benign: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Benign programs, a folder of them, or a table. Repeatable."),
    ] = None,
    malicious: Annotated[
        list[Path] | None, Option(metavar="PATH", help="The same for malware. Repeatable.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="M",
            help="certified (the default, and the only one that proves), natural, adversarial or "
            "trades. For tables also normalized, additive or unified. For images also kurakin, "
            "stability or gradient-penalty. Under l2 the default is trades.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For tables: trees (the default of certified, natural and normalized) or mlp. "
            f"{shared.NETWORKS}",
        ),
    ] = None,
    validation: Annotated[
        list[Path] | None,
        Option(
            metavar="DATA",
            help="Rows that set the cut-off and choose the epoch. Default: hold out a quarter of "
            "a table, or up to 1,000 images. Repeatable.",
        ),
    ] = None,
    by_time: Annotated[
        bool, Option("--by-time", help="Hold out the latest quarter, by each row's `time`.")
    ] = False,
    fpr: Annotated[float, Option(metavar="R", help="The false-positive rate to cut at.")] = 0.05,
    free_share: Annotated[
        float, Option(metavar="R", help="The share of --fpr for an ordinary model beside the core.")
    ] = 0.1,
    min_count: Annotated[
        int, Option(min=1, metavar="N", help="Leave out features that fewer training rows have.")
    ] = 1,
    page: Annotated[
        Path | None,
        Option(
            "--html",
            metavar="FILE",
            help="Write a page from which to pick a rate and a budget. It fits further cores.",
        ),
    ] = None,
    seed: shared.Seed = 0,
    epochs: shared.Epochs = None,
    beta: shared.Beta = None,
    steps: shared.Steps = None,
    step_size: shared.StepSize = None,
    batch_size: shared.BatchSize = None,
    learning_rate: shared.LearningRate = None,
    device: shared.Device = "auto",
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    *,
    options: "ReadOptions",
) -> None:
    """Train on rows, programs or images. An interrupted network resumes when run again."""
    from unswayed.cli.torchrun import as_launched
    from unswayed.data.destinations import check_output
    from unswayed.models.config import DetectorConfig
    from unswayed.models.image_config import ImageTrainingConfig, default_method
    from unswayed.report.outputs import Outputs
    from unswayed.report.text import fit_text, training_text
    from unswayed.threats import Threat
    from unswayed.util.cluster import connected
    from unswayed.util.progress import note
    from unswayed.workflows.train import Sources, train

    data, benign, malicious, validation = (p or [] for p in (data, benign, malicious, validation))
    if not (data or benign or malicious):
        raise UnswayedError("Give labelled DATA, or --benign and --malicious.")
    shared.refuse_together({"--by-time": by_time, "--validation": validation})
    inputs = [*data, *benign, *malicious, *validation, *options.files]
    check_output(output, [*inputs, threat])
    outputs = Outputs(None, page, [*inputs, threat], output)
    rules, unreadable = Threat.load(threat), 0
    shared.refuse_idle_options(context, rules.ball is not None)
    name: Any = method and method.lower()
    kind: Any = model and model.lower()
    if ball := rules.ball:
        from unswayed.workflows.image_classifiers import train as train_on_images

        choices = epochs, beta, steps, step_size, batch_size, learning_rate, seed
        recipe = ImageTrainingConfig(
            name or default_method(ball), kind or "cnn", *choices
        ).completed(ball)
        runtime = context.with_resource(as_launched(output, device, is_network=True))
        fit = train_on_images(data, validation, rules, recipe, output, runtime)
        print(fit_text(f"{recipe.model} with {recipe.method}", rules.describe(), fit))
    else:
        settings = DetectorConfig(
            name or "certified", fpr, free_share, seed, kind, epochs, beta, min_count
        )
        if scheduler and settings.kind == "mlp":
            raise UnswayedError("--scheduler trains trees. Start a network with torchrun instead.")
        runtime = context.with_resource(as_launched(output, device, settings.kind == "mlp"))
        cluster = context.with_resource(connected(scheduler, jobs))
        sources = Sources(data, benign, malicious, validation, options, by_time, jobs)
        training, stored, unreadable = train(sources, rules, settings, output, runtime, cluster)
        text = training_text(settings.method, rules.describe(), stored.validation)
        if page and runtime.writes:
            from unswayed.report.roc import roc_page
            from unswayed.workflows.roc import roc_curves

            outputs.write(roc_curves(training, stored), lambda _: text, roc_page)
        else:
            print(text)
        if stored.model.sensitivity:
            note(
                "This core leans on benign evidence, and may flag harmless files that lack it. "
                "Run `unswayed calibrate` on files like those that you will scan."
            )
    note(f"Wrote {output}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
