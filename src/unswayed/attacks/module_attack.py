"""The wrapper around every attack on a module: it checks the call, and trusts no result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError, warn
from unswayed.models.probability import with_logits
from unswayed.threats import Threat, ThreatLike
from unswayed.util.checks import check_count, check_number
from unswayed.util.progress import progress
from unswayed.util.text import format_count
from unswayed.util.torch import (
    at_least_float32,
    check_precision,
    device_and_dtype,
    fork_rng,
    preserve_state,
)

_MAY_BE_ZERO = ("seed", "targets", "momentum")


@dataclass(frozen=True)
class AttackResult:
    """An entry for each row. A row is classified as it should be while its score is above 0.

    Under a relation a score is the one logit, or the second less the first. Under a ball it is the
    true class's logit less the highest other. Of a single probability, its logit is taken.
    """

    inputs: Tensor
    scores: Tensor
    clean_scores: Tensor
    moved: Tensor
    """Whether the attack lowered the score. Other rows come back as they were."""
    stuck: Tensor
    """Rows that stayed for want of a gradient. The attack says nothing about them."""


@dataclass(frozen=True)
class Batch(ABC):
    """Rows, and all that a search needs to move them."""

    start: Tensor
    scores: Tensor
    generator: torch.Generator

    @abstractmethod
    def score(self, rows: Tensor) -> Tensor:
        """By the whole module, in at least float32."""

    @abstractmethod
    def allows(self, rows: Tensor) -> bool: ...

    @abstractmethod
    def lacks_gradient(self, rows: Tensor) -> Tensor:
        """For each of the chosen rows, as it stands."""

    def random(self, *shape: int) -> Tensor:
        """Drawn on the CPU, so that a seed means the same on every device."""
        return torch.rand(shape, generator=self.generator).to(self.start.device)


class BestSoFar:
    """For each row, the lowest-scoring version so far."""

    def __init__(self, rows: Tensor, scores: Tensor) -> None:
        self.rows, self.scores = rows.clone(), scores.clone()

    def offer(self, rows: Tensor, scores: Tensor, places: Tensor | None = None) -> None:
        """`places` say which rows these are, if not all."""
        lower = (scores < (self.scores if places is None else self.scores[places])).nonzero()[:, 0]
        at = lower if places is None else places[lower]
        self.rows[at], self.scores[at] = rows[lower], scores[lower]


Rows = TypeVar("Rows", bound=Batch)


@dataclass(frozen=True)
class ModuleAttack(ABC, Generic[Rows]):
    """An attack holds only settings."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, may_be_zero = getattr(self, field.name), field.name in _MAY_BE_ZERO
            if field.type is int:
                check_count(field.name, value, 0 if may_be_zero else 1)
            if field.type is float or (field.type == float | None and value is not None):
                check_number(field.name, value, may_be_zero)
            if field.name == "precision":
                check_precision(value)

    def __call__(
        self,
        module: nn.Module,
        x: Any,
        y: Any,
        threat: ThreatLike,
        feature_names: Sequence[str] | None = None,
    ) -> AttackResult:
        """Lower the scores of `x` as far as `threat` allows. Under a relation, those of label 1."""
        with torch.inference_mode(False):
            threat = Threat.load(threat)
            x, y = self._checked(x, y, threat)
            result = self._on_rows(
                with_logits(at_least_float32(module), x), x, y, threat, feature_names
            )
        name = type(self).__name__
        if stuck := int(result.stuck.sum()):
            warn(
                f"{name} could not move {format_count(stuck, 'row')}: the gradient is zero or "
                "missing. "
                "That is no sign of robustness. Have the module return logits, or use `audit`."
            )
        elif not result.moved.any():
            warn(f"{name} could not move any row. That proves nothing: use `audit` for a proof.")
        return result

    @abstractmethod
    def search(self, batch: Rows) -> Tensor:
        """A version of each row. Call `run`, which checks them."""

    def run(self, batch: Rows) -> BestSoFar:
        """The module must be in eval mode."""
        rows = self.search(batch)
        if not batch.allows(rows):
            raise RuntimeError(f"{type(self).__name__} left the threat. Please report this bug.")
        best = BestSoFar(batch.start, batch.scores)
        best.offer(rows, batch.score(rows))
        return best

    @abstractmethod
    def _checked(self, x: Any, y: Any, threat: Threat) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def _batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        names: Sequence[str] | None,
        generator: torch.Generator,
    ) -> Iterator[tuple[Tensor, Rows, bool]]:
        """Which rows make up each batch, the batch, and whether it may move."""

    def _on_rows(
        self, module: nn.Module, x: Tensor, y: Tensor, threat: Threat, names: Sequence[str] | None
    ) -> AttackResult:
        (device, dtype), seed = device_and_dtype(module), getattr(self, "seed", 0)
        generator = torch.Generator().manual_seed(seed)
        inputs, stuck = x.clone(), torch.zeros(len(x), dtype=torch.bool, device=x.device)
        scores, clean = (torch.empty(len(x), dtype=dtype, device=x.device) for _ in range(2))
        with (
            preserve_state(module),
            fork_rng(seed + 1),  # a random module must not draw what the attack draws
            torch.autocast(device.type, enabled=False),
            progress(type(self).__name__, "rows", len(x)) as advance,
        ):
            for rows, batch, moves in self._batches(module, x, y, threat, names, generator):
                if not batch.scores.isfinite().all():
                    raise UnswayedError("The module's scores are not finite. Check its weights.")
                clean[rows] = scores[rows] = batch.scores.to(scores)
                if moves:
                    best = self.run(batch)
                    inputs[rows], scores[rows] = best.rows.to(x), best.scores.to(scores)
                    if (stayed := best.scores == batch.scores).any():
                        stuck[rows[stayed.to(x.device)]] = batch.lacks_gradient(stayed).to(x.device)
                advance(len(rows))
        return AttackResult(inputs, scores, clean, scores < clean, stuck)
