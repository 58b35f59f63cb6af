"""What masked gradients do to a plain PGD figure, and what BPDA and EOT recover."""

from torch import nn

from unswayed.attacks.lp.adaptive import BPDA, EOT
from unswayed.attacks.lp.gradients import accuracy
from unswayed.attacks.lp.pgd import PGD
from unswayed.errors import UnswayedError
from unswayed.experiments.images.defences import LEVELS, StochasticPruning, Thermometer
from unswayed.experiments.images.setup import Setup
from unswayed.models.architectures import make_network
from unswayed.models.config import Runtime
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.comparison import MeanStd
from unswayed.results.result_table import ResultTable
from unswayed.training.images import classes_of, fit_images
from unswayed.util.progress import note
from unswayed.util.torch import find_device, fork_rng

_STEPS, _DRAWS = 40, 10
_NOTES = [
    f"No network is trained against an attack. PGD takes {_STEPS} steps. The wrapper is BPDA for "
    f"the thermometer, and EOT over {_DRAWS} draws for pruning.",
    "Every figure is the defence's own accuracy on the images found, on a fresh draw.",
]


def masking(setup: Setup, template: ImageTrainingConfig) -> ResultTable:
    """`template` is a natural recipe of the cnn."""
    if setup.ball.bounds != (0, 1) or setup.train.x.ndim != 4:
        raise UnswayedError("Thermometer encoding needs images that run from 0 to 1.")
    recipe, thermometer = template.completed(setup.ball), Thermometer()
    plain, encoded = _trained(setup, recipe, None), _trained(setup, recipe, thermometer)
    pruned = nn.Sequential()
    for layer in plain:
        pruned.extend([layer, StochasticPruning()] if isinstance(layer, nn.ReLU) else [layer])
    smoothed = nn.Sequential(BPDA(thermometer, thermometer.smooth), encoded[1:])
    defences: dict[str, tuple[nn.Module, nn.Module | None]] = {
        "none": (plain, None),
        "thermometer encoding": (encoded, smoothed),
        "stochastic activation pruning": (pruned, EOT(pruned, _DRAWS)),
    }
    attack, table = PGD(_STEPS, seed=recipe.seed % 2**63), {}
    for name, (defence, wrapped) in defences.items():
        note(f"Attacking the defence: {name}.")
        inputs = {"no attack": setup.x_test, "PGD": setup.attacked(defence, attack)[0]}
        if wrapped:
            inputs["PGD, wrapped"] = setup.attacked(wrapped, attack)[0]
        with fork_rng(recipe.seed + 2):
            table[name] = {
                column: MeanStd.from_values([accuracy(defence, x, setup.y_test)])
                for column, x in inputs.items()
            }
    return ResultTable("masking", setup.threat.describe(), setup.describe(recipe), table, _NOTES)


def _trained(
    setup: Setup, recipe: ImageTrainingConfig, encoding: Thermometer | None
) -> nn.Sequential:
    channels, *sides = setup.train.x.shape[1:]
    shape = channels * (LEVELS if encoding else 1), *sides
    with fork_rng(recipe.seed):
        module = make_network("cnn", shape, len(classes_of(setup.train)))
    module = nn.Sequential(encoding, *module) if encoding else module
    runtime = Runtime(setup.device)
    fit_images(module.to(find_device(setup.device)), setup.train, None, setup.ball, recipe, runtime)
    return module
