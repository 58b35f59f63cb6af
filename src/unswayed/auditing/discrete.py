"""The passes of an audit under additions, removals and swaps.

There is one pass for each stage of the engine. A last pass handles models that merge names which
the threat keeps apart. Rewrites are dealt with in `case_split.py`, which builds on this.
"""

from dataclasses import dataclass, replace

from scipy.sparse import csr_matrix

from unswayed.attacks.search.warm_start import DiscreteSearchSupport, WarmStartPool
from unswayed.auditing.chunks import AuditPass, Chunk
from unswayed.auditing.engine import Engine, Methods
from unswayed.auditing.stages import stage_passes
from unswayed.auditing.tracker import AuditTracker
from unswayed.perturbations.compile import SparseDiscreteSet
from unswayed.problems.base import Stage
from unswayed.problems.discrete import DiscreteProblem, DiscreteSetting

_RAW_NAMES_CHUNK_SIZE = 64


@dataclass(frozen=True)
class DiscreteAuditor:
    """Runs the engine on samples of one setting, whose threat has no rewrites."""

    setting: DiscreteSetting
    methods: Methods
    seed: int

    def passes(self) -> list[AuditPass]:
        """Return the passes of a whole audit."""
        raw_names = AuditPass("Attacking merged names", _RAW_NAMES_CHUNK_SIZE, self._run_raw_names)
        return [*stage_passes(self._run_stage), raw_names]

    def run_in_one_chunk(self, X: csr_matrix, tracker: AuditTracker) -> None:
        """Do a whole audit of the samples X at once, in this process."""
        chunk = Chunk(X, tracker, WarmStartPool())
        self.engine(chunk).run_all_stages()
        if tracker.is_open.any():
            self._run_raw_names(chunk)

    def engine(self, chunk: Chunk, verified_sets: SparseDiscreteSet | None = None) -> Engine:
        """Return an engine for a chunk. Its proofs cover `verified_sets`, if those are given."""
        problem = DiscreteProblem(self.setting, chunk.X, self.seed, verified_sets)
        support = DiscreteSearchSupport(problem, chunk.warm_starts)
        return Engine(problem, chunk.tracker, self.methods, support)

    def _run_stage(self, stage: Stage, chunk: Chunk) -> None:
        self.engine(chunk).run_stage(stage)

    def _run_raw_names(self, chunk: Chunk) -> None:
        """Audit the open samples again, with the model as a black box over raw names."""
        setting = self.setting.raw_names_setting
        if setting is not None:
            # Warm starts are in the model's features, and so of no use here.
            fresh_chunk = replace(chunk, warm_starts=WarmStartPool())
            replace(self, setting=setting).engine(fresh_chunk).run_all_stages()
