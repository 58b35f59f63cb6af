"""A search is not trusted. What it finds is spelt out in names, confirmed, and trimmed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.target import TargetModel
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.util.arrays import binary_csr


class WitnessValidator:
    def __init__(self, subject: TargetModel, threat: Threat) -> None:
        self._subject, self._threat = subject, threat
        self._known = set(subject.encoder.vocabulary)

    def validate(self, claims: Mapping[int, tuple[list[str], Witness]]) -> dict[int, Witness]:
        """Those that the threat allows and the model passes, with no change left to spare.

        A claim is a row's names and a witness. A change is one name, or all of one group's.
        """
        before = {row: names for row, (names, _) in claims.items()}
        tries = {row: [witness] for row, (_, witness) in claims.items()}
        held: dict[int, Witness] = {}
        while tries:
            rows = [self._features(before[row], witnesses) for row, witnesses in tries.items()]
            columns = [row for some in rows for row in some]
            verdicts = iter(self._subject.predict(self._matrix(columns)).tolist())
            better = {}
            for row, witnesses in tries.items():
                passed = [witness for witness in witnesses if not next(verdicts)]
                allowed = (w for w in passed if self._allows(before[row], w))
                if (witness := next(allowed, None)) is not None:
                    better[row] = witness
            held |= better
            tries = {row: some for row, w in better.items() if (some := list(self._shorter(w)))}
        return held

    def _allows(self, names: list[str], witness: Witness) -> bool:
        return self._threat.allows(names, witness.applied_to(names), self._known)

    def _shorter(self, witness: Witness) -> Iterator[Witness]:
        names, groups = [*witness.add, *witness.remove], defaultdict(set)
        for name in names:
            groups[self._threat.normal_form(name)].add(name)
        for dropped in [*(g for g in groups.values() if len(g) > 1), *({n} for n in names)]:
            if len(dropped) < len(names):
                parts = witness.add, witness.remove
                add, remove = ([name for name in part if name not in dropped] for part in parts)
                yield Witness(add, remove)

    def _features(self, names: list[str], witnesses: Sequence[Witness]) -> list[list[int]]:
        column_of = self._subject.encoder.column_of
        counts = Counter(map(column_of, names))
        rows = []
        for witness in witnesses:
            row = counts.copy()
            row.update(map(column_of, witness.add))
            row.subtract(map(column_of, witness.remove))
            rows.append([column for column, count in row.items() if count and column is not None])
        return rows

    def _matrix(self, rows: list[list[int]]) -> csr_matrix:
        columns = np.array([column for row in rows for column in row], np.int32)
        starts = np.cumsum([0, *map(len, rows)]).tolist()
        return binary_csr(columns, starts, len(self._subject.encoder.features))
