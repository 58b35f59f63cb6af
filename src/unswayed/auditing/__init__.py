"""How much of a model's detection survives a threat, with evidence for each row."""

from collections.abc import Sequence
from typing import Any

from unswayed.auditing.rows import audit_table
from unswayed.errors import UnswayedError
from unswayed.results import AuditReport
from unswayed.threats import Threat, ThreatLike


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    threat: ThreatLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
) -> AuditReport:
    """Call each malicious row missed, evaded (with a checked witness), proved or unknown.

    `model` is a fitted Detector, and X is taken as by it. A Table brings its own `y`. Without
    `threat`, the model's own is used.
    """
    # The command audits without scikit-learn, which takes over a second to load.
    from unswayed.data.arrays import as_table, labelled
    from unswayed.detector import Detector

    if not isinstance(model, Detector):
        raise UnswayedError(f"Only a Detector can be audited so far, not {type(model).__name__}.")
    table = model._table(X) if feature_names is None else as_table(X, feature_names, "audit")
    if y is not None:
        table = labelled(table, y, model.classes_)
    scorer = model._fitted().scorer
    return audit_table(scorer, table, scorer.threat if threat is None else Threat.load(threat))
