"""The attacks of Wang, Meng, Christodorescu and Jha, which also swap."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unswayed.attacks.additive import RFGSM
from unswayed.attacks.base import Best
from unswayed.attacks.columns import beyond
from unswayed.attacks.modules import Precision, uses_bfloat16
from unswayed.attacks.relation import RelationAttack, RowBatch
from unswayed.attacks.target import Variants


@dataclass(frozen=True)
class GreedyByGrad(RelationAttack):
    """Algorithm 2: each iteration makes the `moves` that the gradient at the current row favours.

    A group makes at most one move an iteration, so no two conflict. Without `swaps`, only adds.
    """

    iterations: int = 5
    moves: int = 10
    swaps: bool = True
    precision: Precision = "float32"

    def search(self, batch: RowBatch) -> Tensor:
        rows, best = batch.start.clone(), Best(batch.start, batch.scores)
        bfloat16 = uses_bfloat16(self.precision, rows.device)
        for _ in range(self.iterations):
            scores, gradient = batch.target.gradient(rows, bfloat16)
            best.offer(rows, scores)
            self._move(batch, rows, gradient.contiguous())
        best.offer(rows, batch.target.variants(rows).unchanged)
        return best.rows

    def _move(self, batch: RowBatch, rows: Tensor, gradient: Tensor) -> None:
        columns, count = batch.columns, batch.columns.by_group(rows)
        add_left, remove_left = columns.budgets_left(batch.start, rows)
        # What a column gains by coming on, and by going off; then each group's best move.
        arriving = (-gradient).masked_fill_(rows > 0, -torch.inf)
        arrival = columns.by_group(arriving, "amax")
        gains = add = _if_allowed(arrival, count == 0, columns.addable, add_left)
        if self.swaps:
            leaving = gradient.masked_fill(rows == 0, -torch.inf)
            departure = columns.by_group(leaving, "amax")
            drop = _if_allowed(departure, count == 1, columns.removable, remove_left)
            gains = add.maximum(drop).maximum(arrival + departure)

        gain, groups = gains.topk(min(self.moves, gains.shape[1]))
        row, rank = (gain > 0).nonzero().T
        gain, group = gain[row, rank], groups[row, rank]
        members = columns.members(group, int(columns.sizes.max()))

        def set_best(worth: Tensor, value: float, made: Tensor) -> None:
            best = members.gather(1, worth[row[:, None], members].argmax(1, keepdim=True))
            rows[row[made], best[made, 0]] = value

        only_adds = gain == add[row, group]
        set_best(arriving, 1, only_adds | (gain != drop[row, group]) if self.swaps else only_adds)
        if self.swaps:
            set_best(leaving, 0, ~only_adds)


def _if_allowed(gains: Tensor, ruled: Tensor, movable: Tensor, budget: Tensor | None) -> Tensor:
    """`ruled` moves make a group come or go, so they need its rule. The budget goes to the best."""
    barred = ruled & ~movable | beyond(ruled & movable, gains, budget)
    return gains.masked_fill(barred, -torch.inf)


@dataclass(frozen=True)
class GreedyByGroup(RelationAttack):
    """Algorithm 1: `rfgsm_k`, then rounds in which each group takes its best spelling at once.

    A group with at most `samples` spellings tries them all, and a larger one draws that many.
    """

    rounds: int = 20
    samples: int = 1024
    steps: int = 50
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: RowBatch) -> Tensor:
        best = RFGSM(self.steps, precision=self.precision).run(batch)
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

    def _respell(
        self, batch: RowBatch, variants: Variants, rows: Tensor, pairs: Tensor, size: int
    ) -> None:
        """`pairs` are rows and their groups of this size. Each is judged with the others fixed."""
        spellings = self._spellings(batch, size).to(rows)
        for chunk in pairs.split(max(1, variants.at_once // len(spellings))):
            row, members = chunk[:, 0], batch.columns.members(chunk[:, 1], size)
            current = rows[row[:, None], members]
            least, choice = variants.scores(row, members, spellings - current[:, None]).min(dim=1)
            lower = (least < variants.unchanged[row])[:, None]
            rows[row[:, None], members] = torch.where(lower, spellings[choice], current)

    def _spellings(self, batch: RowBatch, size: int) -> Tensor:
        """Subsets of a group, none of them empty."""
        if 2**size - 1 <= self.samples:
            return torch.arange(1, 2**size)[:, None] >> torch.arange(size) & 1
        draws = batch.random(self.samples, size)
        return (draws < 0.5) | (draws == draws.amin(dim=1, keepdim=True))


@dataclass(frozen=True)
class Meta(RelationAttack):
    """For each row, the worst of `rfgsm_k` and of GreedyByGrad with and without swaps."""

    steps: int = 50
    iterations: int = 5
    moves: int = 10
    precision: Precision = "auto"
    seed: int = 0

    def search(self, batch: RowBatch) -> Tensor:
        best = RFGSM(self.steps, precision=self.precision).run(batch)
        strategies = (True, False) if batch.columns.goes_beyond_additions else (False,)
        for swaps in strategies:
            found = GreedyByGrad(self.iterations, self.moves, swaps, self.precision).run(batch)
            best.offer(found.rows, found.scores)
        return best.rows
