"""The audit under rewrites: each base of a row is audited under the plain moves that are left."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.search.restarts import Precedents
from unswayed.auditing.ground import Ground
from unswayed.auditing.portfolio import PLAIN_STAGES, STAGES, Portfolio, Stage
from unswayed.auditing.stepping import minimize_witness, witness_steps
from unswayed.auditing.tracker import AuditTracker
from unswayed.data.table import Table, table_of_names
from unswayed.models.detector_model import Submodel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.perturbations.compile import with_rewrites
from unswayed.perturbations.directions import features_behind
from unswayed.results.audit import Proof, Witness
from unswayed.threats import Threat
from unswayed.threats.rewriting import Rewriter, RewriteState, rewrites_that_matter
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.verifiers.monotone import non_monotone_features

_BASES_AT_ONCE = 4096
# The last that a row's bases need is the row's.
_PROOFS: tuple[Proof, ...] = ("bound", "enumeration", "solver")
_BRANCHING = Stage("Rewriting", 128, lambda _: None)
REWRITE_STAGES = (*STAGES[:2], _BRANCHING, *STAGES[2:])


class _Case(NamedTuple):
    row: int
    base: RewriteState
    names: frozenset[str]


@dataclass(frozen=True)
class RewriteGround:
    """`ground` is for the plain moves of `threat`."""

    ground: Ground
    threat: Threat

    def run(
        self,
        stage: int,
        X: csr_matrix,
        docket: AuditTracker[Witness],
        precedents: Precedents,
        seed: int,
    ) -> None:
        ground, table = self.ground, self.ground.table(X)
        audit = _RewriteAudit(ground, self.threat, table, docket, seed)
        try:
            if REWRITE_STAGES[stage] is _BRANCHING:
                audit.branch(
                    Rewriter(self.threat, ground.subject.encoder.vocabulary, self._numbers)
                )
                return
            outer = with_rewrites(ground.outer(X), self.threat, table, self._behind)
            for part, leaning in self._floored if stage == 0 else ():
                audit.close_above_margin(part.floor(outer.features, leaning))
            REWRITE_STAGES[stage].run(Portfolio(ground, X, docket, precedents, seed, outer))
        finally:
            audit.spell_out()

    @cached_property
    def _behind(self) -> Mapping[str, Collection[int]]:
        sight = self.ground.subject.encoder
        return features_behind(self.threat, sight.canonicalizer, sight.features)

    @cached_property
    def _numbers(self) -> Collection[int]:
        read = self.ground.subject.used_features()
        return rewrites_that_matter(self.threat, lambda g: any(read[list(self._behind[g])]))

    @cached_property
    def _floored(self) -> list[tuple[Submodel, BudgetSensitivity | None]]:
        """The parts whose floors hold under the threat."""
        subject, threat = self.ground.subject, self.threat
        if subject.encoder.canonicalizer.only_swaps != threat.only_swaps:
            return []
        features = subject.encoder.features
        holding = (
            p for p in subject.submodels if non_monotone_features(p, features, threat) is None
        )
        return [(part, part.sensitivity(features, threat)) for part in holding]


class _RewriteAudit:
    """Closes the rows of `docket`, which are those of `table`."""

    def __init__(
        self, ground: Ground, threat: Threat, table: Table, docket: AuditTracker[Witness], seed: int
    ) -> None:
        self.ground, self.subject, self.threat = ground, ground.subject, threat
        self.table, self.docket, self.seed = table, docket, seed

    def close_above_margin(self, floors: FloatArray) -> None:
        for turn in self.docket.batches(None, len(self.table)):
            for row in turn.rows[floors[turn.rows] > self.subject.margin]:
                self.docket.resolve(row, "bound")

    def branch(self, rewriter: Rewriter) -> None:
        cases: list[_Case] = []
        for turn in self.docket.batches(None, 1):
            row = int(turn.rows[0])
            rest, bases, is_complete = rewriter.states(self.table.features(row))
            if not is_complete:
                self.docket.hit_branch_limit[row] = True
                bases = rewriter.beam_search(bases[0], partial(self._rank, rest), turn.timed_out)
            cases += [_Case(row, base, rest | base.names) for base in bases]
            if len(cases) >= _BASES_AT_ONCE:
                with self.docket.paused():
                    self._decide(cases)
                cases = []
        self._decide(cases)

    def _decide(self, cases: list[_Case]) -> None:
        """One evaded base evades its row. A row is proved if all of its bases are."""
        if not cases:
            return
        table = table_of_names([case.names for case in cases])
        owners, spent = np.array([(case.row, case.base.spent) for case in cases]).T
        order = self.subject.score(self.subject.encoder.encode(table)).argsort(kind="stable")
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
        for row in np.unique(owners[~self.docket.hit_branch_limit[owners]]).tolist():
            if (need := needs[owners == row].max()) < len(_PROOFS):
                self.docket.resolve(row, _PROOFS[need])

    def _evade(self, case: _Case, plain: Witness) -> None:
        steps = [*case.base.steps, *witness_steps(self.threat, case.names, plain)]
        before = self.table.features(case.row)
        self.docket.resolve(case.row, Witness.between(before, plain.applied_to(case.names), steps))

    def spell_out(self) -> None:
        """Every witness gets steps, and must pass the checker and the model once more."""
        for row, outcome in list(self.docket.outcomes.items()):
            if isinstance(outcome, Witness):
                names, outcomes = self.table.features(row), self.docket.outcomes
                steps = outcome.steps or witness_steps(self.threat, names, outcome)
                outcomes[row] = minimize_witness(
                    self.threat, names, steps, self._known, self._passes
                )

    def _rank(self, rest: frozenset[str], bases: Sequence[RewriteState]) -> FloatArray:
        table = table_of_names(rest | base.names for base in bases)
        return self.subject.score(self.subject.encoder.encode(table))

    def _passes(self, rows: Sequence[Collection[str]]) -> BoolArray:
        return ~self.subject.predict(self.subject.encoder.encode(table_of_names(rows)))

    @cached_property
    def _known(self) -> set[str]:
        return set(self.subject.encoder.vocabulary)
