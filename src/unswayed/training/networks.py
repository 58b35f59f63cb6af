"""The paper's network and recipe, from sparse rows to a fitted Network."""

from dataclasses import replace
from functools import partial

import msgspec
import torch

from unswayed.attacks.columns import Columns
from unswayed.data.table import Rows, fingerprint
from unswayed.errors import UnswayedError
from unswayed.models.mlp import MLP, SparseRows, find_device
from unswayed.models.network import Network
from unswayed.threats import Threat
from unswayed.threats.moves import Freedom
from unswayed.training.checkpoint import Checkpoint
from unswayed.training.loop import Plan, seeded, train
from unswayed.training.monotone import Signs
from unswayed.training.objectives import Objective
from unswayed.training.settings import EPOCHS, Runtime, Settings

BATCH_SIZE = 64
LEARNING_RATE = 1e-3
MOST_FEATURES = 800_000
_VALIDATION_BATCH = 256
_SAMPLE = 1024


def fit_network(
    part: str,
    rows: Rows,
    validation: Rows,
    threat: Threat,
    features: list[str],
    freedom: Freedom,
    settings: Settings,
    runtime: Runtime,
) -> Network:
    """The part named core is monotone along `freedom`, which has an entry for each column."""
    if not 0 < len(features) <= MOST_FEATURES:
        raise UnswayedError(
            f"A network takes 1 to {MOST_FEATURES:,} features, and the training rows hold "
            f"{len(features):,}. Use trees."
        )
    device, generator = find_device(runtime.device), seeded(settings.seed, "start")
    module = MLP.random(rows[0].shape[1], generator).to(device)
    objective = Objective.of(settings.method, Columns.of(threat, features, device), settings.beta)
    plan = Plan(
        f"Training the {'core' if part == 'core' else 'network'}",
        settings.epochs or EPOCHS,
        settings.seed,
        partial(objective.losses, module, rows, BATCH_SIZE),
        len(rows[1]),
        partial(objective.losses, module, validation, _VALIDATION_BATCH),
    )
    if part == "core":
        signs = Signs(module, freedom)
        sample = torch.randperm(plan.rows, generator=generator)[:_SAMPLE].numpy()
        signs.start(SparseRows.of(rows[0][sample], device))
        plan = replace(plan, after_step=signs.enforce)
    task = msgspec.json.encode([threat, features, settings])
    checkpoint = Checkpoint(runtime.checkpoint_of(part), fingerprint(task, rows, validation))
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)
    runtime.seconds += train(module, optimizer, plan, checkpoint).seconds
    return module.network()
