"""The check of a witness under a discrete threat, and its reduction to a minimal one.

Attacks are not trusted. A sample is reported as evaded only after the threat has confirmed that it
allows the change of names, and the user's own model has called the changed sample benign.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.errors import UnswayedError
from unswayed.models.target import TargetModel
from unswayed.results.audit import Edit, Move, Witness
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, binary_csr


class WitnessValidator:
    """Checks claimed witnesses against a threat without rewrites, and against the model itself."""

    def __init__(self, model: TargetModel, threat: Threat) -> None:
        self._model = model
        self._threat = threat
        self._known_names = set(model.encoder.vocabulary)

    def validate(self, claims: Mapping[int, tuple[list[str], Witness]]) -> dict[int, Witness]:
        """Return the claims that the threat allows and that the model calls benign.

        `claims` maps a sample's number to its names and a claimed witness. Each valid witness is
        then shortened until no single name, and no whole group, can be left out of it. Every
        shorter version goes through the same two checks.
        """
        originals = {row: names for row, (names, _) in claims.items()}
        to_try = {row: [witness] for row, (_, witness) in claims.items()}
        valid: dict[int, Witness] = {}
        while to_try:
            encoded = [
                columns
                for row, witnesses in to_try.items()
                for columns in self._encode(originals[row], witnesses)
            ]
            is_flagged = iter(self._model.predict(self._matrix(encoded)).tolist())
            improved = {}
            for row, witnesses in to_try.items():
                evading = [witness for witness in witnesses if not next(is_flagged)]
                allowed = (w for w in evading if self._is_allowed(originals[row], w))
                if (witness := next(allowed, None)) is not None:
                    improved[row] = witness
            valid |= improved
            shorter = {row: list(shorter_versions(self._threat, w)) for row, w in improved.items()}
            to_try = {row: witnesses for row, witnesses in shorter.items() if witnesses}
        return valid

    def _is_allowed(self, names: list[str], witness: Witness) -> bool:
        return self._threat.allows(names, witness.applied_to(names), self._known_names)

    def _encode(self, names: list[str], witnesses: Sequence[Witness]) -> list[list[int]]:
        """Return, for each witness, the model's columns that are set once it is applied."""
        column_of = self._model.encoder.column_of
        original_counts = Counter(map(column_of, names))
        rows = []
        for witness in witnesses:
            counts = original_counts.copy()
            counts.update(map(column_of, witness.add))
            counts.subtract(map(column_of, witness.remove))
            rows.append([column for column, n in counts.items() if n and column is not None])
        return rows

    def _matrix(self, rows: list[list[int]]) -> csr_matrix:
        columns = np.array([column for row in rows for column in row], np.int32)
        starts = np.cumsum([0, *map(len, rows)]).tolist()
        return binary_csr(columns, starts, len(self._model.encoder.features))


def shorter_versions(threat: Threat, witness: Witness) -> Iterator[Witness]:
    """Yield the witness without each group of several names, and then without each name."""
    names = [*witness.add, *witness.remove]
    groups = defaultdict(set)
    for name in names:
        groups[threat.normal_form(name)].add(name)
    larger_groups = [group for group in groups.values() if len(group) > 1]
    for dropped in [*larger_groups, *({name} for name in names)]:
        if len(dropped) < len(names):
            yield Witness(
                add=[name for name in witness.add if name not in dropped],
                remove=[name for name in witness.remove if name not in dropped],
            )


def witness_steps(threat: Threat, names: Collection[str], witness: Witness) -> list[Edit]:
    """Split a witness without rewrites into steps, one for each group that it changes."""
    groups_before = set(map(threat.normal_form, names))
    groups_after = set(map(threat.normal_form, witness.applied_to(names)))
    added, removed = defaultdict(list), defaultdict(list)
    for name in witness.remove:
        removed[threat.normal_form(name)].append(name)
    for name in witness.add:
        added[threat.normal_form(name)].append(name)
    steps = []
    for group in dict.fromkeys([*removed, *added]):
        move: Move
        if group not in groups_before:
            move = "add"
        elif group in groups_after:
            move = "swap"
        else:
            move = "remove"
        steps.append(Edit(move, add=added[group], remove=removed[group]))
    return steps


def minimize_witness(
    threat: Threat,
    names: list[str],
    steps: list[Edit],
    known_names: Container[str],
    is_benign: Callable[[Sequence[Collection[str]]], BoolArray],
) -> Witness | None:
    """Check a witness that is given as steps, and drop every step that it does not need.

    Returns None if the model flags their result after all. That can happen at the threshold, where
    the rounding of a score may depend on the other samples of its batch.

    Raises
    ------
    UnswayedError
        If the threat does not allow the steps, which means a bug in Unswayed.
    """
    result = threat.replay(names, steps, known_names)
    if not is_benign([result])[0]:
        return None
    # A witness without a rewrite was already minimised by WitnessValidator.
    while any(step.move == "rewrite" for step in steps):
        shorter = []
        for place in range(len(steps)):
            other_steps = steps[:place] + steps[place + 1 :]
            with suppress(UnswayedError):
                shorter.append((other_steps, threat.replay(names, other_steps, known_names)))
        if not shorter:
            break
        evades = is_benign([end for _, end in shorter])
        if not evades.any():
            break
        steps, result = shorter[evades.argmax()]
    return Witness.between(names, result, steps)
