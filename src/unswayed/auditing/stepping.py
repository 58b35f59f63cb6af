"""Witnesses as ordered steps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress

from unswayed.errors import UnswayedError
from unswayed.results.audit import Edit, Move, Witness
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray


def witness_steps(threat: Threat, row: Collection[str], witness: Witness) -> list[Edit]:
    """A step for each group that a witness without rewrites changes."""
    had, has = (set(map(threat.normal_form, names)) for names in (row, witness.applied_to(row)))
    changes = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    for side, names in (1, witness.remove), (0, witness.add):
        for name in names:
            changes[threat.normal_form(name)][side].append(name)
    steps = []
    for group, (add, remove) in changes.items():
        move: Move = "add" if group not in had else "swap" if group in has else "remove"
        steps.append(Edit(move, add, remove))
    return steps


def minimize_witness(
    threat: Threat,
    row: list[str],
    steps: list[Edit],
    known: Container[str],
    passes: Callable[[Sequence[Collection[str]]], BoolArray],
) -> Witness:
    """Without any step that can be spared. Raises if the steps are no witness to begin with."""
    after = threat.replay(row, steps, known)
    if not passes([after])[0]:
        raise RuntimeError("The steps of a witness do not evade the model. Please report this bug.")
    # Without a rewrite, the plain witness was trimmed already.
    while any(step.move == "rewrite" for step in steps):
        shorter = []
        for place in range(len(steps)):
            others = steps[:place] + steps[place + 1 :]
            with suppress(UnswayedError):
                shorter.append((others, threat.replay(row, others, known)))
        if not shorter or not (passed := passes([end for _, end in shorter])).any():
            break
        steps, after = shorter[passed.argmax()]
    return Witness.between(row, after, steps)
