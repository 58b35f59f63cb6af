"""Shrinking candidates, and reusing the changes that evaded one sample as starts for others.

Samples of one family resemble each other, so a change that works for one often works for the rest.
Trying it first saves many calls of the solver.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from unswayed.attacks.interface import SearchSupport
from unswayed.attacks.search.local_search import LocalSearch, LocalSearchAttack
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Candidates, Deadline
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import BoolArray

_MAX_CHANGES_KEPT = 48


class Change(NamedTuple):
    """The features that a successful attack set, and those that it cleared."""

    added: BoolArray
    removed: BoolArray


class WarmStartPool:
    """The latest changes that evaded the model, packed into bits so that they travel cheaply.

    Attributes
    ----------
    recorded : list of bytes
        The changes that were found since the pool was made, without the `inherited` ones.
    """

    def __init__(self, inherited: Iterable[bytes] = ()) -> None:
        self.recorded: list[bytes] = []
        self._untried = list(inherited)

    def record(self, before: BoolArray, after: BoolArray) -> None:
        change = np.packbits([after & ~before, before & ~after]).tobytes()
        self._untried = _latest([*self._untried, change])
        self.recorded = _latest([*self.recorded, change])

    def merge(self, other: "WarmStartPool") -> None:
        """Add what another pool has recorded to this pool's record."""
        self.recorded = _latest(self.recorded + other.recorded)

    def take_untried(self, n_features: int) -> list[Change]:
        """Return the changes that no earlier call has returned."""
        changes = []
        for packed in self._untried:
            bits = np.unpackbits(np.frombuffer(packed, np.uint8)).view(bool)
            changes.append(Change(bits[:n_features], bits[n_features : 2 * n_features]))
        self._untried = []
        return changes


class WarmStart(LocalSearchAttack):
    """Starts from the sample with the one recorded change that lowers its score most."""

    name = "warm start"

    def __init__(self, changes: list[Change]) -> None:
        self._changes = changes

    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        best_rows = allowed.original.copy()
        best_scores = np.full(len(allowed), np.inf)
        for change in self._changes:
            if search.deadline.timed_out():
                break
            rows = search.project(allowed, allowed.original & ~change.removed | change.added)
            scores = search.oracle.scores(rows)
            is_better = scores < best_scores
            best_rows[is_better] = rows[is_better]
            best_scores = np.minimum(best_scores, scores)
        return best_rows


class DiscreteSearchSupport(SearchSupport):
    """Shrinks candidates before they are validated, and keeps the valid ones as warm starts."""

    def __init__(self, problem: DiscreteProblem, pool: WarmStartPool) -> None:
        self._problem = problem
        self._pool = pool

    def versions_to_validate(
        self, candidates: Candidates, deadline: Deadline
    ) -> Iterator[Candidates]:
        """Yield each sample's first reachable candidate: shrunk, and then as it was found."""
        # A verifier's counterexamples come from the over-approximation, and may be unreachable.
        allowed = self._problem.under_approximation(candidates.rows)
        reachable = np.flatnonzero(allowed.contains(candidates.inputs))
        _, first = np.unique(candidates.rows[reachable], return_index=True)
        chosen = reachable[first]
        if not len(chosen):
            return
        candidates = candidates[chosen]
        search = LocalSearch.for_problem(self._problem, deadline)
        shrunk = search.shrink(allowed[chosen], candidates.inputs)
        yield Candidates(candidates.rows, shrunk)
        # Shrinking goes by scores and may end on a tie, which some models flag.
        yield candidates[(shrunk != candidates.inputs).any(axis=1)]

    def record(self, validated: Candidates) -> None:
        originals = self._problem.under_approximation(validated.rows).original
        for before, after in zip(originals, validated.inputs, strict=True):
            self._pool.record(before, after)

    def warm_start(self) -> WarmStart | None:
        changes = self._pool.take_untried(self._problem.n_features)
        return WarmStart(changes) if changes else None


def _latest(changes: list[bytes]) -> list[bytes]:
    return list(dict.fromkeys(changes))[-_MAX_CHANGES_KEPT:]
