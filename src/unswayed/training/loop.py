"""The one training loop. Methods differ only in their objective."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unswayed.attacks.modules import evaluating, seeding
from unswayed.errors import UnswayedError
from unswayed.progress import Advance, progress
from unswayed.training.checkpoint import Checkpoint, State

Losses = Callable[[torch.Generator], Iterable[tuple[Tensor, int]]]


@dataclass(frozen=True)
class Plan:
    title: str
    epochs: int
    seed: int
    losses: Losses
    """An epoch: each batch's mean loss, and its number of rows."""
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
    module: nn.Module, optimizer: torch.optim.Optimizer, plan: Plan, checkpoint: Checkpoint
) -> State:
    """Leaves `module` at the epoch with the lowest validation loss."""
    state = checkpoint.restore(module, optimizer) or State()
    with progress(plan.title, "rows", (plan.epochs - state.epoch) * plan.rows) as advance:
        while state.epoch < plan.epochs:
            started = time.perf_counter()
            state.epoch += 1
            module.train()
            _run_epoch(optimizer, plan, state.epoch, advance)
            validation_loss = _validate(module, plan)
            _check_finite(validation_loss, state.epoch)
            if validation_loss < state.best_loss:
                state.best_loss, state.best_epoch = validation_loss, state.epoch
                state.best = {name: value.clone() for name, value in module.state_dict().items()}
            state.seconds += time.perf_counter() - started
            checkpoint.save(module, optimizer, state)
    module.load_state_dict(state.best)
    return state


def _run_epoch(optimizer: torch.optim.Optimizer, plan: Plan, epoch: int, advance: Advance) -> None:
    done = (epoch - 1) * plan.rows
    plan.pace(done / (plan.epochs * plan.rows))
    with seeding(seeded(plan.seed, "module", epoch).initial_seed()):
        for loss, rows in plan.losses(seeded(plan.seed, "epoch", epoch)):
            _check_finite(loss.item(), epoch)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            plan.after_step()
            advance(rows)
            done += rows
            plan.pace(min(done / (plan.epochs * plan.rows), 1))


def _validate(module: nn.Module, plan: Plan) -> float:
    with evaluating(module), torch.no_grad(), seeding(plan.seed):
        # The same draws in every epoch, so that epochs differ by their weights alone.
        batches = list(plan.validation_losses(seeded(plan.seed, "validation")))
    return sum(loss.item() * rows for loss, rows in batches) / sum(rows for _, rows in batches)


def _check_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise UnswayedError(
            f"Training stopped in epoch {epoch}: the loss is {loss}. No model was written. "
            "Try another seed, or fewer epochs."
        )
