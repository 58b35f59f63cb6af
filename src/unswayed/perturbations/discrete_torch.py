"""A threat as tensors over a module's columns. Rows are 0/1 floats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from unswayed.perturbations.rewrites_torch import TorchRewrites
from unswayed.threats import Threat
from unswayed.util.arrays import index_map


@dataclass(frozen=True)
class TorchDiscreteSet:
    group: Tensor
    """For each column, its swap group. Groups are numbered as they first appear."""
    addable: Tensor
    removable: Tensor
    """These two have an entry for each group."""
    add_budget: Tensor | int | None
    """After rewrites, a line for each row."""
    remove_budget: int | None
    rewrites: TorchRewrites | None = None

    @classmethod
    def from_threat(
        cls, threat: Threat, names: Sequence[str], device: torch.device
    ) -> "TorchDiscreteSet":
        forms = list(map(threat.normal_form, names)) if threat.needs_names else names
        groups = index_map(dict.fromkeys(forms))

        def each(can_move: Callable[[str], bool]) -> Tensor:
            if not threat.needs_names:  # all are alike, and asking is slow beside a short attack
                return torch.full((len(groups),), can_move(""), device=device)
            return torch.tensor(list(map(can_move, groups)), dtype=torch.bool, device=device)

        return cls(
            torch.tensor([groups[form] for form in forms], dtype=torch.long, device=device),
            each(threat.can_add),
            each(threat.can_remove),
            threat.add.budget if threat.add else None,
            threat.remove.budget if threat.remove else None,
            TorchRewrites.from_threat(threat, groups, device) if threat.rewrite else None,
        )

    def without_removals(self) -> "TorchDiscreteSet":
        return replace(self, removable=torch.zeros_like(self.removable))

    def after_spending(self, additions: Tensor) -> "TorchDiscreteSet":
        if self.add_budget is None:
            return self
        return replace(self, add_budget=self.add_budget - additions)

    @property
    def goes_beyond_additions(self) -> bool:
        return len(self.addable) < len(self.group) or bool(self.rewrites or self.removable.any())

    @cached_property
    def sizes(self) -> Tensor:
        return self.group.bincount()

    def members(self, groups: Tensor, size: int) -> Tensor:
        """The columns of each group along a new last axis, the last repeated up to `size`."""
        order, starts = self._sorted
        offsets = torch.arange(size, device=groups.device).minimum(self.sizes[groups, None] - 1)
        return order[starts[groups, None] + offsets]

    def by_group(self, values: Tensor, reduction: str = "sum") -> Tensor:
        if len(self.addable) == len(self.group):
            return values
        first, others = self._first_and_others
        index = self.group[others].expand(len(values), -1)
        leading, rest = (values.gather(1, c.expand(len(values), -1)) for c in (first, others))
        return leading.scatter_reduce_(1, index, rest, reduction)

    def box(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest value of each cell, without swaps that drop a name."""
        may_show = self.addable | (self.by_group(start) > 0)
        return start * ~self.removable[self.group], may_show[:, self.group].to(start.dtype)

    def trim(self, start: Tensor, rows: Tensor, gradient: Tensor) -> Tensor:
        """Undo the groups that a budget cannot pay for, keeping those that promise most."""
        if self.add_budget is None and self.remove_budget is None:
            return rows
        worth = self.by_group(gradient * (start - rows))
        gained, lost = self.changes(start, rows)
        undone = over_budget(gained, worth, self.add_budget) | over_budget(
            lost, worth, self.remove_budget
        )
        return torch.where(undone[:, self.group], start, rows)

    def changes(self, start: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The groups that each row has gained, and those that it has lost."""
        had, has = self.by_group(start) > 0, self.by_group(rows) > 0
        return has & ~had, had & ~has

    def budgets_left(self, start: Tensor, rows: Tensor) -> list[Tensor | None]:
        """For additions and for removals: a line for each row, or None where there is no limit."""
        budgets = self.add_budget, self.remove_budget
        if all(budget is None for budget in budgets):
            return [None, None]
        return [
            None if budget is None else budget - spent.sum(dim=1, keepdim=True)
            for budget, spent in zip(budgets, self.changes(start, rows), strict=True)
        ]

    def unaffordable(self, start: Tensor, rows: Tensor) -> Tensor:
        """The cells whose flip would draw on a budget that is spent."""
        add_left, remove_left = self.budgets_left(start, rows)
        barred = torch.zeros_like(rows, dtype=torch.bool)
        if add_left is None and remove_left is None:
            return barred
        had, count = self.by_group(start)[:, self.group] > 0, self.by_group(rows)[:, self.group]
        if add_left is not None:
            barred |= (add_left <= 0) & ~had & (count == 0)
        if remove_left is not None:
            barred |= (remove_left <= 0) & had & (count == 1) & (rows > 0)
        return barred

    def allows(self, start: Tensor, rows: Tensor) -> Tensor:
        """For each row, whether plain moves lead to it."""
        gained, lost = self.changes(start, rows)
        barred = (gained & ~self.addable | lost & ~self.removable).any(dim=1, keepdim=True)
        for moved, budget in (gained, self.add_budget), (lost, self.remove_budget):
            if budget is not None:
                barred |= moved.sum(dim=1, keepdim=True) > budget
        return ~barred[:, 0]

    @cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        return self.group.argsort(stable=True), self.sizes.cumsum(0) - self.sizes

    @cached_property
    def _first_and_others(self) -> tuple[Tensor, Tensor]:
        order, starts = self._sorted
        return order[starts], order[self.group[order].diff(prepend=self.group[:1]) == 0][1:]


def over_budget(wanted: Tensor, worth: Tensor, budget: Tensor | int | None) -> Tensor:
    """Those of `wanted` that are not among each row's `budget` worthiest."""
    if budget is None:
        return torch.zeros_like(wanted)
    most = min(int(torch.as_tensor(budget).max()), wanted.shape[1])
    best = worth.masked_fill(~wanted, -torch.inf).topk(most).indices
    paid = (torch.arange(most, device=wanted.device) < budget).expand_as(best)
    return wanted & ~torch.zeros_like(wanted).scatter_(1, best, paid)
