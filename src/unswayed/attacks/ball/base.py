"""What the attacks within a ball share: inputs of any shape and class, all of which move."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from unswayed.attacks.ball.batches import checked_pair
from unswayed.attacks.ball.classifier import ROWS_AT_ONCE, Classifier, check_classes
from unswayed.attacks.ball.goals import log_odds_of_error, margins
from unswayed.attacks.ball.region import Region, lengths
from unswayed.attacks.base import Attack, Batch, Best
from unswayed.attacks.modules import placement
from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.threats.ball import Ball


@dataclass(frozen=True)
class BallBatch(Batch):
    classifier: Classifier
    region: Region
    labels: Tensor
    logits: Tensor
    is_late: Callable[[], bool] = lambda: False
    """Long searches ask, and return what they have."""

    @classmethod
    def of(
        cls, module: nn.Module, ball: Ball, x: Tensor, y: Tensor, generator: torch.Generator
    ) -> "BallBatch":
        classifier, device = Classifier(module), placement(module)[0]
        x, y = x.to(device), y.to(device)
        region, logits = Region.of(ball, x), classifier.logits(x)
        check_classes(y, logits)
        return cls(x, margins(logits, y), generator, classifier, region, y, logits)

    def __getitem__(self, rows: Tensor) -> "BallBatch":
        names = "start", "scores", "region", "labels", "logits"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def score(self, rows: Tensor) -> Tensor:
        return margins(self.classifier.logits(rows), self.labels)

    def allows(self, rows: Tensor) -> bool:
        return self.region.holds(rows)

    def lacks_gradient(self) -> Tensor:
        gradient = self.classifier.gradient(self.region.centre, log_odds_of_error, self.labels)[1]
        return lengths(gradient, torch.inf).flatten() == 0

    def best(self) -> Best:
        return Best(self.region.centre, self.scores)


@dataclass(frozen=True)
class BallAttack(Attack[BallBatch]):
    @abstractmethod
    def explore(self, batch: BallBatch) -> Tensor:
        """A point for each row, in its ball or near it."""

    def search(self, batch: BallBatch) -> Tensor:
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
    ) -> Iterator[tuple[Tensor, BallBatch, bool]]:
        if names is not None:
            raise UnswayedError("A ball does not go by names. Leave out feature_names.")
        for rows in torch.arange(len(x), device=x.device).split(ROWS_AT_ONCE):
            yield rows, BallBatch.of(module, threat.as_ball(), x[rows], y[rows], generator), True
