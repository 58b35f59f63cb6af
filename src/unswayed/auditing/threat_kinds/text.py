"""Words that are appended to raw text. The model decides that a threat is of this kind."""

import sys
from typing import Any

from unswayed.auditing.threat_kinds.base import (
    THREAT_KINDS,
    AuditRequest,
    ThreatKind,
)
from unswayed.results.audit import AuditReport


def is_text_audit(model: Any, threat: object) -> bool:
    """Return whether a model is to be audited under appended words."""
    # A model cannot hold a vectorizer unless this module is loaded, and loading it is slow.
    if "sklearn.feature_extraction.text" not in sys.modules:
        return False
    from unswayed.adapters.libraries.text.dispatch import attacks_text

    return attacks_text(model, threat)


class AppendedText(ThreatKind):
    """Audits over `AppendedWords`. It takes every text model, and refuses any other rules."""

    name = "text"
    priority = 10

    def matches(self, request: AuditRequest) -> bool:
        return is_text_audit(request.model, request.threat)

    def audit(self, request: AuditRequest) -> AuditReport:
        from unswayed.adapters.libraries.text.dispatch import adapt_text
        from unswayed.auditing.text import audit_texts, check_text_threat

        threat = check_text_threat(request.threat)
        options = request.model_options
        model, data = adapt_text(request.model, request.X, request.y, threat, options)
        return audit_texts(model, data, threat, request.limits, request.seed)


THREAT_KINDS.register(AppendedText())
