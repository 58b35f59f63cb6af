"""The audit under rewrites: each base of a row is audited under the plain moves that are left."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.reach import with_rewrites
from unswayed.attacks.starts import Precedents
from unswayed.auditing.docket import Docket
from unswayed.auditing.ground import Ground
from unswayed.auditing.portfolio import PLAIN_STAGES, STAGES, Portfolio, Stage
from unswayed.auditing.stepping import trimmed, with_steps
from unswayed.data.table import Table, table_of_names
from unswayed.models.leaning import Leaning
from unswayed.models.rows import Bits, Floats
from unswayed.models.scorer import Part
from unswayed.proofs.monotone import lowering_names
from unswayed.results.audit import Proof, Witness
from unswayed.threats import Threat
from unswayed.threats.moves import features_behind
from unswayed.threats.rewriting import Base, Rewriter, rewrites_that_matter

_BASES_AT_ONCE = 4096
# The last that a row's bases need is the row's.
_PROOFS: tuple[Proof, ...] = ("bound", "enumeration", "solver")
_BRANCHING = Stage("Rewriting", 128, lambda _: None)
REWRITE_STAGES = (*STAGES[:2], _BRANCHING, *STAGES[2:])


class _Case(NamedTuple):
    row: int
    base: Base
    names: frozenset[str]


@dataclass(frozen=True)
class RewriteGround:
    """`ground` is for the plain moves of `threat`."""

    ground: Ground
    threat: Threat

    def run(
        self, stage: int, X: csr_matrix, docket: Docket[Witness], precedents: Precedents, seed: int
    ) -> None:
        ground, table = self.ground, self.ground.table(X)
        audit = _RewriteAudit(ground, self.threat, table, docket, seed)
        try:
            if REWRITE_STAGES[stage] is _BRANCHING:
                audit.branch(Rewriter(self.threat, ground.subject.sight.vocabulary, self._numbers))
                return
            outer = with_rewrites(ground.outer(X), self.threat, table, self._behind)
            for part, leaning in self._floored if stage == 0 else ():
                audit.close_above_margin(part.floor(outer.features, leaning))
            REWRITE_STAGES[stage].run(Portfolio(ground, X, docket, precedents, seed, outer))
        finally:
            audit.spell_out()

    @cached_property
    def _behind(self) -> Mapping[str, Collection[int]]:
        sight = self.ground.subject.sight
        return features_behind(self.threat, sight.view, sight.features)

    @cached_property
    def _numbers(self) -> Collection[int]:
        read = self.ground.subject.read_features()
        return rewrites_that_matter(self.threat, lambda g: any(read[list(self._behind[g])]))

    @cached_property
    def _floored(self) -> list[tuple[Part, Leaning | None]]:
        """The parts whose floors hold under the threat."""
        subject, threat = self.ground.subject, self.threat
        if subject.sight.view.only_swaps != threat.only_swaps:
            return []
        features = subject.sight.features
        holding = (p for p in subject.parts if lowering_names(p, features, threat) is None)
        return [(part, part.leaning(features, threat)) for part in holding]


class _RewriteAudit:
    """Closes the rows of `docket`, which are those of `table`."""

    def __init__(
        self, ground: Ground, threat: Threat, table: Table, docket: Docket[Witness], seed: int
    ) -> None:
        self.ground, self.subject, self.threat = ground, ground.subject, threat
        self.table, self.docket, self.seed = table, docket, seed

    def close_above_margin(self, floors: Floats) -> None:
        for turn in self.docket.turns(None, len(self.table)):
            for row in turn.rows[floors[turn.rows] > self.subject.margin]:
                self.docket.close(row, "bound")

    def branch(self, rewriter: Rewriter) -> None:
        cases: list[_Case] = []
        for turn in self.docket.turns(None, 1):
            row = int(turn.rows[0])
            rest, bases, is_complete = rewriter.bases(self.table.features(row))
            if not is_complete:
                self.docket.is_crowded[row] = True
                bases = rewriter.promising(bases[0], partial(self._rank, rest), turn.is_late)
            cases += [_Case(row, base, rest | base.names) for base in bases]
            if len(cases) >= _BASES_AT_ONCE:
                with self.docket.off_the_clock():
                    self._decide(cases)
                cases = []
        self._decide(cases)

    def _decide(self, cases: list[_Case]) -> None:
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
            ground = replace(
                self.ground, threat=self.threat.after_rewrites(amount), names=table.names
            )
            try:
                Portfolio(ground, table.X[chosen], branches, Precedents(), self.seed).run(
                    PLAIN_STAGES
                )
            finally:
                for place, outcome in branches.outcomes.items():
                    if isinstance(outcome, Witness):
                        self._evade(cases[chosen[place]], outcome)
                    else:
                        needs[chosen[place]] = _PROOFS.index(outcome)
        for row in np.unique(owners[~self.docket.is_crowded[owners]]).tolist():
            if (need := needs[owners == row].max()) < len(_PROOFS):
                self.docket.close(row, _PROOFS[need])

    def _evade(self, case: _Case, plain: Witness) -> None:
        steps = [*case.base.steps, *with_steps(self.threat, case.names, plain)]
        before = self.table.features(case.row)
        self.docket.close(case.row, Witness.between(before, plain.applied_to(case.names), steps))

    def spell_out(self) -> None:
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
