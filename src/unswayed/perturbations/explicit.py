"""The perturbation set of a relation that the user gives as pairs or as a successor function.

Such a relation has no structure to exploit, so the only way to learn what a sample can reach is to
follow the relation step by step.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.threats.explicit import MAX_NODES, Node, RelationLike, pairs_of, successors
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import format_count, quote

Names = frozenset[str]
"""One sample, as the names of the features that it has."""

# A successor function may repeat itself for ever, so a search without a deadline counts its steps.
_MAX_STEPS_WITHOUT_DEADLINE = 64 * MAX_NODES


class ExplicitRelation:
    """The user's relation, with every sample in it converted to a set of names.

    Parameters
    ----------
    relation : list of pairs, or function
        The relation as the user gave it.
    columns : sequence of str
        The names of the positions in a sample that is given as 0 and 1.
    takes_bits : bool
        Whether a successor function is called with tuples of 0 and 1, and not with sets of names.
    """

    def __init__(self, relation: RelationLike, columns: Sequence[str], takes_bits: bool) -> None:
        self._columns = columns
        self._takes_bits = takes_bits
        self._function = relation if callable(relation) else None
        self._pairs = defaultdict[Names, list[Names]](list)
        if not callable(relation):
            for before, after in pairs_of(relation):
                self._pairs[self._to_names(before)].append(self._to_names(after))

    def describe(self) -> str:
        """Return one sentence on the relation, for a report."""
        if self._function:
            return "An attacker may follow a successor function."
        n_pairs = sum(map(len, self._pairs.values()))
        return f"An attacker may follow {format_count(n_pairs, 'listed pair')}."

    def may_change_any(self, samples: Sequence[Names]) -> bool:
        """Return False if the relation is a list in which no pair starts from these samples."""
        return self._function is not None or not self._pairs.keys().isdisjoint(samples)

    def successors(self, sample: Names) -> Iterator[Names]:
        """Yield the samples that one step leads to."""
        if self._function is None:
            return iter(self._pairs.get(sample, ()))
        node = tuple(int(name in sample) for name in self._columns) if self._takes_bits else sample
        return map(self._to_names, successors(self._function, node))

    def _to_names(self, node: Node) -> Names:
        if isinstance(node, frozenset) and all(isinstance(name, str) for name in node):
            return node
        if isinstance(node, tuple) and len(node) == len(self._columns) and set(node) <= {0, 1}:
            return frozenset(compress(self._columns, node))
        raise UnswayedError(
            f"The relation holds {quote(node)}, which is not a row. Give each row as a collection "
            f"of names, or as {len(self._columns):,} values of 0 and 1. A successor function must "
            "return a list of such rows."
        )


class BreadthFirstSearch:
    """A breadth-first search from one sample, which can be paused and continued.

    Attributes
    ----------
    is_complete : bool
        Whether every reachable sample has been found.
    """

    def __init__(self, relation: ExplicitRelation, start: Names) -> None:
        self.is_complete = False
        self._relation = relation
        self._parents: dict[Names, Names | None] = {start: None}
        self._queue = [start]
        self._steps = self._follow_relation()

    @property
    def is_too_large(self) -> bool:
        """Whether the search has given up because it found too many samples."""
        return len(self._parents) > MAX_NODES

    def explore(self, should_stop: Callable[[], bool]) -> Iterator[Names]:
        """Yield every reachable sample but the start, nearest first, until `should_stop()`."""
        n_yielded = 0
        while True:
            if n_yielded + 1 < len(self._queue):
                n_yielded += 1
                yield self._queue[n_yielded]
            elif self.is_too_large or should_stop() or not next(self._steps, False):
                return

    def path_to(self, end: Names) -> list[Names] | None:
        """Return a shortest path from the start to `end`, or None if none is found."""
        steps = count()
        found = self.explore(lambda: next(steps) > _MAX_STEPS_WITHOUT_DEADLINE)
        if end not in self._parents and end not in found:
            return None
        path = [end]
        while (parent := self._parents[path[-1]]) is not None:
            path.append(parent)
        return path[::-1]

    def _follow_relation(self) -> Iterator[bool]:
        """Yield True after each step of the relation, whether or not it led to a new sample."""
        for before in self._queue:
            for after in self._relation.successors(before):
                if after not in self._parents:
                    self._parents[after] = before
                    self._queue.append(after)
                yield True
        self.is_complete = True


@dataclass(frozen=True)
class ExplicitSet:
    """The samples that an explicit relation reaches from each sample of a batch.

    One step of the relation can change any feature, so `box` and `min_linear` range over all 0/1
    vectors. They are sound but loose, and proofs come from exhaustive search.
    """

    searches: list[BreadthFirstSearch]
    n_features: int

    def contains(self, candidates: Sequence[Names]) -> BoolArray:
        """Return, for each sample, whether a path leads to its candidate."""
        pairs = zip(self.searches, candidates, strict=True)
        return np.array([search.path_to(end) is not None for search, end in pairs], bool)

    def box(self) -> tuple[BoolArray, BoolArray]:
        """Return all zeros and all ones."""
        shape = len(self.searches), self.n_features
        return np.zeros(shape, bool), np.ones(shape, bool)

    def min_linear(self, weights: FloatArray) -> FloatArray:
        """Return the sum of each row's negative weights."""
        minimum: FloatArray = np.minimum(weights, 0).sum(axis=1)
        return minimum
