"""Threats on tables: rules on named 0/1 features, numbers and categories, or a linf ball."""

from unswayed.auditing.tables import audit_table
from unswayed.auditing.threat_kinds.base import THREAT_KINDS, AuditRequest, ThreatKind
from unswayed.results.audit import AuditReport
from unswayed.threats import Threat


class DiscreteThreats(ThreatKind):
    """Audits over a `DiscreteSet` or a `ValueSet`. It takes what no other kind has matched."""

    name = "discrete"
    priority = 1000

    def matches(self, request: AuditRequest) -> bool:
        return True

    def audit(self, request: AuditRequest) -> AuditReport:
        model, table = request.model_and_table(request.threat)
        threat = request.threat or model.threat or Threat()
        return audit_table(model, table, threat, request.limits, request.seed)


THREAT_KINDS.register(DiscreteThreats())
