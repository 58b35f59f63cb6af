"""Applying rewrite rules during a gradient attack, and recording them so the result can be checked.

With rewrites, deciding whether one sample can be turned into another is PSPACE-hard. So a result
cannot be checked by comparing it with the original alone. Instead, the attack makes every rewrite
through a `RewriteTrace`, which records the state after each. A result is accepted if additions,
removals and swaps lead to it from one of those states.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.perturbations.discrete_torch import TorchDiscreteSet


class RewriteState(NamedTuple):
    """A batch after some rewrites, from which further changes are counted."""

    rows: Tensor
    """The original samples, changed only in the columns that the rewrites touched."""
    additions_spent: Tensor
    """How many groups each sample added in order to rewrite them, of shape (n_samples, 1)."""


class _Outcome(NamedTuple):
    """The effect of making one rewrite in each sample."""

    rows: Tensor
    touched: Tensor
    """A mask of the entries of `rows` whose group is on either side of the sample's rewrite."""
    present: Tensor
    """For each sample, the rule groups that are present afterwards."""


class RewriteTrace:
    """The rewrites that an attack has made in one batch.

    In the methods, `rows` is the attack's current version of the batch, which may include other
    changes too. `gradient` is the gradient of the score there. `rewrites` holds the index of one
    rewrite rule for each sample. See `TorchRewrites` for the term "rule group".

    Attributes
    ----------
    states : list of RewriteState
        The original batch, followed by the state after each call of `apply`.
    """

    def __init__(self, perturbations: TorchDiscreteSet, start: Tensor) -> None:
        assert perturbations.rewrites is not None
        self._perturbations = perturbations
        self._rules = perturbations.rewrites
        # Presence is tracked here and not read from the rows, because a group may have no column.
        self._present = self._rules.to_rule_groups(perturbations.by_group(start)) > 0
        self._present[:, -1] = True  # The last rule group is padding.
        nothing_spent = start.new_zeros(len(start), 1, dtype=torch.long)
        self.states = [RewriteState(rows=start, additions_spent=nothing_spent)]

    @property
    def latest(self) -> RewriteState:
        """The state after the last rewrite."""
        return self.states[-1]

    @property
    def remaining_perturbations(self) -> TorchDiscreteSet:
        """The additions, removals and swaps that are still allowed from the latest state."""
        return self._perturbations.after_spending(self.latest.additions_spent)

    def is_applicable(self, rows: Tensor) -> Tensor:
        """Return an (n_samples, n_rewrites) mask of the rewrites that each sample can make.

        Every group in the rewrite's `from` must be present, or be addable within the budget.
        """
        rules = self._rules
        budget = self._perturbations.add_budget
        has_sources = (self._present | rules.addable)[:, rules.sources].all(dim=2)
        if budget is None:
            return has_sources
        added, _ = self._perturbations.changed_groups(self.latest.rows, rows)
        missing = ~self._present & ~rules.to_rule_groups(added)
        n_additions = missing[:, rules.sources].sum(dim=2) + added.sum(dim=1, keepdim=True)
        return has_sources & (self.latest.additions_spent + n_additions <= budget)

    def gains(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """Estimate from the gradient how much each rewrite would lower each sample's score.

        The shape is (n_samples, n_rewrites). A rewrite that cannot be made gets minus infinity.
        """
        rules = self._rules
        by_group = self._perturbations.by_group
        removal_gains = rules.to_rule_groups(by_group(gradient * rows))
        # A group that can be kept is removed only if that helps.
        removal_gains = torch.where(rules.keepable, removal_gains.clamp(min=0), removal_gains)
        is_absent = by_group(rows) == 0
        addition_gains = rules.to_rule_groups(by_group(-gradient, "amax") * is_absent)
        is_also_target = (rules.sources[:, :, None] == rules.targets[:, None]).any(dim=2)
        gains = (removal_gains[:, rules.sources] * ~is_also_target).sum(dim=2)
        gains += addition_gains[:, rules.targets].sum(dim=2)
        return gains.masked_fill(~self.is_applicable(rows), -torch.inf)

    def preview(self, rows: Tensor, gradient: Tensor, rewrites: Tensor) -> Tensor:
        """Return each sample as it would be after its rewrite, without checking or recording it."""
        return self._outcome(rows, gradient, rewrites).rows

    def apply(self, rows: Tensor, gradient: Tensor, rewrites: Tensor, chosen: Tensor) -> Tensor:
        """Make and record the rewrites of the `chosen` samples, and return the new rows.

        A sample whose rewrite is not applicable stays as it is.
        """
        is_applied = chosen[:, None] & self.is_applicable(rows).gather(1, rewrites[:, None])
        outcome = self._outcome(rows, gradient, rewrites)
        missing_sources = ~self._present.gather(1, self._rules.sources[rewrites])
        n_additions = torch.where(is_applied, missing_sources.sum(dim=1, keepdim=True), 0)
        state = RewriteState(
            rows=torch.where(is_applied & outcome.touched, outcome.rows, self.latest.rows),
            additions_spent=self.latest.additions_spent + n_additions,
        )
        self.states.append(state)
        self._present = torch.where(is_applied, outcome.present, self._present)
        return torch.where(is_applied, outcome.rows, rows)

    def _outcome(self, rows: Tensor, gradient: Tensor, rewrites: Tensor) -> _Outcome:
        """Compute the effect of each sample's rewrite, making every choice by the gradient."""
        rules = self._rules
        by_group = self._perturbations.by_group
        group = self._perturbations.group

        is_source = torch.zeros_like(self._present).scatter_(1, rules.sources[rewrites], True)
        is_target = torch.zeros_like(self._present).scatter_(1, rules.targets[rewrites], True)
        is_worth_keeping = rules.keepable & (rules.to_rule_groups(by_group(gradient * rows)) < 0)
        present = torch.where(is_source, is_worth_keeping, self._present) | is_target
        present[:, -1] = True  # The last rule group is padding.

        rule_group = self._rule_group_of_columns()
        touched = (is_source | is_target)[:, rule_group] & (rule_group >= 0)
        # A group that is already in the rows keeps its columns. A new one gets the best column.
        is_in_rows = by_group(rows)[:, group] > 0
        is_best_column = gradient == by_group(gradient, "amin")[:, group]
        if_present = torch.where(is_in_rows, rows, is_best_column.to(rows.dtype))
        rewritten = torch.where(touched, if_present * present[:, rule_group], rows)
        return _Outcome(rows=rewritten, touched=touched, present=present)

    def _rule_group_of_columns(self) -> Tensor:
        """Return each column's rule group, or -1 (the padding) if no rewrite mentions its group."""
        column_group = self._rules.column_group
        has_column = column_group >= 0
        rule_group = column_group.new_full(self._perturbations.addable.shape, -1)
        rule_group[column_group[has_column]] = has_column.nonzero()[:, 0]
        return rule_group[self._perturbations.group]
