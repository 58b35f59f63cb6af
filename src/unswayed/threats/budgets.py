"""A threat's two budgets, and the same threat under others."""

from math import inf

from msgspec.structs import replace

from unswayed.threats.threat import Threat


def budgets_of(threat: Threat) -> tuple[float, float]:
    """To add and to remove. Infinite where no number is given, also for want of a rule."""
    adds, removals = (
        inf if rule is None or rule.budget is None else rule.budget
        for rule in (threat.add, threat.remove)
    )
    return adds, removals


def with_budgets(threat: Threat, adds: float, removals: float) -> Threat:
    add, remove = (
        rule and replace(rule, budget=None if budget == inf else int(budget))
        for rule, budget in ((threat.add, adds), (threat.remove, removals))
    )
    return replace(threat, add=add, remove=remove)


def without_budgeted_rules(threat: Threat) -> Threat:
    """What an attacker may do any number of times."""
    add, remove = (r if r and r.budget is None else None for r in (threat.add, threat.remove))
    return replace(threat, add=add, remove=remove)
