"""Any threat on tables, for a pipeline that starts with a DictVectorizer or a FeatureHasher."""

import sys
from dataclasses import replace
from typing import Any

from unswayed.auditing.threat_kinds.base import THREAT_KINDS, AuditRequest, ThreatKind
from unswayed.results.audit import AuditReport
from unswayed.results.ball_audit import BallReport
from unswayed.threats import Threat


def takes_names(model: Any) -> bool:
    """Return whether a model turns the names in each sample into columns by itself."""
    # A model cannot hold such a step unless this package is loaded, and loading it is slow.
    if "sklearn.feature_extraction" not in sys.modules:
        return False
    from unswayed.adapters.libraries.names.dispatch import starts_with_names

    return starts_with_names(model)


class ThreatsOnNames(ThreatKind):
    """Gives the model and the samples named columns, and passes them on to another kind."""

    name = "names"
    priority = 10

    def matches(self, request: AuditRequest) -> bool:
        return request.threat is not None and takes_names(request.model)

    def audit(self, request: AuditRequest) -> AuditReport | BallReport:
        from unswayed.adapters.libraries.names.dispatch import with_named_columns

        rules = request.threat if isinstance(request.threat, Threat) else None
        model, table = with_named_columns(request.model, request.X, rules, request.model_options)
        on_columns = replace(request, model=model, X=table)
        return next(kind for kind in THREAT_KINDS if kind.matches(on_columns)).audit(on_columns)


THREAT_KINDS.register(ThreatsOnNames())
