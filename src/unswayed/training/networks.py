"""The paper's network and recipe, from sparse rows to a fitted Network."""

from dataclasses import replace
from functools import partial

import msgspec
import torch

from unswayed.data.table import Rows, fingerprint
from unswayed.errors import UnswayedError
from unswayed.models.config import EPOCHS, DetectorConfig, Runtime
from unswayed.models.mlp import MLP, SparseRows
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.directions import AllowedDirections
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.threats import Threat
from unswayed.training.checkpoint import Checkpoint
from unswayed.training.loop import TrainingTask, seeded, train
from unswayed.training.monotone import SignConstraints
from unswayed.training.objectives import Objective
from unswayed.util.torch import find_device

BATCH_SIZE = 64
LEARNING_RATE = 1e-3
MAX_FEATURES = 800_000
_VALIDATION_BATCH = 256
_SAMPLE = 1024


def fit_network(
    part: str,
    rows: Rows,
    validation: Rows,
    threat: Threat,
    features: list[str],
    freedom: AllowedDirections,
    settings: DetectorConfig,
    runtime: Runtime,
) -> ReLUNetwork:
    """The part named core is monotone along `freedom`, which has an entry for each column."""
    if not 0 < len(features) <= MAX_FEATURES:
        raise UnswayedError(
            f"A network takes 1 to {MAX_FEATURES:,} features, and the training rows hold "
            f"{len(features):,}. Use trees."
        )
    device, generator = find_device(runtime.device), seeded(settings.seed, "start")
    module = MLP.random(rows[0].shape[1], generator).to(device)
    objective = Objective.from_config(
        settings.method, TorchDiscreteSet.from_threat(threat, features, device), settings.beta
    )
    plan = TrainingTask(
        f"Training the {'core' if part == 'core' else 'network'}",
        settings.epochs or EPOCHS,
        settings.seed,
        partial(objective.losses, module, rows, BATCH_SIZE),
        len(rows[1]),
        partial(objective.losses, module, validation, _VALIDATION_BATCH),
    )
    if part == "core":
        signs = SignConstraints(module, freedom)
        sample = torch.randperm(plan.rows, generator=generator)[:_SAMPLE].numpy()
        signs.start(SparseRows.from_csr(rows[0][sample], device))
        plan = replace(plan, after_step=signs.enforce)
    task = msgspec.json.encode([threat, features, settings])
    checkpoint = Checkpoint(runtime.checkpoint_of(part), fingerprint(task, rows, validation))
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)
    runtime.seconds += train(module, optimizer, plan, checkpoint).seconds
    return module.network()
