"""The checker for the steps of a witness (a checked adversarial example).

Under a threat with rewrites, it is hard to decide whether one sample can become another. A witness
therefore lists the attacker's steps, and this module checks them one at a time. It performs no
search and shares no code with the attacks, so that a bug in an attack cannot also hide itself here.
"""

from collections import Counter
from collections.abc import Container, Iterable

from unswayed.errors import UnswayedError
from unswayed.results.audit import Edit
from unswayed.threats.protocol import DiscreteThreat
from unswayed.threats.signers import is_free_to_remove


def replay_steps(
    threat: DiscreteThreat,
    sample: Iterable[str],
    steps: Iterable[Edit],
    known: Container[str] | None,
) -> list[str]:
    """Apply the steps to a sample in order, and return the sorted names of the result.

    `known` holds the model's names, as in `Threat.allows`. Raises UnswayedError at the first step
    that the threat does not allow.
    """
    names = set(sample)
    step_counts = Counter[str]()
    for step_number, step in enumerate(steps, 1):
        after = names.difference(step.remove).union(step.add)
        groups_before = set(map(threat.normal_form, names))
        groups_after = set(map(threat.normal_form, after))
        if not names.issuperset(step.remove):
            is_allowed = False
        elif step.move == "swap":
            keeps_groups = groups_before == groups_after
            is_allowed = keeps_groups and threat.after_rewrites().allows(names, after, known)
        elif step.move == "rewrite":
            is_allowed = _is_allowed_rewrite(threat, step, groups_before, groups_after)
        elif step.move == "remove" and _removes_only_a_signer(threat, step):
            is_allowed = True
        else:
            step_counts[step.move] += 1
            is_allowed = _is_allowed_addition_or_removal(threat, step, step_counts[step.move])
        if not is_allowed:
            raise UnswayedError(f"The threat does not allow step {step_number} ({step.move}).")
        names = after
    return sorted(names)


def _removes_only_a_signer(threat: DiscreteThreat, step: Edit) -> bool:
    groups = set(map(threat.normal_form, step.remove))
    return not step.add and len(groups) == 1 and is_free_to_remove(threat, groups.pop())


def _is_allowed_addition_or_removal(threat: DiscreteThreat, step: Edit, count: int) -> bool:
    """Return whether the step changes exactly one allowed swap group, and stays within the budget.

    `count` is the number of steps of this kind so far, including this one.
    """
    if step.move == "add":
        rule = threat.add
        can_change = threat.can_add
        changed_names = step.add
        opposite_changes = step.remove
    else:
        rule = threat.remove
        can_change = threat.can_remove
        changed_names = step.remove
        opposite_changes = step.add
    groups = set(map(threat.normal_form, changed_names))
    within_budget = rule is not None and (rule.budget is None or count <= rule.budget)
    return within_budget and not opposite_changes and len(groups) == 1 and can_change(groups.pop())


def _is_allowed_rewrite(
    threat: DiscreteThreat, step: Edit, groups_before: set[str], groups_after: set[str]
) -> bool:
    """Return whether the step applies the rewrite that it names, and changes nothing else.

    A group in the rewrite's `from` may stay set only if it has a second spelling, or is also in the
    rewrite's `to`.
    """
    if step.rewrite is None or not 1 <= step.rewrite <= len(threat.rewrite):
        return False
    source, target = threat.rewritten_groups[step.rewrite - 1]
    return (
        source <= groups_before
        and target <= groups_after
        and source.issuperset(map(threat.normal_form, step.remove))
        and target.issuperset(map(threat.normal_form, step.add))
        and all(map(threat.has_second_spelling, source & (groups_after - target)))
    )
