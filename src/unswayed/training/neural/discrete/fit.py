"""Train one submodel of a detector as a neural network.

The architecture, the loss and the number of epochs are those of Wang et al., "Robust Learning
against Logical Adversaries". The optimiser and the batch size are our own choices. The result is
converted to plain arrays, so that a detector needs PyTorch only for training.
"""

from dataclasses import replace

import msgspec
import torch

from unswayed.data.table import fingerprint
from unswayed.errors import UnswayedError
from unswayed.models.config import DEFAULT_EPOCHS, DEFAULT_TRADES_BETA, DetectorConfig
from unswayed.models.detector_model import Submodel
from unswayed.models.mlp import MLP, SparseRows
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.threats import Threat
from unswayed.training.neural.checkpoint import Checkpoint
from unswayed.training.neural.discrete.monotone import SignConstraints
from unswayed.training.neural.discrete.objectives import OBJECTIVES, discrete_steps
from unswayed.training.neural.loop import TrainingTask, mean_loss, seeded, train
from unswayed.training.preprocessing import TrainingMatrices
from unswayed.training.runtime import Runtime
from unswayed.util.torch import find_device

BATCH_SIZE = 64
LEARNING_RATE = 1e-3
MAX_FEATURES = 800_000
_VALIDATION_BATCH_SIZE = 256
# The biases of a monotone network are initialised on this many training samples.
_INITIALIZATION_SAMPLES = 1024


def fit_network(
    name: str, matrices: TrainingMatrices, threat: Threat, config: DetectorConfig, runtime: Runtime
) -> Submodel:
    """Train the submodel "core" or "free". Its threshold is yet to be set.

    The core also reads the OR-features, and is monotone in every direction that the threat allows.
    """
    features = matrices.features
    if not 0 < len(features) <= MAX_FEATURES:
        raise UnswayedError(
            f"A network takes 1 to {MAX_FEATURES:,} features, and the training data has "
            f"{len(features):,}. Use the model trees."
        )
    is_core = name == "core"
    training_rows, validation_rows = (
        (matrices.with_or_features(rows) if is_core else rows).whole
        for rows in (matrices.train, matrices.validation)
    )
    X, y = training_rows

    device = find_device(runtime.device)
    initial_generator = seeded(config.seed, "start")
    module = MLP.random(X.shape[1], initial_generator).to(device)
    perturbations = TorchDiscreteSet.from_threat(threat, features, device)
    beta = DEFAULT_TRADES_BETA if config.beta is None else config.beta
    objective = OBJECTIVES[config.method]

    def validation_loss(generator: torch.Generator) -> float:
        steps = discrete_steps(
            module, validation_rows, perturbations, beta, _VALIDATION_BATCH_SIZE, generator
        )
        return mean_loss(objective, steps)

    task = TrainingTask(
        title="Training the monotone network" if is_core else "Training the network",
        epochs=config.epochs or DEFAULT_EPOCHS,
        seed=config.seed,
        n_samples=len(y),
        steps=lambda generator: discrete_steps(
            module, training_rows, perturbations, beta, BATCH_SIZE, generator
        ),
        objective=objective,
        validation_loss=validation_loss,
    )
    if is_core:
        constraints = SignConstraints(module, matrices.allowed_directions(threat))
        chosen = torch.randperm(len(y), generator=initial_generator)[:_INITIALIZATION_SAMPLES]
        constraints.initialize(SparseRows.from_csr(X[chosen.numpy()], device))
        task = replace(task, after_step=constraints.enforce)

    # Changing what goes into the fingerprint makes existing checkpoints unusable.
    description = msgspec.json.encode([threat, features, config])
    checkpoint = Checkpoint(
        runtime.checkpoint_of(name), fingerprint(description, training_rows, validation_rows)
    )
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)
    runtime.seconds += train(module, optimizer, task, checkpoint).seconds
    return Submodel(
        model=module.to_network(),
        threshold=0.0,
        or_features=matrices.or_feature_encoder() if is_core else None,
    )
