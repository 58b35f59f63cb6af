"""The attacks of Wang, Meng, Christodorescu and Jha, which also swap and rewrite."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.discrete.additive import RFGSM
from unswayed.attacks.discrete.base import DiscreteAttack, DiscreteBatch
from unswayed.attacks.discrete.gradients import Variants
from unswayed.attacks.module_attack import BestSoFar
from unswayed.perturbations.discrete_torch import TorchDiscreteSet, over_budget
from unswayed.perturbations.rewrites_torch import RewriteTrace
from unswayed.util.torch import Precision, uses_bfloat16


@dataclass(frozen=True)
class GreedyByGrad(DiscreteAttack):
    """Algorithm 2: each iteration makes the `moves` that the gradient at the current row favours.

    Rewrites that rank among them go first, one by one. Then a group makes at most one move, so
    no two conflict. Without `swaps`, only adds.
    """

    iterations: int = 5
    moves: int = 10
    swaps: bool = True
    precision: Precision = "float32"

    def search(self, batch: DiscreteBatch) -> Tensor:
        rows, best = batch.start.clone(), BestSoFar(batch.start, batch.scores)
        bfloat16 = uses_bfloat16(self.precision, rows.device)
        ledger = batch.start_rewrite_trace() if self.swaps else None
        for _ in range(self.iterations):
            scores, gradient = batch.target.gradient(rows, bfloat16)
            best.offer(rows, scores)
            gradient = gradient.contiguous()
            if ledger is None:
                self._move(batch.columns, batch.start, rows, gradient, self.moves)
            else:
                rows, left = self._rewrite(ledger, rows, gradient)
                self._move(ledger.columns, ledger.base, rows, gradient, left)
        best.offer(rows, batch.target.variants(rows).unchanged)
        return best.rows

    def _rewrite(
        self, ledger: RewriteTrace, rows: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rows, and how many moves each has left."""
        left = torch.full((len(rows), 1), self.moves, device=rows.device)
        gains = _Options.of(ledger.columns, ledger.base, rows, gradient, True).gains
        rivals = functional.pad(gains.clamp(min=0), (0, self.moves)).topk(self.moves).values
        for _ in range(self.moves):
            gain, rewrite = ledger.gains(rows, gradient).max(dim=1)
            chosen = (gain > 0) & (gain >= rivals.gather(1, left - 1)[:, 0])
            if not chosen.any():
                break
            rows = ledger.apply(rows, gradient, rewrite, chosen)
            left -= chosen[:, None].long()
        return rows, left

    def _move(
        self,
        columns: TorchDiscreteSet,
        start: Tensor,
        rows: Tensor,
        gradient: Tensor,
        moves: Tensor | int,
    ) -> None:
        gains, add, drop, arriving, leaving = _Options.of(
            columns, start, rows, gradient, self.swaps
        )
        gain, groups = gains.topk(min(self.moves, gains.shape[1]))
        is_in_time = torch.arange(gain.shape[1], device=gain.device) < moves
        row, rank = ((gain > 0) & is_in_time).nonzero().T
        gain, group = gain[row, rank], groups[row, rank]
        members = columns.members(group, int(columns.sizes.max()))

        def set_best(worth: Tensor, value: float, made: Tensor) -> None:
            best = members.gather(1, worth[row[:, None], members].argmax(1, keepdim=True))
            rows[row[made], best[made, 0]] = value

        only_adds = gain == add[row, group]
        set_best(arriving, 1, only_adds | (gain != drop[row, group]) if self.swaps else only_adds)
        if self.swaps:
            set_best(leaving, 0, ~only_adds)


class _Options(NamedTuple):
    """What each group gains by its best move, by an addition and by a removal; then what each
    column gains by coming on, and by going off."""

    gains: Tensor
    add: Tensor
    drop: Tensor
    arriving: Tensor
    leaving: Tensor

    @classmethod
    def of(
        cls, columns: TorchDiscreteSet, start: Tensor, rows: Tensor, gradient: Tensor, swaps: bool
    ) -> "_Options":
        count, (add_left, remove_left) = columns.by_group(rows), columns.budgets_left(start, rows)
        arriving = (-gradient).masked_fill_(rows > 0, -torch.inf)
        arrival = columns.by_group(arriving, "amax")
        add = _if_allowed(arrival, count == 0, columns.addable, add_left)
        if not swaps:
            return cls(add, add, add, arriving, arriving)
        leaving = gradient.masked_fill(rows == 0, -torch.inf)
        departure = columns.by_group(leaving, "amax")
        drop = _if_allowed(departure, count == 1, columns.removable, remove_left)
        return cls(add.maximum(drop).maximum(arrival + departure), add, drop, arriving, leaving)


def _if_allowed(gains: Tensor, ruled: Tensor, movable: Tensor, budget: Tensor | None) -> Tensor:
    """`ruled` moves make a group come or go, so they need its rule. The budget goes to the best."""
    barred = ruled & ~movable | over_budget(ruled & movable, gains, budget)
    return gains.masked_fill(barred, -torch.inf)


@dataclass(frozen=True)
class GreedyByGroup(DiscreteAttack):
    """Algorithm 1: `rfgsm_k`, rounds of rewrites, then rounds in which each group takes its best
    spelling at once.

    A group with at most `samples` spellings tries them all, and a larger one draws that many.
    """

    rounds: int = 20
    samples: int = 1024
    steps: int = 50
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: DiscreteBatch) -> Tensor:
        best = RFGSM(self.steps, precision=self.precision).run(batch)
        if ledger := batch.start_rewrite_trace():
            self._rewrite(batch, ledger, best)
        sizes = batch.columns.sizes
        rows = earlier = best.rows.clone()
        # Swaps leave the same groups present.
        present = (batch.columns.by_group(rows) > 0) & (sizes > 1)
        sampled = present & (sizes >= (self.samples + 1).bit_length())
        visit = present
        for _ in range(self.rounds):
            if not visit.any():
                break
            variants, respelt = batch.target.variants(rows), rows.clone()
            for size in sizes[visit.any(dim=0)].unique().tolist():
                self._respell(batch, variants, respelt, (visit & (sizes == size)).nonzero(), size)
            best.offer(respelt, batch.target.score(respelt))
            # Only a fresh draw can change a row that stands still, or break a cycle of two.
            moving = (respelt != rows).any(dim=1, keepdim=True)
            cycling = (respelt == earlier).all(dim=1, keepdim=True) & ~sampled.any(1, keepdim=True)
            visit = sampled | (present & moving & ~cycling)
            earlier, rows = rows, respelt
        return best.rows

    def _rewrite(self, batch: DiscreteBatch, ledger: RewriteTrace, best: BestSoFar) -> None:
        """Each row makes the rewrite that lowers its true score most, while there is one."""
        for _ in range(self.rounds):
            rows, gradient = best.rows, batch.target.gradient(best.rows)[1]
            gains = ledger.gains(rows, gradient)
            tried = min(self.samples, int(gains.isfinite().sum(dim=1).max()))
            least, choice = best.scores, torch.zeros_like(best.scores, dtype=torch.long)
            for gain, rewrite in zip(*(part.T for part in gains.topk(tried)), strict=True):
                scores = batch.score(ledger.outcome(rows, gradient, rewrite))
                lower = gain.isfinite() & (scores < least)
                least, choice = scores.where(lower, least), rewrite.where(lower, choice)
            if not (chosen := least < best.scores).any():
                break
            best.offer(ledger.apply(rows, gradient, choice, chosen), least)

    def _respell(
        self, batch: DiscreteBatch, variants: Variants, rows: Tensor, pairs: Tensor, size: int
    ) -> None:
        """`pairs` are rows and their groups of this size. Each is judged with the others fixed."""
        spellings = self._spellings(batch, size).to(rows)
        for chunk in pairs.split(max(1, variants.at_once // len(spellings))):
            row, members = chunk[:, 0], batch.columns.members(chunk[:, 1], size)
            current = rows[row[:, None], members]
            least, choice = variants.scores(row, members, spellings - current[:, None]).min(dim=1)
            lower = (least < variants.unchanged[row])[:, None]
            rows[row[:, None], members] = torch.where(lower, spellings[choice], current)

    def _spellings(self, batch: DiscreteBatch, size: int) -> Tensor:
        """Subsets of a group, none of them empty."""
        if 2**size - 1 <= self.samples:
            return torch.arange(1, 2**size)[:, None] >> torch.arange(size) & 1
        draws = batch.random(self.samples, size)
        return (draws < 0.5) | (draws == draws.amin(dim=1, keepdim=True))


@dataclass(frozen=True)
class Meta(DiscreteAttack):
    """For each row, the worst of `rfgsm_k` and of GreedyByGrad with and without swaps."""

    steps: int = 50
    iterations: int = 5
    moves: int = 10
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: DiscreteBatch) -> Tensor:
        best = RFGSM(self.steps, precision=self.precision).run(batch)
        strategies = (True, False) if batch.columns.goes_beyond_additions else (False,)
        for swaps in strategies:
            found = GreedyByGrad(self.iterations, self.moves, swaps, self.precision).run(batch)
            best.offer(found.rows, found.scores)
        return best.rows
