"""Proofs and searches in turn, the cheapest first, each on the rows that are still open."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.search.local_search import LocalSearch
from unswayed.attacks.search.oracles import Queries, Structure
from unswayed.attacks.search.restarts import Precedents, best_precedent, random_changes, sign_steps
from unswayed.auditing.ground import Ground
from unswayed.auditing.tracker import AuditTracker, TimedBatch
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.compile import Reach
from unswayed.perturbations.discrete import Origin
from unswayed.results.audit import Witness
from unswayed.util.arrays import BoolArray, to_dense
from unswayed.verifiers import enumeration
from unswayed.verifiers.bounds import as_read_by, least_score
from unswayed.verifiers.crown import least_relaxed_score
from unswayed.verifiers.milp import solve

FEW_ROWS, MANY_ROWS = 1 << 12, 1 << 16
_RANDOM_SHARES = 0.05, 0.5, 0.2, 0.8
_FIRST_SOLVER_SECONDS = 1.0
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 256, 1 << 20
# A step asks hundreds of questions for each, and the clock is read between steps.
_QUERIED_ROWS_AT_ONCE = 32

Start = Callable[[LocalSearch, Origin], BoolArray]


class Portfolio:
    """Closes the rows of `docket`, which are those of X.

    Proofs hold for all that is within `outer`, by default what the threat reaches.
    """

    def __init__(
        self,
        ground: Ground,
        X: csr_matrix,
        docket: AuditTracker[Witness],
        precedents: Precedents,
        seed: int,
        outer: Reach | None = None,
    ) -> None:
        self._ground, self._subject, self._table = ground, ground.subject, ground.table(X)
        self._docket, self._precedents, self._seed = docket, precedents, seed
        self._random, self._guide = (
            np.random.default_rng(seed),
            Structure(self._subject.submodels)
            if self._subject.submodels
            else Queries(self._subject.score, self._subject.gradient, seed),
        )
        self._outer = outer or ground.outer(X)
        self._width = len(ground.subject.encoder.features)
        most = _ROWS_AT_ONCE if ground.subject.submodels else _QUERIED_ROWS_AT_ONCE
        self._size = max(1, min(most, _CELLS_AT_ONCE // max(1, self._width)))

    def run(self, stages: Sequence["Stage"]) -> None:
        for stage in stages:
            if self._docket.is_open.any():
                stage.run(self)

    def search_nearby(self) -> None:
        self._search(lambda _, origin: origin.features, stride=1)

    def search_widely(self) -> None:
        self._enumerate(self._cheap_enumeration())
        for start in self._starts():
            self._reuse()
            self._search(start)

    def solve_briefly(self) -> None:
        self._reuse()
        self._relax()
        self._solve(_FIRST_SOLVER_SECONDS)
        if self._cheap_enumeration() < MANY_ROWS:
            self._enumerate(MANY_ROWS)

    def solve_fully(self) -> None:
        self._reuse()
        self._solve(np.inf)

    def unfold(self) -> None:
        if seen := self._ground.unfolded:
            Portfolio(seen, self._table.X, self._docket, Precedents(), self._seed).run(STAGES)

    def _cheap_enumeration(self) -> int:
        """How many rows cost less to try than the solver would, which grows with the leaves."""
        models = [part.model for part in self._subject.submodels]
        leaves = sum(len(model.values) for model in models if isinstance(model, TreeEnsemble))
        return min(max(2 * leaves, FEW_ROWS), MANY_ROWS) if models else MANY_ROWS

    def _starts(self) -> list[Start]:
        random, gradient = self._random, self._guide.gradient

        def signs(search: LocalSearch, origin: Origin) -> BoolArray:
            assert gradient is not None
            return sign_steps(gradient, origin, search.space.movable(origin), random)

        def joined(donor: BoolArray) -> Start:
            return lambda _, origin: origin.features | donor

        def shaken(share: float) -> Start:
            return lambda _, origin: random_changes(origin, share, random)

        starts: list[Start] = [signs] if gradient else []
        return [*starts, *map(joined, self._ground.donors), *map(shaken, _RANDOM_SHARES)]

    def bound(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.submodels:
            for turn in self._docket.batches(None, self._size):
                least = least_score(
                    part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                )
                for row in turn.rows[least - part.threshold > subject.margin]:
                    self._docket.resolve(row, "bound")

    def _relax(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.submodels:
            if isinstance(part.model, ReLUNetwork) and len(part.model.layers) > 1:
                for turn in self._docket.batches(None, 1):
                    least = least_relaxed_score(
                        part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                    )
                    if least - part.threshold > subject.margin:
                        self._docket.resolve(turn.rows[0], "bound")

    def _enumerate(self, most: int) -> None:
        outer, read = self._outer, self._subject.used_features()
        for turn in self._docket.batches(None, 1):
            batches = enumeration.reachable_rows(outer.space, outer.origin(turn.rows), read, most)
            [row], holds = turn.rows, batches is not None and self._subject.is_verifiable
            for batch in batches or ():
                if turn.timed_out() or not self._docket.is_open[row]:
                    holds = False
                    break
                if (passes := ~self._subject.predict(batch)).any():
                    holds = False
                    self._offer_first(turn, to_dense(batch[passes][: self._size]))
            if holds:
                self._docket.resolve(row, "enumeration")

    def _solve(self, seconds: float) -> None:
        subject, outer = self._subject, self._outer
        for turn in self._docket.batches(None, 1) if subject.submodels else ():
            if self._docket.is_solved[row := int(turn.rows[0])]:
                continue
            origin, allowed = outer.origin(turn.rows), min(seconds, turn.seconds_left)
            answer = solve(subject.submodels, outer.space, origin, subject.margin, allowed)
            if answer.proved:
                self._docket.resolve(row, "solver")
            elif answer.row is not None:
                self._offer_first(turn, answer.row[None])
                self._reuse()
            self._docket.is_solved[row] = not answer.timed_out

    def _reuse(self) -> None:
        if changes := self._precedents.take(self._width):
            self._search(lambda search, origin: best_precedent(changes, search, origin))

    def _search(self, start: Start, stride: int = 4) -> None:
        for turn in self._docket.batches(None, self._size):
            search, origin = self._local(turn), self._inner.origin(turn.rows)
            rows = search.nearest(origin, start(search, origin))
            rows, scores = search.descend(origin, rows, stride)
            found = scores <= search.slack
            self._offer(TimedBatch(turn.rows[found], turn.end), rows[found])

    def _offer_first(self, turn: TimedBatch, rows: BoolArray) -> None:
        """A proof's rows may lie beyond what names can spell."""
        inside = self._inner.space.contains(self._inner.origin(turn.rows), rows)
        if inside.any():
            self._offer(turn, rows[inside][:1])

    def _offer(self, turn: TimedBatch, rows: BoolArray) -> None:
        if not len(rows):
            return
        shrunk = self._local(turn).shrink(self._inner.origin(turn.rows), rows)
        self._claim(turn, shrunk)
        # Shrinking goes by scores, and may end on a tie, which some models flag.
        if (retry := self._docket.is_open[turn.rows] & (shrunk != rows).any(axis=1)).any():
            self._claim(TimedBatch(turn.rows[retry], turn.end), rows[retry])

    def _claim(self, turn: TimedBatch, rows: BoolArray) -> None:
        origin, claims = self._inner.origin(turn.rows), {}
        for place, row in enumerate(turn.rows.tolist()):
            names = self._table.features(row)
            claims[place] = names, self._ground.speller.witness(names, rows[place])
        for place, witness in self._ground.examiner.validate(claims).items():
            self._docket.resolve(turn.rows[place], witness)
            self._precedents.record(origin.features[place], rows[place])

    def _local(self, turn: TimedBatch) -> LocalSearch:
        return LocalSearch(self._guide, self._inner.space, self._subject.margin, turn.timed_out)

    @cached_property
    def _inner(self) -> Reach:
        return self._ground.inner(self._table.X)


class Stage(NamedTuple):
    title: str
    lot: int
    """So many rows go together. They learn from each other's witnesses at once."""
    run: Callable[[Portfolio], None]


STAGES = (
    Stage("Bounding", 1024, Portfolio.bound),
    Stage("Searching from the rows", 256, Portfolio.search_nearby),
    Stage("Searching from other starts", 128, Portfolio.search_widely),
    Stage("Solving", 32, Portfolio.solve_briefly),
    Stage("Solving the hardest rows", 8, Portfolio.solve_fully),
)
# The last stage proves within the ground's own threat, and not within a wider `outer`.
PLAIN_STAGES = (*STAGES, Stage("Searching among merged names", 64, Portfolio.unfold))
