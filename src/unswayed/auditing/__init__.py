"""How much of a model's detection survives a threat, with evidence for each row."""

from collections.abc import Sequence
from math import isfinite
from typing import Any, Literal

from unswayed.auditing.tables import audit_table
from unswayed.auditing.tracker import AUDIT_SECONDS, INTERRUPTED, ROW_SECONDS, TimeLimits
from unswayed.auditing.walking import Walk
from unswayed.errors import UnswayedError, warn
from unswayed.results.audit import AuditReport
from unswayed.results.ball_audit import BallReport
from unswayed.threats import Threat, ThreatLike
from unswayed.threats.explicit import RelationLike, is_explicit_relation
from unswayed.util.extras import require_torch


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    threat: ThreatLike | RelationLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    threshold: float | None = None,
    positive: object = None,
    row_time_limit: float = ROW_SECONDS,
    time_limit: float = AUDIT_SECONDS,
    seed: int = 0,
    xgboost_input: Literal["dense", "sparse"] | None = None,
) -> AuditReport | Any:
    """Call each malicious row missed, evaded (with a checked witness), proved or unknown.

    Under a ball all rows move. The model is then a torch module; X is a tensor or an array with
    class numbers in y, or a DataLoader; and the report has `error` and `robust_error`.

    Parameters
    ----------
    model : a Detector; a fitted estimator or Booster of scikit-learn, LightGBM or XGBoost; a torch
        module with one logit or two; an ONNX ModelProto; or a function
        from a batch of rows to their scores.
    X, y : rows of 0 and 1, as a Detector takes them. A Table brings its own `y`.
    threat : a preset's name, a path or a Threat; or a relation on whole rows, as a list of pairs
        or a successor function. Only our own models bring one.
    feature_names : for the columns of a bare matrix, and of a model that was fitted without names.
    threshold : rows above it are malicious. It is a probability where the model gives one. By
        default the model's own `predict` decides; a function or module is cut at 0.
    positive : the model's malicious class, if its name does not tell. A model without classes,
        such as a Booster, a module or a function, has the classes 0 and 1.
    row_time_limit, time_limit : seconds for one row and for all. What is open then is unknown.
    seed : decides the search's random starts.
    xgboost_input : the form of rows that XGBoost is given in use. An absent cell is 0 in "dense"
        rows and missing in "sparse" ones. By default it is the form of X; for a Table or lists of
        names, a proof must hold in each form that the model leaves open.

    After Ctrl-C the report holds what was found so far, and its `stopped` says so.
    """
    limits = TimeLimits(row_time_limit, time_limit)
    relation: Any = threat
    rules = (
        Threat()
        if is_explicit_relation(threat)
        else None
        if threat is None
        else Threat.load(relation)
    )
    own = getattr(model, "threat", None)
    report: AuditReport | BallReport
    if isinstance(chosen := rules or own, Threat) and chosen.ball:
        if any(value is not None for value in (feature_names, threshold, positive, xgboost_input)):
            raise UnswayedError(
                "feature_names, threshold, positive and xgboost_input mean nothing under a ball."
            )
        require_torch()
        from unswayed.auditing.ball import audit_module

        report = audit_module(model, X, y, chosen, limits, seed)
    else:
        # The command audits our own models without scikit-learn, which takes a second to load.
        from unswayed.adapters.dispatch import ModelOptions, adapt
        from unswayed.data.arrays import has_names

        options = ModelOptions(
            names=feature_names,
            threshold=check_threshold(threshold),
            positive=[] if positive is None else [positive],
            xgboost_input=xgboost_input,
        )
        subject, table = adapt(model, X, y, rules, options)
        moves: Threat | Walk = rules or subject.threat or Threat()
        if is_explicit_relation(threat):
            moves = Walk(relation, table.names, is_bare=not has_names(X))
        report = audit_table(subject, table, moves, limits, seed)
    if report.stopped == "interrupted":
        warn(INTERRUPTED)
    return report


def check_threshold(threshold: float | None) -> float | None:
    if threshold is not None and not isfinite(threshold):
        raise UnswayedError(f"The threshold must be a finite number, not {threshold}.")
    return threshold
