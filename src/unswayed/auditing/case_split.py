"""The audit under a threat with rewrites, as a case split.

Whatever a sample can reach, it can reach by applying rewrites first and plain changes (additions,
removals and swaps) afterwards. Each state at which the rewrites can stop is one sub-problem, which
the engine audits under the plain changes that are left. A sample is evaded if any of its
sub-problems is, and proved if all of them are.

The split can be large, so the other passes work without it. Their attacks use plain changes only,
and their verifiers cover a wider set in which rewrites are free.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.sparse import csr_matrix

from unswayed.auditing.chunks import AuditPass, Chunk
from unswayed.auditing.discrete import DiscreteAuditor
from unswayed.auditing.stages import stage_passes
from unswayed.auditing.values import ValueAuditor
from unswayed.data.table import Table, table_from_names
from unswayed.models.target import TargetModel
from unswayed.perturbations.compile import with_rewrites
from unswayed.perturbations.directions import columns_of_rewritten_groups
from unswayed.problems.base import Stage
from unswayed.problems.witnesses import minimize_witness, witness_steps
from unswayed.results.audit import Proof, Witness
from unswayed.threats import Threat
from unswayed.threats.rewriting import Rewriter, RewriteState, relevant_rewrites
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.verifiers.floors import CertifiedFloors

_SPLIT_CHUNK_SIZE = 128
_CASES_PER_BATCH = 4096
# A sample's proof is reported as the costliest one that any of its sub-problems needed.
_PROOFS_BY_COST: tuple[Proof, ...] = ("bound", "enumeration", "solver")
_WITNESS_WITHDRAWN = (
    "A witness was withdrawn, because the model called it benign in a batch and malicious alone."
)


class _Case(NamedTuple):
    """One sub-problem: a sample after some rewrites."""

    row: int
    state: RewriteState
    names: frozenset[str]


@dataclass(frozen=True)
class RewriteAuditor:
    """Audits samples under `threat`, given an auditor for the plain changes of that threat."""

    plain: DiscreteAuditor | ValueAuditor
    threat: Threat

    def passes(self) -> list[AuditPass]:
        """Return the passes of a whole audit. The split follows the two cheapest stages."""
        bounds, quick_search, *costlier = stage_passes(self._run_stage)
        split = AuditPass("Applying rewrites", _SPLIT_CHUNK_SIZE, self._split)
        return [
            replace(audit_pass, run=partial(self._run_and_check_witnesses, audit_pass.run))
            for audit_pass in (bounds, quick_search, split, *costlier)
        ]

    @property
    def _model(self) -> TargetModel:
        return self.plain.setting.model

    def _run_and_check_witnesses(self, work: Callable[[Chunk], None], chunk: Chunk) -> None:
        """Do a pass's work, and then replay every witness as steps, also after an interruption."""
        try:
            work(chunk)
        finally:
            table = self.plain.setting.table(chunk.X)
            outcomes = chunk.tracker.outcomes
            for row, outcome in list(outcomes.items()):
                if isinstance(outcome, Witness):
                    names = table.features(row)
                    steps = outcome.steps or witness_steps(self.threat, names, outcome)
                    is_benign = partial(self._is_benign, chunk.X[row], outcome.set)
                    witness = minimize_witness(
                        self.threat, names, steps, self._known_names, is_benign
                    )
                    if witness is None:
                        chunk.tracker.reopen(np.array([row]))
                        chunk.tracker.notes.add(_WITNESS_WITHDRAWN)
                    else:
                        outcomes[row] = msgspec.structs.replace(witness, set=outcome.set)

    def _run_stage(self, stage: Stage, chunk: Chunk) -> None:
        """Run a stage of the engine without splitting, with proofs that cover all rewrites."""
        setting = self.plain.setting
        verified_sets = with_rewrites(
            setting.over_approximation(chunk.X),
            self.threat,
            setting.table(chunk.X),
            self._features_of_group,
        )
        engine = self.plain.engine(chunk, verified_sets)
        if stage is Stage.BOUNDS and isinstance(self.plain, DiscreteAuditor):
            engine.verify(self._floors)
        engine.run_stage(stage)

    def _split(self, chunk: Chunk) -> None:
        """List the sub-problems of each open sample, and solve them in batches."""
        tracker = chunk.tracker
        table = self.plain.setting.table(chunk.X)
        rewriter = Rewriter(self.threat, self._model.encoder.vocabulary, self._relevant_rewrites)
        cases: list[_Case] = []
        for batch in tracker.batches(None, 1):
            row = int(batch.rows[0])
            untouched_names, states, is_complete = rewriter.states(table.features(row))
            if not is_complete:
                # No proof is possible now, but the most promising states may still hold a witness.
                tracker.hit_branch_limit[row] = True
                score_states = partial(self._score_states, chunk.X[row], untouched_names)
                states = rewriter.beam_search(states[0], score_states, batch.timed_out)
            cases += [_Case(row, state, untouched_names | state.names) for state in states]
            if len(cases) >= _CASES_PER_BATCH:
                with tracker.paused():
                    self._solve_cases(cases, chunk)
                cases = []
        if cases:
            self._solve_cases(cases, chunk)

    def _solve_cases(self, cases: list[_Case], chunk: Chunk) -> None:
        """Audit all sub-problems of some samples, and combine their outcomes."""
        tracker = chunk.tracker
        samples = self.plain.setting.table(chunk.X)
        table = table_from_names([case.names for case in cases])
        parents = np.array([case.row for case in cases])
        X = self.plain.setting.with_features(table, chunk.X[parents])
        additions_used = np.array([case.state.spent for case in cases])
        # The lowest scores come first, since one witness ends the work on its sample.
        order = self._model.score(self._auditor(table, 0).setting.inputs(X)).argsort(kind="stable")
        unproved = len(_PROOFS_BY_COST)
        proof_cost = np.full(len(cases), unproved)

        # Sub-problems that have used the same part of the budget share one threat.
        for n_used in np.unique(additions_used).tolist():
            chosen = order[(additions_used[order] == n_used) & tracker.is_open[parents[order]]]
            branches = tracker.branches(parents[chosen])
            try:
                self._auditor(table, n_used).run_in_one_chunk(X[chosen], branches)
            finally:
                for place, outcome in branches.outcomes.items():
                    case = cases[chosen[place]]
                    if isinstance(outcome, Witness):
                        tracker.resolve(case.row, self._whole_witness(case, outcome, samples))
                    else:
                        proof_cost[chosen[place]] = _PROOFS_BY_COST.index(outcome)

        for row in np.unique(parents[~tracker.hit_branch_limit[parents]]).tolist():
            cost = proof_cost[parents == row].max()
            if cost < unproved:
                tracker.resolve(row, _PROOFS_BY_COST[cost])

    def _auditor(self, table: Table, n_used: int) -> DiscreteAuditor | ValueAuditor:
        """Return the auditor for a table of sub-problems that have used some additions."""
        threat = self.threat.after_rewrites(n_used)
        setting: Any = replace(self.plain.setting, threat=threat, names=table.names)
        return replace(self.plain, setting=setting)

    def _whole_witness(self, case: _Case, plain_witness: Witness, samples: Table) -> Witness:
        """Put the rewrites that led to a sub-problem before the witness that evades it."""
        steps = [*case.state.steps, *witness_steps(self.threat, case.names, plain_witness)]
        result = plain_witness.applied_to(case.names)
        witness = Witness.between(samples.features(case.row), result, steps)
        return msgspec.structs.replace(witness, set=plain_witness.set)

    def _score_states(
        self, sample: csr_matrix, untouched_names: frozenset[str], states: Sequence[RewriteState]
    ) -> FloatArray:
        table = table_from_names(untouched_names | state.names for state in states)
        return self._model.score(self.plain.setting.encode(table, sample, {}))

    def _is_benign(
        self, sample: csr_matrix, new_values: Mapping[str, Any], versions: Sequence[Collection[str]]
    ) -> BoolArray:
        """Judge versions of a sample that have other 0/1 features, and all the `new_values`."""
        table = table_from_names(versions)
        return ~self._model.predict(self.plain.setting.encode(table, sample, new_values))

    @cached_property
    def _floors(self) -> CertifiedFloors:
        return CertifiedFloors(self._model, self.threat)

    @cached_property
    def _features_of_group(self) -> Mapping[str, Collection[int]]:
        """For each group that a rewrite mentions, the model's features that it can set."""
        encoder = self._model.encoder
        return columns_of_rewritten_groups(self.threat, encoder.canonicalizer, encoder.features)

    @cached_property
    def _relevant_rewrites(self) -> Collection[int]:
        """The numbers of the rewrites that can affect the score, directly or through others."""
        is_used = self._model.used_features()
        return relevant_rewrites(
            self.threat, lambda group: any(is_used[list(self._features_of_group[group])])
        )

    @cached_property
    def _known_names(self) -> set[str]:
        return set(self._model.encoder.vocabulary)
