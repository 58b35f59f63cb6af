"""The experiments of the TRADES slides."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from unswayed.cli import shared

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Run an experiment of TRADES.")
Images = Annotated[Path, Argument(metavar="DATA", help="Labelled images in an .npz file.")]
Ball = Annotated[str, Option(metavar="T", help="linf:E or l2:E.")]


@app.command()
def tightness(
    data: Images,
    threat: Ball = "linf:0.1",
    classes: Annotated[tuple[str, str], Option(metavar="A B", help="The two labels.")] = ("1", "3"),
    lambdas: Annotated[str, Option(metavar="L,L...", help="A row for each.")] = "2,3,4,5",
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    rows: shared.Rows = None,
    sample: shared.Sample = None,
    epochs: shared.Epochs = None,
    steps: shared.Steps = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
) -> None:
    """How far the upper bound lies above the robust error. Takes two classes."""
    from unswayed.experiments.images.setup import Setup
    from unswayed.experiments.images.tightness import tightness
    from unswayed.experiments.runs import numbers_of
    from unswayed.models.image_config import ImageTrainingConfig
    from unswayed.report.outputs import Outputs
    from unswayed.report.result_table import result_table_page, result_table_text
    from unswayed.threats import Threat

    outputs, values = Outputs(json, html, [data, threat]), numbers_of(lambdas, "--lambdas")
    setup = Setup.from_files([data], Threat.load(threat), rows, sample, seed, device, classes)
    recipe = ImageTrainingConfig("trades", "cnn", epochs, steps=steps, seed=seed)
    outputs.write(tightness(setup, recipe, values), result_table_text, result_table_page)


@app.command()
def sweep(
    data: Images,
    threat: Ball = "linf:0.3",
    betas: Annotated[str, Option(metavar="B,B...", help="The values of 1/lambda.")] = "1,2,3,4,5",
    network: shared.Network = "cnn",
    repeats: Annotated[int, Option(min=1, metavar="N", help="Runs of each, a seed apart.")] = 1,
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    runs: shared.Runs = Path("unswayed-compare"),
    rows: shared.Rows = None,
    sample: shared.Sample = None,
    epochs: shared.Epochs = None,
    steps: shared.Steps = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
) -> None:
    """Natural and robust accuracy against 1/lambda. --html plots them. Resumes when run again."""
    from unswayed.experiments.images.compare import sweep
    from unswayed.experiments.images.setup import Setup
    from unswayed.experiments.runs import numbers_of
    from unswayed.models.image_config import ImageTrainingConfig
    from unswayed.report.outputs import Outputs
    from unswayed.report.result_table import result_table_page, result_table_text
    from unswayed.threats import Threat

    outputs, values = Outputs(json, html, [data, threat]), numbers_of(betas, "--betas")
    kind: Any = network.lower()
    recipe = ImageTrainingConfig("trades", kind, epochs, steps=steps, seed=seed)
    setup = Setup.from_files([data], Threat.load(threat), rows, sample, seed, device)
    outputs.write(sweep(setup, recipe, values, repeats, runs), result_table_text, result_table_page)
    shared.tell(f"The runs are kept in {runs}.")


@app.command()
def masking(
    data: Images,
    threat: Ball = "linf:0.2",
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    rows: shared.Rows = None,
    sample: shared.Sample = 1000,
    epochs: shared.Epochs = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
) -> None:
    """Two defences that mask gradients, under PGD and BPDA or EOT."""
    from unswayed.experiments.images.masking import masking
    from unswayed.experiments.images.setup import Setup
    from unswayed.models.image_config import ImageTrainingConfig
    from unswayed.report.outputs import Outputs
    from unswayed.report.result_table import result_table_page, result_table_text
    from unswayed.threats import Threat

    outputs = Outputs(json, html, [data, threat])
    setup = Setup.from_files([data], Threat.load(threat), rows, sample, seed, device)
    recipe = ImageTrainingConfig("natural", "cnn", epochs, seed=seed)
    outputs.write(masking(setup, recipe), result_table_text, result_table_page)
