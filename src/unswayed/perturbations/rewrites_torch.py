"""Rewrites on a module's rows.

Whether one row reaches another is PSPACE-hard to tell, so an attack keeps a ledger of the bases
that its rewrites led to, and each result must lie within plain moves of one of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from unswayed.threats import Threat
from unswayed.util.arrays import index_map

if TYPE_CHECKING:
    from unswayed.perturbations.discrete_torch import TorchDiscreteSet


@dataclass(frozen=True)
class TorchRewrites:
    """The groups that rewrites touch have numbers of their own: not all have a column."""

    source: Tensor
    target: Tensor
    """A line of groups for each rewrite. Short lines are filled with a last group, always set."""
    place: Tensor
    """For each group, its number among the columns' groups, or -1."""
    addable: Tensor
    keepable: Tensor

    @classmethod
    def from_threat(
        cls, threat: Threat, groups: Mapping[str, int], device: torch.device
    ) -> "TorchRewrites":
        rules = threat.rewritten_groups
        numbers = index_map(threat.touched_groups)

        def lines(sets: list[frozenset[str]]) -> list[list[int]]:
            width = max(map(len, sets))
            return [sorted(numbers[g] for g in s) + [len(numbers)] * (width - len(s)) for s in sets]

        def tensor(values: list[list[int]] | list[int] | list[bool]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        return cls(
            tensor(lines([source for source, _ in rules])),
            tensor(lines([target for _, target in rules])),
            tensor([*(groups.get(group, -1) for group in numbers), -1]),
            tensor([*map(threat.can_add, numbers), False]).bool(),
            tensor([*map(threat.has_second_spelling, numbers), False]).bool(),
        )

    def of_groups(self, values: Tensor) -> Tensor:
        """From a value for each of the columns' groups. A group without a column gets 0."""
        return values[:, self.place] * (self.place >= 0)


class RewriteTrace:
    """`base` has the columns of the rows after their latest rewrite, and `spent` its additions."""

    def __init__(self, columns: "TorchDiscreteSet", start: Tensor) -> None:
        assert columns.rewrites is not None
        self._columns, self._rules = columns, columns.rewrites
        self.base, self.spent = start, start.new_zeros(len(start), 1, dtype=torch.long)
        self._held = self._rules.of_groups(columns.by_group(start)) > 0
        self._held[:, -1] = True
        self.entries = [(self.base, self.spent)]

    @property
    def columns(self) -> "TorchDiscreteSet":
        """The plain moves that are left."""
        return self._columns.after_spending(self.spent)

    def is_open(self, rows: Tensor) -> Tensor:
        """For each row and rewrite: `from` is set, or can be added with the budget left."""
        rules, budget = self._rules, self._columns.add_budget
        is_open = (self._held | rules.addable)[:, rules.source].all(dim=2)
        if budget is None:
            return is_open
        gained = self._columns.changes(self.base, rows)[0]
        unpaid = ~self._held & ~rules.of_groups(gained)
        unpaid_total = unpaid[:, rules.source].sum(dim=2) + gained.sum(dim=1, keepdim=True)
        return is_open & (self.spent + unpaid_total <= budget)

    def gains(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """By how much each rewrite lowers each row's score, to first order."""
        rules, by_group = self._rules, self._columns.by_group
        leaving = rules.of_groups(by_group(gradient * rows))
        leaving = torch.where(rules.keepable, leaving.clamp(min=0), leaving)
        arriving = rules.of_groups(by_group(-gradient, "amax") * (by_group(rows) == 0))
        stays = (rules.source[:, :, None] == rules.target[:, None]).any(dim=2)
        gains = (leaving[:, rules.source] * ~stays).sum(dim=2)
        gains += arriving[:, rules.target].sum(dim=2)
        return gains.masked_fill(~self.is_open(rows), -torch.inf)

    def outcome(self, rows: Tensor, gradient: Tensor, rewrite: Tensor) -> Tensor:
        """Each row after its own rewrite, with the spelling that the gradient favours."""
        return self._outcome(rows, gradient, rewrite)[0]

    def apply(self, rows: Tensor, gradient: Tensor, rewrite: Tensor, chosen: Tensor) -> Tensor:
        """The rows, of which those `chosen` make their rewrite if it is open to them."""
        made = chosen[:, None] & self.is_open(rows).gather(1, rewrite[:, None])
        after, touched, held = self._outcome(rows, gradient, rewrite)
        lacking = ~self._held.gather(1, self._rules.source[rewrite])
        self.base = torch.where(made & touched, after, self.base)
        self.spent = self.spent + made * lacking.sum(dim=1, keepdim=True)
        self._held = torch.where(made, held, self._held)
        self.entries.append((self.base, self.spent))
        return torch.where(made, after, rows)

    def _outcome(
        self, rows: Tensor, gradient: Tensor, rewrite: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, the cells that their rewrites decide, and the groups that are then set."""
        rules, columns = self._rules, self._columns
        source, target = (
            torch.zeros_like(self._held).scatter_(1, lines[rewrite], True)
            for lines in (rules.source, rules.target)
        )
        kept = rules.keepable & (rules.of_groups(columns.by_group(gradient * rows)) < 0)
        held = torch.where(source, kept, self._held) | target
        held[:, -1] = True

        own = rules.place.new_full(columns.addable.shape, -1)  # -1 is the filler, with no column
        own[rules.place[rules.place >= 0]] = (rules.place >= 0).nonzero()[:, 0]
        own = own[columns.group]
        touched = (source | target)[:, own] & (own >= 0)
        is_shown = columns.by_group(rows)[:, columns.group] > 0
        is_best = gradient == columns.by_group(gradient, "amin")[:, columns.group]
        spelt = torch.where(is_shown, rows, is_best.to(rows.dtype)) * held[:, own]
        return torch.where(touched, spelt, rows), touched, held
