"""Explicit relations: a list of pairs of samples, or a successor function."""

from scipy.sparse import csr_matrix

from unswayed.auditing.engine import Engine, Methods
from unswayed.auditing.tables import TableThreat, audit_rows
from unswayed.auditing.threat_kinds.base import THREAT_KINDS, AuditRequest, ThreatKind
from unswayed.auditing.tracker import AuditTracker
from unswayed.data.arrays import has_names
from unswayed.errors import UnswayedError, warn
from unswayed.models.target import TargetModel
from unswayed.perturbations.explicit import ExplicitRelation
from unswayed.problems.explicit import ExplicitProblem
from unswayed.results.audit import AuditReport
from unswayed.threats import Threat
from unswayed.threats.explicit import MAX_NODES, is_explicit_relation
from unswayed.util.arrays import IndexArray
from unswayed.util.text import format_list


class ExplicitRelations(ThreatKind):
    """Audits over an `ExplicitSet`."""

    name = "explicit relation"

    def matches(self, request: AuditRequest) -> bool:
        return is_explicit_relation(request.threat)

    def audit(self, request: AuditRequest) -> AuditReport:
        model, table = request.model_and_table(rules=Threat())
        if model.encoder.domains:
            raise UnswayedError(
                "A list of pairs or a successor function needs features that are 0 or 1, and "
                f"{format_list(list(model.encoder.domains))} is not. Use [[change]] rules."
            )
        relation = ExplicitRelation(
            request.threat, table.names, takes_bits=not has_names(request.X)
        )

        def run_engine(
            target: TargetModel, rows: IndexArray, encoded: csr_matrix, tracker: AuditTracker
        ) -> None:
            samples = [frozenset(table.features(row)) for row in rows.tolist()]
            if not relation.may_change_any(samples):
                warn(
                    "No pair of the relation starts from a flagged malicious sample. Each pair "
                    "must hold two whole rows."
                )
            problem = ExplicitProblem(target, relation, samples)
            methods = Methods.registered_for(ExplicitProblem)
            Engine(problem, tracker, methods, shows_progress=True).run_all_stages()

        threat = TableThreat(
            rules=None,
            description=relation.describe(),
            size_limit_note=(
                f"Some unknown samples reach over {MAX_NODES:,} others, which are too many to try."
            ),
            run_engine=run_engine,
        )
        return audit_rows(model, table, threat, request.limits)


THREAT_KINDS.register(ExplicitRelations())
