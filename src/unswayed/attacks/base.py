"""The wrapper around every attack on a module: it checks the call, and trusts no result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any, get_args

import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from unswayed.attacks.columns import Columns
from unswayed.attacks.target import Precision, Target, at_least_float32, evaluating, placement
from unswayed.errors import UnswayedError, counted, listed, warn
from unswayed.progress import progress
from unswayed.threats import Threat, ThreatLike

_CELLS_AT_ONCE = 1 << 21
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class AttackResult:
    """An entry for each row. A score is the one logit, or the second less the first."""

    inputs: Tensor
    scores: Tensor
    clean_scores: Tensor
    moved: Tensor
    """Whether the attack lowered the score. Other rows come back as they were."""
    stuck: Tensor
    """Malicious rows that stayed for want of a gradient. The attack says nothing about them."""


@dataclass(frozen=True)
class Batch:
    """Malicious rows, and all that a search needs to move them."""

    target: Target
    columns: Columns
    start: Tensor
    scores: Tensor
    generator: torch.Generator

    @classmethod
    def of(
        cls, module: nn.Module, columns: Columns, start: Tensor, generator: torch.Generator
    ) -> "Batch":
        target = Target(module, start)
        return cls(target, columns, start, target.score(start), generator)

    def random(self, *shape: int) -> Tensor:
        """Drawn on the CPU, so that a seed means the same on every device."""
        return torch.rand(shape, generator=self.generator).to(self.start.device)


class Best:
    """For each row, the lowest-scoring version so far."""

    def __init__(self, rows: Tensor, scores: Tensor) -> None:
        self.rows, self.scores = rows.clone(), scores.clone()

    def offer(self, rows: Tensor, scores: Tensor) -> None:
        lower = (scores < self.scores).nonzero()[:, 0]
        self.rows[lower], self.scores[lower] = rows[lower], scores[lower]


@dataclass(frozen=True)
class Attack(ABC):
    """An attack holds only settings."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), 0 if field.name == "seed" else 1
            if field.type is int and not (isinstance(value, Integral) and int(value) >= least):
                raise UnswayedError(f"{field.name} must be a whole number from {least}: {value!r}.")
            if field.type is float and not (isinstance(value, Real) and 0 < float(value) < inf):
                raise UnswayedError(f"{field.name} must be a number above 0, not {value!r}.")
            if field.name == "precision" and value not in get_args(Precision):
                raise UnswayedError(f"precision must be one of {listed(get_args(Precision))}.")

    def __call__(
        self,
        module: nn.Module,
        x: Any,
        y: Any,
        threat: ThreatLike,
        feature_names: Sequence[str] | None = None,
    ) -> AttackResult:
        """Lower the scores of the rows of `x` whose label is 1, as far as `threat` allows."""
        with torch.inference_mode(False):
            x, malicious = _checked_rows(x, y)
            threat = Threat.load(threat)
            names = _checked_names(feature_names, x.shape[1], threat)
            result = self._on_rows(at_least_float32(module), x, malicious, threat, names)
        name = type(self).__name__
        if stuck := int(result.stuck.sum()):
            warn(
                f"{name} could not move {counted(stuck, 'row')}: the gradient is zero or missing. "
                "That is no sign of robustness. Have the module return logits, or use `audit`."
            )
        elif not result.moved.any():
            warn(f"{name} could not move any row. That proves nothing: use `audit` for a proof.")
        return result

    @abstractmethod
    def search(self, batch: Batch) -> Tensor:
        """A version of each row. Call `run`, which checks them."""

    def run(self, batch: Batch) -> Best:
        """The module must be in eval mode."""
        rows = self.search(batch)
        if not (_is_binary(rows) and batch.columns.allows(batch.start, rows)):
            raise RuntimeError(f"{type(self).__name__} left the threat. Please report this bug.")
        best = Best(batch.start, batch.scores)
        best.offer(rows, batch.target.score(rows))
        return best

    def _on_rows(
        self, module: nn.Module, x: Tensor, malicious: Tensor, threat: Threat, names: Sequence[str]
    ) -> AttackResult:
        device, dtype = placement(module)
        columns = Columns.of(threat, names, device)
        generator = torch.Generator().manual_seed(getattr(self, "seed", 0))
        inputs, stuck = x.clone(), torch.zeros_like(malicious)
        scores, clean = (torch.empty(len(x), dtype=dtype, device=x.device) for _ in range(2))
        step = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(names)))
        with (
            evaluating(module),
            torch.autocast(device.type, enabled=False),
            progress(type(self).__name__, "rows", len(x)) as advance,
        ):
            for label in malicious.unique().tolist():
                for rows in (malicious == label).nonzero()[:, 0].split(step):
                    batch = Batch.of(module, columns, x[rows].to(device, dtype), generator)
                    if not batch.scores.isfinite().all():
                        raise UnswayedError(
                            "The module's scores are not finite. Check its weights."
                        )
                    clean[rows] = scores[rows] = batch.scores.to(x.device)
                    if label:
                        best = self.run(batch)
                        inputs[rows], scores[rows] = best.rows.to(x), best.scores.to(x.device)
                        stuck[rows] = _stuck(batch, best).to(x.device)
                    advance(len(rows))
        return AttackResult(inputs, scores, clean, scores < clean, stuck)


def _stuck(batch: Batch, best: Best) -> Tensor:
    stuck = best.scores == batch.scores
    if stuck.any():
        stuck &= ~batch.target.gradient(batch.start)[1].any(dim=1)
    return stuck


def _is_binary(rows: Tensor) -> bool:
    return bool(((rows == 0) | (rows == 1)).all())


def _checked_rows(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    x = torch.as_tensor(x.toarray() if issparse(x) else x).detach().to_dense()
    y = torch.as_tensor(y, device=x.device).reshape(-1)
    if x.ndim != 2 or not x.shape[1] or len(y) != len(x):
        raise UnswayedError(
            f"x must be a matrix with a row for each of {len(y)} labels, not {tuple(x.shape)}."
        )
    if not (_is_binary(x) and _is_binary(y)):
        raise UnswayedError("Under a logical threat, x and y must hold only 0 and 1.")
    return x, y == 1


def _checked_names(names: Sequence[str] | None, width: int, threat: Threat) -> list[str]:
    if names is None and threat.needs_names:
        raise UnswayedError("This threat goes by names. Give feature_names for the columns of x.")
    names = list(map(str, range(width) if names is None else names))
    if not len(names) == len(set(names)) == width:
        raise UnswayedError(f"feature_names must be {width} distinct names, one for each column.")
    return names
