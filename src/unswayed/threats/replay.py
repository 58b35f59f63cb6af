"""The checker of a witness's steps. It searches for nothing, and shares no code with a search."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from unswayed.errors import UnswayedError
from unswayed.results.audit import Edit

if TYPE_CHECKING:
    from unswayed.threats.threat import Threat


def replay(
    threat: "Threat", row: Iterable[str], steps: Iterable[Edit], known: Container[str] | None
) -> list[str]:
    names, made = set(row), Counter[str]()
    for place, step in enumerate(steps, 1):
        after = names.difference(step.remove).union(step.add)
        had, has = (set(map(threat.normal_form, some)) for some in (names, after))
        made[step.move] += 1
        if not names.issuperset(step.remove):
            is_allowed = False
        elif step.move == "swap":
            is_allowed = had == has and threat.after_rewrites().allows(names, after, known)
        elif step.move == "rewrite":
            is_allowed = _is_rewrite(threat, step, had, has)
        else:
            is_allowed = _is_plain(threat, step, made[step.move])
        if not is_allowed:
            raise UnswayedError(f"The threat does not allow step {place} ({step.move}).")
        names = after
    return sorted(names)


def _is_plain(threat: "Threat", step: Edit, count: int) -> bool:
    rule, can_move, moved, other = (
        (threat.add, threat.can_add, step.add, step.remove)
        if step.move == "add"
        else (threat.remove, threat.can_remove, step.remove, step.add)
    )
    groups = set(map(threat.normal_form, moved))
    is_paid = rule is not None and (rule.budget is None or count <= rule.budget)
    return is_paid and not other and len(groups) == 1 and can_move(groups.pop())


def _is_rewrite(threat: "Threat", step: Edit, had: set[str], has: set[str]) -> bool:
    if step.rewrite is None or not 1 <= step.rewrite <= len(threat.rewrite):
        return False
    source, target = threat.rewritten_groups[step.rewrite - 1]
    return (
        source <= had
        and target <= has
        and source.issuperset(map(threat.normal_form, step.remove))
        and target.issuperset(map(threat.normal_form, step.add))
        and all(map(threat.has_second_spelling, source & has - target))
    )
