"""The one training loop. Methods differ only in their objective."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.training.checkpoint import Checkpoint, State
from unswayed.training.distributed import (
    ProcessGroup,
    all_gather,
    averaging,
    check_agreement,
    check_equal,
)
from unswayed.util.progress import Advance, progress
from unswayed.util.torch import eval_mode, fork_rng

Losses = Callable[[torch.Generator], Iterable[tuple[Tensor, int]]]


@dataclass(frozen=True)
class TrainingTask:
    title: str
    epochs: int
    seed: int
    losses: Losses
    """An epoch: the mean loss on our share of each batch, and the whole batch's rows."""
    rows: int
    validation_losses: Losses
    after_step: Callable[[], object] = lambda: None
    pace: Callable[[float], object] = lambda done: None
    """Is told, before each step, what share of the training is done."""


def seeded(*key: object) -> torch.Generator:
    """A generator for each purpose, so that a resumed run draws what an unbroken one does."""
    digest = hashlib.sha256(repr(key).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8]))


def train(
    module: nn.Module, optimizer: torch.optim.Optimizer, plan: TrainingTask, checkpoint: Checkpoint
) -> State:
    """Leaves `module` at the epoch with the lowest validation loss."""
    state = checkpoint.restore(module, optimizer) or State()
    check_equal(
        (checkpoint.fingerprint, state.epoch),
        "differ in their rows, settings or checkpoints. Give them one call and a shared folder",
    )
    averaged = averaging(module)
    with progress(plan.title, "rows", (plan.epochs - state.epoch) * plan.rows) as advance:
        while state.epoch < plan.epochs:
            started = time.perf_counter()
            state.epoch += 1
            module.train()
            _run_epoch(optimizer, plan, state.epoch, averaged, advance)
            check_agreement(module)
            validation_loss = _validate(module, plan)
            _check_finite(validation_loss, state.epoch)
            if validation_loss < state.best_loss:
                state.best_loss, state.best_epoch = validation_loss, state.epoch
                state.best = {name: value.clone() for name, value in module.state_dict().items()}
            state.seconds += time.perf_counter() - started
            if not ProcessGroup.rank:
                checkpoint.save(module, optimizer, state)
    module.load_state_dict(state.best)
    return state


def _run_epoch(
    optimizer: torch.optim.Optimizer,
    plan: TrainingTask,
    epoch: int,
    averaged: Callable[[Tensor], Tensor],
    advance: Advance,
) -> None:
    done = (epoch - 1) * plan.rows
    plan.pace(done / (plan.epochs * plan.rows))
    with fork_rng(seeded(plan.seed, "module", epoch).initial_seed()):
        for loss, rows in plan.losses(seeded(plan.seed, "epoch", epoch)):
            _check_finite(loss.item(), epoch)
            optimizer.zero_grad()
            torch.autograd.backward(averaged(loss))
            optimizer.step()
            plan.after_step()
            advance(rows)
            done += rows
            plan.pace(min(done / (plan.epochs * plan.rows), 1))


def _validate(module: nn.Module, plan: TrainingTask) -> float:
    with eval_mode(module), torch.no_grad(), fork_rng(plan.seed):
        # The same draws in every epoch, so that epochs differ by their weights alone.
        batches = list(plan.validation_losses(seeded(plan.seed, "validation")))
    own = sum(loss.item() * rows for loss, rows in batches) / sum(rows for _, rows in batches)
    return float(sum(all_gather(own)) / ProcessGroup.size)


def _check_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise UnswayedError(
            f"Training stopped in epoch {epoch}: the loss is {loss}. No model was written. "
            "Try another seed, or fewer epochs."
        )
