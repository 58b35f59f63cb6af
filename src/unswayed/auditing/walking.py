"""The audit under a list of pairs or a successor function: every path is walked, breadth first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, islice, pairwise

from unswayed.auditing.tracker import AuditTracker, TimedBatch
from unswayed.data.table import Table, table_of_names
from unswayed.errors import UnswayedError, warn
from unswayed.models.target import TargetModel
from unswayed.results.audit import Edit, Witness
from unswayed.threats.explicit import MAX_NODES, Node, RelationLike, pairs_of, successors
from unswayed.util.text import format_count, quoted

Names = frozenset[str]
_ROWS_AT_ONCE = 1024
_CROWDED = f"Some unknown rows reach over {MAX_NODES:,} others: too many to try."


class Walk:
    """With `is_bare`, a function is asked with tuples of 0 and 1, and otherwise with names."""

    def __init__(self, relation: RelationLike, columns: Sequence[str], is_bare: bool) -> None:
        self._columns, self._is_bare = columns, is_bare
        self._function = relation if callable(relation) else None
        self._listed = defaultdict[Names, list[Names]](list)
        for before, after in () if callable(relation) else pairs_of(relation):
            self._listed[self._names(before)].append(self._names(after))

    def describe(self) -> str:
        pairs = format_count(sum(map(len, self._listed.values())), "listed pair")
        return f"An attacker may follow {'a successor function' if self._function else pairs}."

    def settle(
        self, subject: TargetModel, table: Table, docket: AuditTracker[Witness]
    ) -> list[str]:
        """Returns notes on what was beyond it."""
        starts = [frozenset(table.features(row)) for row in range(len(table))]
        if not self._function and self._listed.keys().isdisjoint(starts):
            warn("No pair starts from a flagged malicious row. A pair holds two whole rows.")
        is_crowded = False
        for turn in docket.batches("Walking", 1):
            parents: dict[Names, Names | None] = {starts[turn.rows[0]]: None}
            end = self._evasion(subject, parents, turn)
            if end is not None:
                docket.resolve(turn.rows[0], _witness(parents, end))
            elif len(parents) > MAX_NODES:
                is_crowded = True
            elif subject.is_verifiable and not turn.timed_out():
                docket.resolve(turn.rows[0], "enumeration")
        return [_CROWDED] * is_crowded

    def _evasion(
        self, subject: TargetModel, parents: dict[Names, Names | None], turn: TimedBatch
    ) -> Names | None:
        found = self._unseen(parents, turn)
        while rows := list(islice(found, _ROWS_AT_ONCE)):
            flags = subject.predict(subject.encoder.encode(table_of_names(rows)))
            if not flags.all():
                return rows[flags.argmin()]
        return None

    def _unseen(self, parents: dict[Names, Names | None], turn: TimedBatch) -> Iterator[Names]:
        queue = list(parents)
        for before in queue:
            for after in self._next(before):
                if len(parents) > MAX_NODES or turn.timed_out():
                    return
                if after not in parents:
                    parents[after] = before
                    queue.append(after)
                    yield after

    def _next(self, row: Names) -> Iterator[Names]:
        if self._function is None:
            return iter(self._listed.get(row, ()))
        given = tuple(int(name in row) for name in self._columns) if self._is_bare else row
        return map(self._names, successors(self._function, given))

    def _names(self, node: Node) -> Names:
        if isinstance(node, frozenset) and all(isinstance(name, str) for name in node):
            return node
        if isinstance(node, tuple) and len(node) == len(self._columns) and set(node) <= {0, 1}:
            return frozenset(compress(self._columns, node))
        raise UnswayedError(
            f"The relation holds {quoted(node)}, which is no row. Give a collection of names, or "
            f"{len(self._columns):,} values of 0 and 1. A successor function gives a list of rows."
        )


def _witness(parents: dict[Names, Names | None], end: Names) -> Witness:
    path = [end]
    while (before := parents[path[-1]]) is not None:
        path.append(before)
    steps = [Edit("rewrite", sorted(b - a), sorted(a - b)) for a, b in pairwise(reversed(path))]
    return Witness.between(path[-1], end, steps)
