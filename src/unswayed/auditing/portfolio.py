"""Proofs and searches in turn, the cheapest first, each on the rows that are still open."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from unswayed.attacks.local import LocalSearch
from unswayed.attacks.reach import Reach, Speller, outer_reach
from unswayed.attacks.space import Origin
from unswayed.attacks.starts import Precedents, best_precedent, random_changes, sign_steps
from unswayed.auditing.docket import Docket, Turn
from unswayed.auditing.subject import Subject
from unswayed.auditing.witnesses import Examiner
from unswayed.data.table import Table
from unswayed.models.network import Network
from unswayed.models.rows import Bits, dense
from unswayed.models.trees import Trees
from unswayed.proofs.bounds import as_read_by, least_score
from unswayed.proofs.enumeration import reachable_rows
from unswayed.proofs.exact import solve
from unswayed.proofs.relaxation import least_relaxed_score
from unswayed.results.audit import Witness
from unswayed.threats import Threat

FEW_ROWS, MANY_ROWS = 1 << 12, 1 << 16
_RANDOM_SHARES = 0.05, 0.5, 0.2, 0.8
_FIRST_SOLVER_SECONDS = 1.0
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 256, 1 << 20
# A step asks hundreds of questions for each, and the clock is read between steps.
_QUERIED_ROWS_AT_ONCE = 32

Start = Callable[[LocalSearch, Origin], Bits]


class Portfolio:
    """Closes the rows of `docket`, which are those of `table`. `donors` are benign rows.

    Proofs hold for all that is within `outer`, by default what the threat reaches.
    """

    def __init__(
        self,
        subject: Subject,
        threat: Threat,
        table: Table,
        donors: Bits,
        docket: Docket[Witness],
        examiner: Examiner,
        seed: int,
        outer: Reach | None = None,
    ) -> None:
        self._subject, self._threat, self._table = subject, threat, table
        self._donors, self._docket = donors, docket
        self._random, self._guide = np.random.default_rng(seed), subject.guide(seed)
        self._outer = outer or outer_reach(subject.sight, threat, table)
        self._examiner, self._precedents = examiner, Precedents()
        self._solved: set[int] = set()  # more time would not change the solver's answer
        width = max(1, len(subject.sight.features))
        most = _ROWS_AT_ONCE if subject.parts else _QUERIED_ROWS_AT_ONCE
        self._size = max(1, min(most, _CELLS_AT_ONCE // width))

    def run(self) -> None:
        self.begin()
        self.go_on()

    def begin(self) -> None:
        self._bound()
        self._search("Searching from the rows", lambda _, origin: origin.features, stride=1)

    def go_on(self) -> None:
        few = self._cheap_enumeration()
        self._enumerate(few)
        for title, start in self._starts():
            self._reuse()
            self._search(f"Searching from {title}", start)
        self._reuse()
        self._relax()
        self._solve(_FIRST_SOLVER_SECONDS)
        if few < MANY_ROWS:
            self._enumerate(MANY_ROWS)
        self._solve(np.inf)

    def _cheap_enumeration(self) -> int:
        """How many rows cost less to try than the solver would, which grows with the leaves."""
        models = [part.model for part in self._subject.parts]
        leaves = sum(len(model.values) for model in models if isinstance(model, Trees))
        return min(max(2 * leaves, FEW_ROWS), MANY_ROWS) if models else MANY_ROWS

    def _starts(self) -> list[tuple[str, Start]]:
        random, gradient = self._random, self._guide.gradient

        def signs(search: LocalSearch, origin: Origin) -> Bits:
            assert gradient is not None
            return sign_steps(gradient, origin, search.space.movable(origin), random)

        def joined(donor: Bits) -> Start:
            return lambda _, origin: origin.features | donor

        def shaken(share: float) -> Start:
            return lambda _, origin: random_changes(origin, share, random)

        starts: list[tuple[str, Start]] = [("rfgsm_k", signs)] if gradient else []
        starts += [("a benign row", joined(donor)) for donor in self._donors]
        return [*starts, *(("random changes", shaken(share)) for share in _RANDOM_SHARES)]

    def _bound(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.parts:
            for turn in self._docket.turns("Bounding", self._size):
                least = least_score(
                    part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                )
                for row in turn.rows[least - part.cut > subject.margin]:
                    self._docket.close(row, "bound")

    def _relax(self) -> None:
        subject, outer = self._subject, self._outer
        for part in subject.parts:
            if isinstance(part.model, Network) and len(part.model.layers) > 1:
                for turn in self._docket.turns("Bounding the network", 1):
                    least = least_relaxed_score(
                        part.model, *as_read_by(part, outer.space, outer.origin(turn.rows))
                    )
                    if least - part.cut > subject.margin:
                        self._docket.close(turn.rows[0], "bound")

    def _enumerate(self, most: int) -> None:
        outer, read = self._outer, self._subject.read_features()
        for turn in self._docket.turns("Enumerating", 1):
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
        for turn in self._docket.turns("Solving", 1) if subject.parts else ():
            if (row := int(turn.rows[0])) in self._solved:
                continue
            origin, allowed = outer.origin(turn.rows), min(seconds, turn.seconds_left)
            answer = solve(subject.parts, outer.space, origin, subject.margin, allowed)
            if answer.proved:
                self._docket.close(row, "solver")
            elif answer.row is not None:
                self._offer_first(turn, answer.row[None])
                self._reuse()
            if not answer.timed_out:
                self._solved.add(row)

    def _reuse(self) -> None:
        if changes := self._precedents.take():
            self._search(None, lambda search, origin: best_precedent(changes, search, origin))

    def _search(self, title: str | None, start: Start, stride: int = 4) -> None:
        for turn in self._docket.turns(title, self._size):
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
        origin = self._inner.origin(turn.rows)
        rows = self._local(turn).shrink(origin, rows)
        claims = {}
        for place, row in enumerate(turn.rows.tolist()):
            names = self._table.features(row)
            claims[place] = names, self._speller.witness(names, rows[place])
        for place, witness in self._examiner.confirmed(claims).items():
            self._docket.close(turn.rows[place], witness)
            self._precedents.record(origin.features[place], rows[place])

    def _local(self, turn: Turn) -> LocalSearch:
        return LocalSearch(self._guide, self._inner.space, self._subject.margin, turn.is_late)

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self._subject.sight, self._threat)

    @cached_property
    def _inner(self) -> Reach:
        return self._speller.reach(self._table)
