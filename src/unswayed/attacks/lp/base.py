"""What the attacks within a ball share: inputs of any shape and class, all of which move."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from unswayed.attacks.lp.gradients import ATTACK_BATCH_SIZE, Classifier
from unswayed.attacks.lp.inputs import checked_pair
from unswayed.attacks.lp.losses import log_odds_of_error
from unswayed.attacks.module_attack import Batch, BestSoFar, ModuleAttack
from unswayed.errors import UnswayedError
from unswayed.models.logits import check_classes, margins
from unswayed.perturbations.lp_ball import LpBall, row_norms
from unswayed.threats import Threat
from unswayed.threats.ball import Ball
from unswayed.util.torch import device_and_dtype


@dataclass(frozen=True)
class LpBatch(Batch):
    classifier: Classifier
    region: LpBall
    labels: Tensor
    logits: Tensor
    slope: Tensor | None = None
    """The loss's gradient at the start, where the pass that gave the logits was to give it too."""
    timed_out: Callable[[], bool] = lambda: False
    """Long searches ask, and return what they have."""

    @classmethod
    def from_inputs(
        cls,
        module: nn.Module,
        ball: Ball,
        x: Tensor,
        y: Tensor,
        generator: torch.Generator,
        with_slope: bool = False,
    ) -> "LpBatch":
        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            check_classes(labels, logits)
            return log_odds_of_error(logits, labels)

        classifier, device = Classifier(module), device_and_dtype(module)[0]
        x, y = x.to(device), y.to(device)
        region, slope = LpBall.from_threat(ball, x), None
        if with_slope:
            logits, slope = classifier.gradient(region.centre, loss, y)
        else:
            logits = classifier.query(x)
        check_classes(y, logits)
        return cls(x, margins(logits, y), generator, classifier, region, y, logits, slope)

    def __getitem__(self, rows: Tensor) -> "LpBatch":
        names = "start", "scores", "region", "labels", "logits"
        return replace(self, slope=None, **{name: getattr(self, name)[rows] for name in names})

    def gradient(self) -> Tensor:
        if self.slope is not None:
            return self.slope
        return self.classifier.gradient(self.region.centre, log_odds_of_error, self.labels)[1]

    def score(self, rows: Tensor) -> Tensor:
        return margins(self.classifier.query(rows), self.labels)

    def allows(self, rows: Tensor) -> bool:
        return self.region.holds(rows)

    def lacks_gradient(self, rows: Tensor) -> Tensor:
        return row_norms(self[rows].gradient(), torch.inf).flatten() == 0

    def best(self) -> BestSoFar:
        return BestSoFar(self.region.centre, self.scores)


@dataclass(frozen=True)
class LpAttack(ModuleAttack[LpBatch]):
    _wants_slope = False

    @abstractmethod
    def explore(self, batch: LpBatch) -> Tensor:
        """A point for each row, in its ball or near it."""

    def search(self, batch: LpBatch) -> Tensor:
        return batch.region.inside(self.explore(batch))

    def _checked(self, x: Any, y: Any, threat: Threat) -> tuple[Tensor, Tensor]:
        return checked_pair(x, y, threat.as_ball())

    def _batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        names: Sequence[str] | None,
        generator: torch.Generator,
    ) -> Iterator[tuple[Tensor, LpBatch, bool]]:
        if names is not None:
            raise UnswayedError("A ball does not go by names. Leave out feature_names.")
        for rows in torch.arange(len(x), device=x.device).split(ATTACK_BATCH_SIZE):
            pair = x[rows], y[rows]
            batch = LpBatch.from_inputs(
                module, threat.as_ball(), *pair, generator, self._wants_slope
            )
            yield rows, batch, True
