"""Functions that read a threat's budgets, or derive the same threat with other budgets.

A budget is an L0 limit: the number of swap groups that an attacker may add, or may remove.
"""

from math import inf

from msgspec.structs import replace

from unswayed.threats.rules import Rule
from unswayed.threats.threat import Threat


def budgets_of(threat: Threat) -> tuple[float, float]:
    """Return the budget for additions and the budget for removals.

    A budget is infinite if the threat gives no number for it. That includes a threat which has no
    such rule at all, so use `Threat.can_add` and `Threat.can_remove` to learn what may change.
    """
    return _budget(threat.add), _budget(threat.remove)


def with_budgets(threat: Threat, additions: float, removals: float) -> Threat:
    """Return the threat with these budgets, which may be infinite. A missing rule stays missing."""
    return replace(
        threat,
        add=_with_budget(threat.add, additions),
        remove=_with_budget(threat.remove, removals),
    )


def without_budgeted_rules(threat: Threat) -> Threat:
    """Return the threat with only the changes that an attacker may make any number of times."""
    return replace(threat, add=_if_unlimited(threat.add), remove=_if_unlimited(threat.remove))


def _budget(rule: Rule | None) -> float:
    return inf if rule is None or rule.budget is None else rule.budget


def _with_budget(rule: Rule | None, budget: float) -> Rule | None:
    if rule is None:
        return None
    return replace(rule, budget=None if budget == inf else int(budget))


def _if_unlimited(rule: Rule | None) -> Rule | None:
    return rule if rule and rule.budget is None else None
