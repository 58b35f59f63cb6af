"""Exit statuses, messages, and the options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from unswayed.errors import UnswayedError

GATE_FAILED, BAD_INPUT, SOME_UNREADABLE = 1, 2, 3
INTERRUPTED, PIPE_CLOSED, TERMINATED = 130, 141, 143
THREATS = "add, windows-api, windows-api-paper, a TOML file, or for images linf:E or l2:E."
FORMATS = (
    "JSON Lines (EMBER's too), CSV, TSV, Parquet, svmlight, .npz or .xlsx; - is standard input."
)
DATA = f"Labelled rows as {FORMATS} Under a ball, images in .npz files."
INPUTS = f"Windows programs, folders of them, or rows as {FORMATS}"
NETWORKS = "For images: cnn (the default), resnet18, wrn-34-10 or mlp."
_FOR_TABLES = {"fpr", "free_share", "balanced", "feature_names", "threshold", "max_robust_fnr"}
_FOR_TABLES |= {"label_column", "id_column", "positive", "absent", "ignore_column", "binarize"}
_FOR_TABLES |= {
    "allow_missing_columns",
    "negative",
    "xgboost_input",
    "by_time",
    "benign",
    "malicious",
    "page",
    "jobs",
    "min_count",
    "labels",
    "scheduler",
}
_FOR_IMAGES = {"steps", "step_size", "batch_size", "learning_rate", "network", "rows", "sample"}
_FOR_IMAGES |= {"witnesses", "max_robust_error", "image_device", "attacks"}

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file from `train`.")]
Data = Annotated[list[Path], Argument(metavar="DATA", help=DATA)]
Tables = Annotated[
    list[Path],
    Argument(metavar="DATA", help=f"Labelled rows as {FORMATS}"),
]
NeededThreat = Annotated[str, Option(metavar="T", help=f"What may change: {THREATS}")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")]
JsonFile = Annotated[
    Path | None, Option(metavar="FILE", help="Write the result as JSON; - is standard output.")
]
HtmlFile = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained page.")]
Seed = Annotated[int, Option(metavar="N", help="Decides every random choice.")]
Epochs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Default: 20 on a table, 5 on images, 76 for a ResNet."),
]
Beta = Annotated[
    float | None,
    Option(metavar="B", help="The regulariser's weight, 1/lambda. Default: 6 for trades, else 1."),
]
Steps = Annotated[
    int | None,
    Option(min=1, metavar="N", help="For images: the inner search's steps. Default: 10."),
]
StepSize = Annotated[
    float | None, Option(metavar="S", help="For images. Default: 2.5 radii over the steps.")
]
BatchSize = Annotated[
    int | None, Option(min=1, metavar="N", help="For images. Default: 64; 128 for a ResNet.")
]
LearningRate = Annotated[
    float | None, Option(metavar="R", help="For images. Default: 0.002; 0.1 for a ResNet.")
]
Network = Annotated[str, Option("--model", metavar="NAME", help=NETWORKS, show_default=False)]
Rows = Annotated[
    int | None, Option(min=1, metavar="N", help="Train on so many images, drawn at random.")
]
Sample = Annotated[
    int | None, Option(min=1, metavar="N", help="Test on so many images, drawn at random.")
]
Runs = Annotated[Path, Option(metavar="DIR", help="Where finished runs and their models are kept.")]
Device = Annotated[
    str, Option(metavar="NAME", help="Where a network trains: auto, cpu, cuda or cuda:N.")
]
AllowMissingColumns = Annotated[
    bool,
    Option(
        "--allow-missing-columns",
        help="Read a column of the model as 0 even if the table seems to spell it another way.",
    ),
]
Jobs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Processes that parse programs. Default: one a core."),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Spread the work over a Dask cluster that you trust; `local` starts --jobs workers.",
    ),
]


def refuse_idle_options(context: Context, is_ball: bool) -> None:
    """An option for the other kind of threat would be ignored, which must not happen silently."""
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        is_given = source is not None and source.name == "COMMANDLINE"
        if is_given and option.name in (_FOR_TABLES if is_ball else _FOR_IMAGES):
            kind = "a ball" if is_ball else "a logical threat"
            raise UnswayedError(f"{option.opts[0]} has no meaning under {kind}. Leave it out.")


def refuse_together(options: dict[str, object]) -> None:
    if all(options.values()):
        raise UnswayedError(f"{' and '.join(options)} exclude each other. Give one of them.")


def tell(message: str) -> None:
    from unswayed.util import progress  # late, as tqdm would slow --help

    progress.tell(message)
