"""Proofs and searches in turn, the cheapest first, each on the rows that are still open."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.local import LocalSearch
from unswayed.attacks.reach import Reach
from unswayed.attacks.space import Origin
from unswayed.attacks.starts import Precedents, best_precedent, random_changes, sign_steps
from unswayed.auditing.docket import Docket, Turn
from unswayed.auditing.ground import Ground
from unswayed.models.network import Network
from unswayed.models.rows import Bits, dense
from unswayed.models.trees import Trees
from unswayed.proofs.bounds import as_read_by, least_score
from unswayed.proofs.enumeration import reachable_rows
from unswayed.proofs.exact import solve
from unswayed.proofs.relaxation import least_relaxed_score
from unswayed.results.audit import Witness

FEW_ROWS, MANY_ROWS = 1 << 12, 1 << 16
_RANDOM_SHARES = 0.05, 0.5, 0.2, 0.8
_FIRST_SOLVER_SECONDS = 1.0
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 256, 1 << 20
# A step asks hundreds of questions for each, and the clock is read between steps.
_QUERIED_ROWS_AT_ONCE = 32

Start = Callable[[LocalSearch, Origin], Bits]


class Portfolio:
    """Closes the rows of `docket`, which are those of X.

    Proofs hold for all that is within `outer`, by default what the threat reaches.
    """

    def __init__(
        self,
        ground: Ground,
        X: csr_matrix,
        docket: Docket[Witness],
        precedents: Precedents,
        seed: int,
        outer: Reach | None = None,
    ) -> None:
        self._ground, self._subject, self._table = ground, ground.subject, ground.table(X)
        self._docket, self._precedents, self._seed = docket, precedents, seed
        self._random, self._guide = np.random.default_rng(seed), ground.subject.guide(seed)
        self._outer = outer or ground.outer(X)
        self._width = len(ground.subject.sight.features)
        most = _ROWS_AT_ONCE if ground.subject.parts else _QUERIED_ROWS_AT_ONCE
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
        models = [part.model for part in self._subject.parts]
        leaves = sum(len(model.values) for model in models if isinstance(model, Trees))
        return min(max(2 * leaves, FEW_ROWS), MANY_ROWS) if models else MANY_ROWS

    def _starts(self) -> list[Start]:
        random, gradient = self._random, self._guide.gradient

        def signs(search: LocalSearch, origin: Origin) -> Bits:
            assert gradient is not None
            return sign_steps(gradient, origin, search.space.movable(origin), random)

        def joined(donor: Bits) -> Start:
            return lambda _, origin: origin.features | donor

        def shaken(share: float) -> Start:
            return lambda _, origin: random_changes(origin, share, random)

        starts: list[Start] = [signs] if gradient else []
        return [*starts, *map(joined, self._ground.donors), *map(shaken, _RANDOM_SHARES)]

    def bound(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.parts:
            for turn in self._docket.turns(None, self._size):
                least = least_score(
                    part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                )
                for row in turn.rows[least - part.cut > subject.margin]:
                    self._docket.close(row, "bound")

    def _relax(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.parts:
            if isinstance(part.model, Network) and len(part.model.layers) > 1:
                for turn in self._docket.turns(None, 1):
                    least = least_relaxed_score(
                        part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                    )
                    if least - part.cut > subject.margin:
                        self._docket.close(turn.rows[0], "bound")

    def _enumerate(self, most: int) -> None:
        outer, read = self._outer, self._subject.read_features()
        for turn in self._docket.turns(None, 1):
            batches = reachable_rows(outer.space, outer.origin(turn.rows), read, most)
            [row], holds = turn.rows, batches is not None and self._subject.is_trusted
            for batch in batches or ():
                if turn.is_late() or not self._docket.is_open[row]:
                    holds = False
                    break
                if (passes := ~self._subject.flags(batch)).any():
                    holds = False
                    self._offer_first(turn, dense(batch[passes][: self._size]))
            if holds:
                self._docket.close(row, "enumeration")

    def _solve(self, seconds: float) -> None:
        subject, outer = self._subject, self._outer
        for turn in self._docket.turns(None, 1) if subject.parts else ():
            if self._docket.is_solved[row := int(turn.rows[0])]:
                continue
            origin, allowed = outer.origin(turn.rows), min(seconds, turn.seconds_left)
            answer = solve(subject.parts, outer.space, origin, subject.margin, allowed)
            if answer.proved:
                self._docket.close(row, "solver")
            elif answer.row is not None:
                self._offer_first(turn, answer.row[None])
                self._reuse()
            self._docket.is_solved[row] = not answer.timed_out

    def _reuse(self) -> None:
        if changes := self._precedents.take(self._width):
            self._search(lambda search, origin: best_precedent(changes, search, origin))

    def _search(self, start: Start, stride: int = 4) -> None:
        for turn in self._docket.turns(None, self._size):
            search, origin = self._local(turn), self._inner.origin(turn.rows)
            rows = search.nearest(origin, start(search, origin))
            rows, scores = search.descend(origin, rows, stride)
            found = scores <= search.slack
            self._offer(Turn(turn.rows[found], turn.end), rows[found])

    def _offer_first(self, turn: Turn, rows: Bits) -> None:
        """A proof's rows may lie beyond what names can spell."""
        inside = self._inner.space.contains(self._inner.origin(turn.rows), rows)
        if inside.any():
            self._offer(turn, rows[inside][:1])

    def _offer(self, turn: Turn, rows: Bits) -> None:
        if not len(rows):
            return
        shrunk = self._local(turn).shrink(self._inner.origin(turn.rows), rows)
        self._claim(turn, shrunk)
        # Shrinking goes by scores, and may end on a tie, which some models flag.
        if (retry := self._docket.is_open[turn.rows] & (shrunk != rows).any(axis=1)).any():
            self._claim(Turn(turn.rows[retry], turn.end), rows[retry])

    def _claim(self, turn: Turn, rows: Bits) -> None:
        origin, claims = self._inner.origin(turn.rows), {}
        for place, row in enumerate(turn.rows.tolist()):
            names = self._table.features(row)
            claims[place] = names, self._ground.speller.witness(names, rows[place])
        for place, witness in self._ground.examiner.confirmed(claims).items():
            self._docket.close(turn.rows[place], witness)
            self._precedents.record(origin.features[place], rows[place])

    def _local(self, turn: Turn) -> LocalSearch:
        return LocalSearch(self._guide, self._inner.space, self._subject.margin, turn.is_late)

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
