"""The four attacks of Al-Dujaili, Huang, Hemberg and O'Reilly (2018).

They add features, and take away only what the threat's `[remove]` rule lists.
"""

from abc import abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor

from unswayed.attacks.discrete.base import DiscreteAttack, DiscreteBatch
from unswayed.attacks.discrete.first_layer import WIDE
from unswayed.attacks.module_attack import BestSoFar
from unswayed.util.torch import Precision, uses_bfloat16

# bfloat16 counts exactly up to here.
_MOST_LEVELS = 256


@dataclass(frozen=True)
class _SignSteps(DiscreteAttack):
    steps: int = 50
    step_size: float = 0.02
    precision: Precision = "auto"
    project: bool = field(default=False, kw_only=True)
    """Keep the row's own features at every step. As published, they come back only at the end."""

    @abstractmethod
    def _thresholds(self, batch: DiscreteBatch) -> Tensor | float: ...

    def search(self, batch: DiscreteBatch) -> Tensor:
        start, top = batch.start, 1 / self.step_size
        bfloat16 = uses_bfloat16(self.precision, start.device) and top <= _MOST_LEVELS
        dtype = torch.bfloat16 if bfloat16 else start.dtype
        box = batch.columns.box(start)
        # Counted in steps, the position is exact in bfloat16 too.
        levels, low, high = (rows.to(dtype) * top for rows in (start, *box))
        if not (bfloat16 and start.shape[1] >= WIDE):
            levels, low, high = (rows.T.contiguous().T for rows in (levels, low, high))
        if not self.project:
            low.zero_()
        with batch.target.coarse(len(start), self.step_size, bfloat16) as gradient:
            for _ in range(self.steps):
                levels.sub_(gradient(levels).sign_()).clamp_(low, high)
        rounded = (levels.to(start.dtype) > top * self._thresholds(batch)).to(start.dtype)
        rows = rounded.contiguous().clamp_(*box)
        if batch.columns.allows(start, rows).all():
            return rows
        return batch.columns.trim(start, rows, batch.target.gradient(start)[1])


@dataclass(frozen=True)
class DFGSM(_SignSteps):
    """Steps against the gradient's sign, then rounding at one half."""

    def _thresholds(self, batch: DiscreteBatch) -> float:
        return 0.5


@dataclass(frozen=True)
class RFGSM(_SignSteps):
    """`rfgsm_k`: steps against the gradient's sign, then rounding at random."""

    seed: int = 0

    def _thresholds(self, batch: DiscreteBatch) -> Tensor:
        return batch.random(*batch.start.shape)


@dataclass(frozen=True)
class _BitSteps(DiscreteAttack):
    steps: int = 50

    @abstractmethod
    def _flips(self, gains: Tensor, gradient: Tensor) -> Tensor: ...

    def search(self, batch: DiscreteBatch) -> Tensor:
        rows, best = batch.start, BestSoFar(batch.start, batch.scores)
        low, high = batch.columns.box(rows)
        gradient = batch.target.gradient(rows)[1]
        for _ in range(self.steps):
            gains = (2 * rows - 1) * gradient * (high - low)
            gains.masked_fill_(batch.columns.unaffordable(batch.start, rows), 0)
            flipped = torch.where(self._flips(gains, gradient) & (gains > 0), 1 - rows, rows)
            flipped = batch.columns.trim(batch.start, flipped, gradient)
            if flipped.equal(rows):
                break
            rows = flipped
            scores, gradient = batch.target.gradient(rows)
            best.offer(rows, scores)
        return best.rows


@dataclass(frozen=True)
class BGA(_BitSteps):
    """Bit gradient ascent: each step flips every bit with at least its share of the gradient."""

    def _flips(self, gains: Tensor, gradient: Tensor) -> Tensor:
        return gains >= gradient.square().mean(dim=1, keepdim=True).sqrt()


@dataclass(frozen=True)
class BCA(_BitSteps):
    """Bit coordinate ascent: each step flips the one bit that promises most."""

    def _flips(self, gains: Tensor, gradient: Tensor) -> Tensor:
        return torch.arange(gains.shape[1], device=gains.device) == gains.argmax(1, keepdim=True)
