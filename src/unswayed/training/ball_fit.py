"""Training any module under a ball, through the one loop."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from unswayed.attacks.lp.base import LpBatch
from unswayed.attacks.lp.gradients import Classifier
from unswayed.attacks.lp.inputs import checked_batches
from unswayed.attacks.lp.pgd import PGD, ProjectedAscent
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.models.logits import check_classes
from unswayed.models.probability import with_logits
from unswayed.perturbations.lp_ball import LpBall
from unswayed.results.detection import Fit, Rate
from unswayed.threats.ball import Ball
from unswayed.training.ball_objectives import OBJECTIVES, Objective, Step
from unswayed.training.checkpoint import Checkpoint
from unswayed.training.distributed import shard
from unswayed.training.loop import TrainingTask, seeded, train
from unswayed.util.progress import note, progress
from unswayed.util.torch import Precision, device_and_dtype, eval_mode, fork_rng, preserve_state
from unswayed.verifiers.lp.ibp import score_lower_bounds

VALIDATION_STEPS = 20
# Small enough that clean errors only break ties between epochs.
_TIE_BREAK = 1e-7


@dataclass
class BallFit:
    """`recipe` must be completed. Batches come from anything that can be gone through again."""

    module: nn.Module
    ball: Ball
    recipe: ImageTrainingConfig
    batches: Iterable[Any]
    validation: Iterable[Any]
    precision: Precision = "auto"
    objective: Objective | None = None
    _radius: float = 0

    def run(
        self,
        checkpoint: Path | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        schedule: Callable[[float], float] | None = None,
    ) -> tuple[Fit, float]:
        """Leaves the module at its best epoch, in eval mode. Also returns the seconds spent."""
        recipe, (rows, fingerprint) = self.recipe, self._survey()
        rate_at = schedule or (recipe.rate_at if optimizer is None else lambda done: 1.0)
        stepper = optimizer or self._optimizer()
        rates = [group["lr"] for group in stepper.param_groups]

        def pace(done: float) -> None:
            self._radius = self.ball.radius * recipe.radius_at(done)
            for group, rate in zip(stepper.param_groups, rates, strict=True):
                group["lr"] = rate * rate_at(done)

        epochs, losses = recipe.epochs or 1, (self._losses, rows, self._validation_losses)
        plan = TrainingTask("Training", epochs, recipe.seed, *losses, pace=pace)
        try:
            state = train(self.module, stepper, plan, Checkpoint(checkpoint, fingerprint))
        finally:
            for group, rate in zip(stepper.param_groups, rates, strict=True):
                group["lr"] = rate
        with fork_rng(recipe.seed):
            self.module.eval()
            errors = self._errors(seeded(recipe.seed, "validation"))
        judge = "bounds" if recipe.method == "certified" else f"PGD-{VALIDATION_STEPS}"
        return Fit(rows, state.best_epoch, *errors, judge), state.seconds

    def _optimizer(self) -> torch.optim.Optimizer:
        weights, rate = list(self.module.parameters()), self.recipe.learning_rate or 0
        if not weights:
            raise UnswayedError("The module has no parameters to train.")
        if self.recipe.is_residual:
            return torch.optim.SGD(weights, rate, momentum=0.9, weight_decay=2e-4)
        return torch.optim.Adam(weights, rate)

    def _losses(self, _: torch.Generator) -> Iterator[tuple[Tensor, int]]:
        recipe, ball, device = self.recipe, self.ball, device_and_dtype(self.module)[0]
        objective = self.objective or OBJECTIVES[recipe.method]
        ascent = ProjectedAscent(recipe.steps or 0, recipe.step_size)
        for x, y in checked_batches(self.batches, ball):
            region = LpBall.around(shard(x).to(device), ball.norm, self._radius, ball.bounds)
            settings = recipe.beta or 0, ascent, self.precision, ball.bounds
            yield objective(Step(self.module, region, shard(y).to(device), *settings)), len(y)

    def _validation_losses(self, generator: torch.Generator) -> Iterator[tuple[Tensor, int]]:
        clean, robust = (rate.value for rate in self._errors(generator))
        note(f"Validation error {clean:.1%}, robust error {robust:.1%}.")
        # For a natural model the most robust epoch is the one that has learnt least.
        loss = clean if self.recipe.method == "natural" else robust + _TIE_BREAK * clean
        yield torch.tensor(loss, dtype=torch.float64), 1

    def _errors(self, generator: torch.Generator) -> tuple[Rate, Rate]:
        wrong = lost = rows = 0
        with preserve_state(self.module):
            for x, y in checked_batches(self.validation, self.ball):
                batch = LpBatch.from_inputs(self.module, self.ball, x, y, generator)
                if self.recipe.method == "certified":
                    worst = score_lower_bounds(self.module, batch.region, batch.labels)
                else:
                    worst = PGD(VALIDATION_STEPS, precision=self.precision).run(batch).scores
                wrong, lost = wrong + _not_above_0(batch.scores), lost + _not_above_0(worst)
                rows += len(y)
        return Rate(wrong, rows), Rate(lost, rows)

    def _survey(self) -> tuple[int, bytes]:
        """One pass, so that bad data stops the run now. Gives the rows, and their fingerprint."""
        shapes = [tuple(value.shape) for value in self.module.state_dict().values()]
        digest = hashlib.sha256(msgspec.json.encode([self.ball, self.recipe, shapes]))
        counts, logits = [], None
        with fork_rng(self.recipe.seed), progress("Checking the data", "rows") as advance:
            for role, batches in ("training", self.batches), ("validation", self.validation):
                if isinstance(batches, Iterator):
                    raise UnswayedError(f"The {role} batches run out: give a DataLoader or a list.")
                counts.append(0)
                for x, y in checked_batches(batches, self.ball):
                    logits = self._try_out(x[:2]) if logits is None else logits
                    check_classes(y, logits)
                    digest.update(x.float().contiguous().numpy(force=True).data)
                    digest.update(y.contiguous().numpy(force=True).data)
                    counts[-1] += len(y)
                    advance(len(y))
                if not counts[-1]:
                    raise UnswayedError(f"There is no {role} batch.")
        return counts[0], digest.digest()

    def _try_out(self, x: Tensor) -> Tensor:
        x = x.to(device_and_dtype(self.module)[0])
        # An untrained module's outputs are small, so their range says nothing of their meaning.
        self.module = with_logits(self.module, x, may_guess=False)
        with eval_mode(self.module):
            if self.recipe.method == "certified":
                try:
                    score_lower_bounds(
                        self.module, LpBall.from_threat(self.ball, x), x.new_zeros(len(x)).long()
                    )
                except UnsupportedModelError as error:
                    raise UnswayedError(
                        f"Interval bounds do not cover this module: {error}. Use the method trades."
                    ) from error
            return Classifier(self.module).logits(x)


def _not_above_0(scores: Tensor) -> int:
    return len(scores) - int((scores > 0).sum())
