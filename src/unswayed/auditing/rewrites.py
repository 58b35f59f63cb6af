"""The audit under rewrites: each base of a row is audited under the plain moves that are left."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from unswayed.attacks.reach import outer_reach, with_rewrites
from unswayed.auditing.docket import Docket
from unswayed.auditing.portfolio import Portfolio
from unswayed.auditing.stepping import trimmed, with_steps
from unswayed.auditing.subject import Subject
from unswayed.auditing.witnesses import Examiner
from unswayed.data.table import Table, table_of_names
from unswayed.models.rows import Bits, Floats
from unswayed.proofs.monotone import lowering_names
from unswayed.results.audit import Proof, Witness
from unswayed.threats import Threat
from unswayed.threats.moves import features_behind
from unswayed.threats.rewriting import Base, Rewriter, rewrites_that_matter

_BASES_AT_ONCE = 4096
# The last that a row's bases need is the row's.
_PROOFS: tuple[Proof, ...] = ("bound", "enumeration", "solver")

Settle = Callable[[Threat, Table, Docket[Witness]], None]


class _Case(NamedTuple):
    row: int
    base: Base
    names: frozenset[str]


@dataclass
class RewriteAudit:
    """Closes the rows of `docket`, which are those of `table`. `settle` knows no rewrites."""

    subject: Subject
    threat: Threat
    table: Table
    docket: Docket[Witness]
    settle: Settle

    def run(self, donors: Bits, seed: int) -> bool:
        """Returns whether some row that is still open had too many bases."""
        subject, threat, table, docket = self.subject, self.threat, self.table, self.docket
        self._floors()
        plain, sight = threat.after_rewrites(), subject.sight
        behind, read = features_behind(threat, sight.view, sight.features), subject.read_features()
        outer = with_rewrites(outer_reach(sight, plain, table), threat, table, behind)
        examiner = Examiner(subject, plain)
        loose = Portfolio(subject, plain, table, donors, docket, examiner, seed, outer)
        numbers = rewrites_that_matter(threat, lambda group: any(read[list(behind[group])]))
        crowded = np.zeros(len(table), bool)
        try:
            loose.begin()
            self._branch(Rewriter(threat, sight.vocabulary, numbers), crowded)
            loose.go_on()
        finally:
            self._spell_out()
        return bool(np.any(crowded & docket.is_open))

    def _floors(self) -> None:
        sight = self.subject.sight
        if sight.view.only_swaps != self.threat.only_swaps:
            return
        for part in self.subject.parts:
            if lowering_names(part, sight.features, self.threat) is None:
                floors = part.floor(
                    sight.encode(self.table), part.leaning(sight.features, self.threat)
                )
                for turn in self.docket.turns(None, len(self.table)):
                    for row in turn.rows[floors[turn.rows] > self.subject.margin]:
                        self.docket.close(row, "bound")

    def _branch(self, rewriter: Rewriter, crowded: Bits) -> None:
        cases: list[_Case] = []
        for turn in self.docket.turns("Rewriting", 1):
            row = int(turn.rows[0])
            rest, bases, is_complete = rewriter.bases(self.table.features(row))
            if not is_complete:
                crowded[row] = True
                bases = rewriter.promising(bases[0], partial(self._rank, rest), turn.is_late)
            cases += [_Case(row, base, rest | base.names) for base in bases]
            if len(cases) >= _BASES_AT_ONCE:
                with self.docket.off_the_clock():
                    self._decide(cases, crowded)
                cases = []
        self._decide(cases, crowded)

    def _decide(self, cases: list[_Case], crowded: Bits) -> None:
        """One evaded base evades its row. A row is proved if all of its bases are."""
        if not cases:
            return
        table = table_of_names([case.names for case in cases])
        owners, spent = np.array([(case.row, case.base.spent) for case in cases]).T
        order = self.subject.score(self.subject.sight.encode(table)).argsort(kind="stable")
        needs = np.full(len(cases), len(_PROOFS))
        for amount in np.unique(spent).tolist():
            chosen = order[(spent[order] == amount) & self.docket.is_open[owners[order]]]
            branches = self.docket.branches(owners[chosen])
            try:
                self.settle(self.threat.after_rewrites(amount), table[chosen], branches)
            finally:
                for place, outcome in branches.outcomes.items():
                    if isinstance(outcome, Witness):
                        self._evade(cases[chosen[place]], outcome)
                    else:
                        needs[chosen[place]] = _PROOFS.index(outcome)
        for row in np.unique(owners[~crowded[owners]]).tolist():
            if (need := needs[owners == row].max()) < len(_PROOFS):
                self.docket.close(row, _PROOFS[need])

    def _evade(self, case: _Case, plain: Witness) -> None:
        steps = [*case.base.steps, *with_steps(self.threat, case.names, plain)]
        before = self.table.features(case.row)
        self.docket.close(case.row, Witness.between(before, plain.applied_to(case.names), steps))

    def _spell_out(self) -> None:
        """Every witness gets steps, and must pass the checker and the model once more."""
        for row, outcome in list(self.docket.outcomes.items()):
            if isinstance(outcome, Witness):
                names, outcomes = self.table.features(row), self.docket.outcomes
                steps = outcome.steps or with_steps(self.threat, names, outcome)
                outcomes[row] = trimmed(self.threat, names, steps, self._known, self._passes)

    def _rank(self, rest: frozenset[str], bases: Sequence[Base]) -> Floats:
        table = table_of_names(rest | base.names for base in bases)
        return self.subject.score(self.subject.sight.encode(table))

    def _passes(self, rows: Sequence[Collection[str]]) -> Bits:
        return ~self.subject.flags(self.subject.sight.encode(table_of_names(rows)))

    @cached_property
    def _known(self) -> set[str]:
        return set(self.subject.sight.vocabulary)
