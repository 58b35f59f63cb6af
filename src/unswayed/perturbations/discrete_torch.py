"""A discrete threat compiled to tensors, for the gradient attacks on a PyTorch module.

The attacks work on dense float tensors of 0s and 1s, of shape (n_samples, n_features). In this
module, `start` is such a tensor before the attack, and `rows` is a perturbed version of it.

Each column belongs to one swap group. A group is present in a sample if any of its columns is 1.
Changing which columns of a present group are 1 is a swap, and is free. Making a group present is an
addition, and making it absent is a removal. Each of those must be allowed by the threat, and counts
against the corresponding budget. Removing a verified signer is always allowed, and is free.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from unswayed.threats import Threat
from unswayed.threats.many_names import is_free_to_remove_each
from unswayed.util.arrays import index_map


@dataclass(frozen=True)
class TorchRewrites:
    """A threat's rewrite rules as index tensors.

    A rewrite may mention a swap group for which the module has no column. So the groups that
    rewrites mention, the "rule groups", have a numbering of their own. One extra rule group comes
    last. It is always present, and pads the rules that have fewer groups than others.
    """

    sources: Tensor
    """The rule groups in each rewrite's `from`, of shape (n_rewrites, max_sources)."""
    targets: Tensor
    """The rule groups in each rewrite's `to`, of shape (n_rewrites, max_targets)."""
    column_group: Tensor
    """For each rule group, its number in `TorchDiscreteSet.group`, or -1 if it has no column."""
    addable: Tensor
    """For each rule group, whether the threat allows adding it."""
    keepable: Tensor
    """For each rule group, whether a second name lets it stay present when it is rewritten."""

    @classmethod
    def from_threat(
        cls, threat: Threat, column_groups: Mapping[str, int], device: torch.device
    ) -> "TorchRewrites":
        """Compile the rewrites. `column_groups` numbers the normal forms of the columns."""
        rules = threat.rewritten_groups
        rule_groups = index_map(threat.touched_groups)
        padding = len(rule_groups)

        def padded_indices(sides: list[frozenset[str]]) -> Tensor:
            length = max(map(len, sides))
            indices = [
                sorted(rule_groups[name] for name in side) + [padding] * (length - len(side))
                for side in sides
            ]
            return torch.tensor(indices, dtype=torch.long, device=device)

        def rule_group_mask(predicate: Callable[[str], bool]) -> Tensor:
            values = [*map(predicate, rule_groups), False]
            return torch.tensor(values, dtype=torch.bool, device=device)

        column_group = [*(column_groups.get(name, -1) for name in rule_groups), -1]
        return cls(
            sources=padded_indices([source for source, _ in rules]),
            targets=padded_indices([target for _, target in rules]),
            column_group=torch.tensor(column_group, dtype=torch.long, device=device),
            addable=rule_group_mask(threat.can_add),
            keepable=rule_group_mask(threat.has_second_spelling),
        )

    def to_rule_groups(self, values: Tensor) -> Tensor:
        """Reindex (n_samples, n_groups) values by rule group. A group without a column gets 0."""
        return values[:, self.column_group] * (self.column_group >= 0)


@dataclass(frozen=True)
class TorchDiscreteSet:
    """The perturbations that a discrete threat allows on a module's columns.

    The methods cover additions, removals and swaps. Rewrites are applied by a `RewriteTrace`.
    """

    group: Tensor
    """For each column, the number of its swap group, in order of first appearance."""
    addable: Tensor
    """For each group, whether it may be added."""
    removable: Tensor
    """For each group, whether it may be removed."""
    add_budget: Tensor | int | None
    """The most additions allowed, or None for no limit. After rewrites, (n_samples, 1) of them."""
    remove_budget: int | None
    """The most removals allowed, or None for no limit."""
    rewrites: TorchRewrites | None = None
    signers: Tensor | None = None
    """For each group, whether removing it uses no budget. It is None without signers."""

    @classmethod
    def from_threat(
        cls, threat: Threat, names: Sequence[str], device: torch.device
    ) -> "TorchDiscreteSet":
        """Compile a threat for the columns with these feature names."""
        normal_forms = list(map(threat.normal_form, names)) if threat.needs_names else names
        groups = index_map(dict.fromkeys(normal_forms))

        def group_mask(is_allowed: Callable[[str], bool]) -> Tensor:
            if not threat.needs_names:
                # Every name gives the same answer, and asking for each would slow a short attack.
                return torch.full((len(groups),), is_allowed(""), device=device)
            return torch.tensor(list(map(is_allowed, groups)), dtype=torch.bool, device=device)

        group = [groups[normal_form] for normal_form in normal_forms]
        removable = group_mask(threat.can_remove)
        is_signer = is_free_to_remove_each(threat, groups)
        signers = torch.tensor(is_signer, device=device) if any(is_signer) else None
        return cls(
            signers=signers,
            group=torch.tensor(group, dtype=torch.long, device=device),
            addable=group_mask(threat.can_add),
            removable=removable if signers is None else removable | signers,
            add_budget=threat.add.budget if threat.add else None,
            remove_budget=threat.remove.budget if threat.remove else None,
            rewrites=TorchRewrites.from_threat(threat, groups, device) if threat.rewrite else None,
        )

    def without_removals(self) -> "TorchDiscreteSet":
        """Return the same set, except that nothing may be removed."""
        return replace(self, removable=torch.zeros_like(self.removable))

    def after_spending(self, additions: Tensor) -> "TorchDiscreteSet":
        """Return the set with each sample's addition budget reduced by (n_samples, 1) additions."""
        if self.add_budget is None:
            return self
        return replace(self, add_budget=self.add_budget - additions)

    @property
    def goes_beyond_additions(self) -> bool:
        """Whether any swap, rewrite or removal is allowed."""
        return self._has_swaps or bool(self.rewrites or self.removable.any())

    @cached_property
    def sizes(self) -> Tensor:
        """The number of columns in each group."""
        return self.group.bincount()

    def members(self, groups: Tensor, size: int) -> Tensor:
        """Return the columns of each of `groups`, along a new last axis of length `size`.

        A group with fewer columns is padded by repeating its last one.
        """
        sorted_columns, group_starts = self._columns_sorted_by_group
        offsets = torch.arange(size, device=groups.device).minimum(self.sizes[groups, None] - 1)
        return sorted_columns[group_starts[groups, None] + offsets]

    def by_group(self, values: Tensor, reduction: str = "sum") -> Tensor:
        """Reduce (n_samples, n_features) values to (n_samples, n_groups).

        `reduction` is "sum", "amax" or "amin". If every group has one column, the result is
        `values` itself and not a copy.
        """
        if not self._has_swaps:
            return values
        first_columns, other_columns = self._first_and_other_columns
        n_samples = len(values)
        reduced = values.gather(1, first_columns.expand(n_samples, -1))
        other_values = values.gather(1, other_columns.expand(n_samples, -1))
        other_groups = self.group[other_columns].expand(n_samples, -1)
        return reduced.scatter_reduce_(1, other_groups, other_values, reduction)

    def box(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lowest and highest value that each entry may take, ignoring the budgets.

        Swaps that turn a column off are left out, so every corner of the box obeys the rules.
        """
        may_be_present = self.addable | (self.by_group(start) > 0)
        return start * ~self.removable[self.group], may_be_present[:, self.group].to(start.dtype)

    def changed_groups(self, start: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n_samples, n_groups) masks of the groups that were added, and those removed.

        Verified signers are left out of the second, since no rule or budget applies to them.
        """
        was_present = self.by_group(start) > 0
        is_present = self.by_group(rows) > 0
        return is_present & ~was_present, self._without_signers(was_present & ~is_present)

    def budgets_left(self, start: Tensor, rows: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return the additions and the removals that each sample has left.

        Each has the shape (n_samples, 1), or is None if there is no limit.
        """
        if not self._has_budget:
            return None, None
        added, removed = self.changed_groups(start, rows)
        return _budget_left(self.add_budget, added), _budget_left(self.remove_budget, removed)

    def unaffordable(self, start: Tensor, rows: Tensor) -> Tensor:
        """Return a mask of the entries that cannot be flipped because a budget is used up."""
        additions_left, removals_left = self.budgets_left(start, rows)
        blocked = torch.zeros_like(rows, dtype=torch.bool)
        if not self._has_budget:
            return blocked
        was_present = self.by_group(start)[:, self.group] > 0
        ones_in_group = self.by_group(rows)[:, self.group]
        if additions_left is not None:
            blocked |= (additions_left <= 0) & ~was_present & (ones_in_group == 0)
        if removals_left is not None:
            is_charged = self._without_signers(self.by_group(start) > 0)[:, self.group]
            blocked |= (removals_left <= 0) & is_charged & (ones_in_group == 1) & (rows > 0)
        return blocked

    def trim_to_budgets(self, start: Tensor, rows: Tensor, gradient: Tensor) -> Tensor:
        """Undo the additions and removals that exceed a budget.

        The changes that lower the score most according to `gradient` are kept.
        """
        if not self._has_budget:
            return rows
        gains = self.by_group(gradient * (start - rows))
        added, removed = self.changed_groups(start, rows)
        excess_additions = over_budget(added, gains, self.add_budget)
        excess_removals = over_budget(removed, gains, self.remove_budget)
        undone = excess_additions | excess_removals
        return torch.where(undone[:, self.group], start, rows)

    def allows(self, start: Tensor, rows: Tensor) -> Tensor:
        """Return, for each sample, whether additions, removals and swaps can lead to `rows`."""
        added, removed = self.changed_groups(start, rows)
        breaks_a_rule = (added & ~self.addable) | (removed & ~self.removable)
        forbidden = breaks_a_rule.any(dim=1, keepdim=True)
        for changed, budget in (added, self.add_budget), (removed, self.remove_budget):
            if budget is not None:
                forbidden |= changed.sum(dim=1, keepdim=True) > budget
        return ~forbidden[:, 0]

    def _without_signers(self, groups: Tensor) -> Tensor:
        return groups if self.signers is None else groups & ~self.signers

    @property
    def _has_swaps(self) -> bool:
        """Whether any group has more than one column."""
        return len(self.addable) < len(self.group)

    @property
    def _has_budget(self) -> bool:
        return self.add_budget is not None or self.remove_budget is not None

    @cached_property
    def _columns_sorted_by_group(self) -> tuple[Tensor, Tensor]:
        """The columns sorted by group, and the position at which each group starts among them."""
        return self.group.argsort(stable=True), self.sizes.cumsum(0) - self.sizes

    @cached_property
    def _first_and_other_columns(self) -> tuple[Tensor, Tensor]:
        """The first column of each group, and all the remaining columns."""
        sorted_columns, group_starts = self._columns_sorted_by_group
        continues_group = self.group[sorted_columns].diff() == 0
        return sorted_columns[group_starts], sorted_columns[1:][continues_group]


def over_budget(candidates: Tensor, gains: Tensor, budget: Tensor | int | None) -> Tensor:
    """Return a mask of the candidates that are not among their row's `budget` highest in gain.

    `budget` is one number, a tensor of shape (n_samples, 1), or None for no limit.
    """
    if budget is None:
        return torch.zeros_like(candidates)
    max_budget = min(int(torch.as_tensor(budget).max()), candidates.shape[1])
    best = gains.masked_fill(~candidates, -torch.inf).topk(max_budget).indices
    is_affordable = (torch.arange(max_budget, device=candidates.device) < budget).expand_as(best)
    return candidates & ~torch.zeros_like(candidates).scatter_(1, best, is_affordable)


def _budget_left(budget: Tensor | int | None, changed: Tensor) -> Tensor | None:
    return None if budget is None else budget - changed.sum(dim=1, keepdim=True)
