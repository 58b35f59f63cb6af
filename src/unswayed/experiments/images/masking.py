"""Show that masked gradients make a model look more robust under PGD than it is.

The experiment attacks two such defences, first with plain PGD and then with the adaptive attacks of
Athalye et al. (2018). BPDA replaces a missing gradient with that of a smooth approximation, and EOT
averages a random gradient over several draws.
"""

from typing import NamedTuple

from torch import nn

from unswayed.attacks.lp.adaptive import BPDA, EOT
from unswayed.attacks.lp.gradients import accuracy
from unswayed.attacks.lp.pgd import PGD
from unswayed.errors import UnswayedError
from unswayed.experiments.images.defences import LEVELS, StochasticPruning, Thermometer
from unswayed.experiments.images.setup import ExperimentSetup, attack_seed
from unswayed.models.architectures import make_network
from unswayed.models.config import ImageTrainingConfig
from unswayed.results.comparison import MeanStd, ResultTable
from unswayed.training.neural.lp.images import classes_of, fit_images
from unswayed.training.runtime import Runtime
from unswayed.util.progress import print_status
from unswayed.util.torch import find_device, fork_rng

_PGD_STEPS = 40
_EOT_DRAWS = 10
# Accuracy is measured with another seed than the attack's, so that it sees new random draws.
_EVALUATION_SEED_OFFSET = 2
_NOTES = [
    f"No network was trained against an attack. PGD takes {_PGD_STEPS} steps.",
    '"PGD, wrapped" is an adaptive attack. For thermometer encoding it takes the gradient of a '
    f"smooth approximation (BPDA), and for pruning it averages {_EOT_DRAWS} random draws (EOT).",
    "Every figure is the accuracy of the defended model itself on the images that the attack "
    "found, with new random draws.",
]


class _Defence(NamedTuple):
    model: nn.Module
    wrapped: nn.Module | None
    """The model as an adaptive attack sees it, with useful gradients."""


def masking(setup: ExperimentSetup, config: ImageTrainingConfig) -> ResultTable:
    """Return each defence's accuracy without an attack, under PGD, and under adaptive PGD.

    `config` must ask for natural training of the network "cnn".
    """
    if setup.ball.bounds != (0, 1) or setup.train.x.ndim != 4:
        raise UnswayedError("Thermometer encoding needs images whose values run from 0 to 1.")
    config = config.with_defaults(setup.ball)
    defences = _build_defences(setup, config)
    attack = PGD(_PGD_STEPS, seed=attack_seed(config))
    table = {}
    for name, defence in defences.items():
        print_status(f"Attacking the defence: {name}.")
        images = {
            "no attack": setup.x_test,
            "PGD": setup.attack_test_images(defence.model, attack).inputs,
        }
        if defence.wrapped is not None:
            images["PGD, wrapped"] = setup.attack_test_images(defence.wrapped, attack).inputs
        with fork_rng(config.seed + _EVALUATION_SEED_OFFSET):
            table[name] = {
                column: MeanStd.from_values([accuracy(defence.model, x, setup.y_test)])
                for column, x in images.items()
            }
    return ResultTable(
        kind="masking",
        threat=setup.threat.describe(),
        method=setup.describe(config),
        table=table,
        notes=_NOTES,
    )


def _build_defences(setup: ExperimentSetup, config: ImageTrainingConfig) -> dict[str, _Defence]:
    """Train the networks. Pruning needs no training, so it shares the undefended one's layers."""
    thermometer = Thermometer()
    undefended = _train_network(setup, config, encoding=None)
    encoded = _train_network(setup, config, encoding=thermometer)
    smoothed = nn.Sequential(BPDA(thermometer, thermometer.smooth), encoded[1:])
    pruned = nn.Sequential()
    for layer in undefended:
        pruned.append(layer)
        if isinstance(layer, nn.ReLU):
            pruned.append(StochasticPruning())
    return {
        "none": _Defence(undefended, wrapped=None),
        "thermometer encoding": _Defence(encoded, wrapped=smoothed),
        "stochastic activation pruning": _Defence(pruned, wrapped=EOT(pruned, _EOT_DRAWS)),
    }


def _train_network(
    setup: ExperimentSetup, config: ImageTrainingConfig, encoding: Thermometer | None
) -> nn.Sequential:
    """Train a CNN, whose first layer is `encoding` if one is given."""
    channels, height, width = setup.train.x.shape[1:]
    if encoding is not None:
        channels *= LEVELS
    with fork_rng(config.seed):
        network = make_network("cnn", (channels, height, width), len(classes_of(setup.train)))
    if encoding is not None:
        network = nn.Sequential(encoding, *network)
    network.to(find_device(setup.device))
    fit_images(network, setup.train, None, setup.ball, config, Runtime(setup.device))
    return network
