"""From a model file and labelled tables to a report."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from unswayed.adapters.model_files import is_own_model, load_foreign_model
from unswayed.auditing import check_threshold
from unswayed.auditing.tables import audit_table
from unswayed.auditing.tracker import TimeLimits
from unswayed.data.expected import ExpectedColumns
from unswayed.data.formats.names import read_feature_names
from unswayed.data.readers import format_of, read_tables
from unswayed.data.rows import ReadOptions
from unswayed.errors import UnswayedError
from unswayed.modelfile import holds_image_classifier, read_model
from unswayed.models.target import TargetModel
from unswayed.results.audit import AuditReport
from unswayed.threats import Threat
from unswayed.util.cluster import Cluster

_NAMELESS = "svmlight", "npz", None


def is_audit_of_ball(model: Path, threat: Threat | None) -> bool:
    """The model decides. A threat of the other kind is refused."""
    takes_images = is_own_model(model) and holds_image_classifier(model)
    if threat and takes_images != bool(threat.ball):
        raise UnswayedError(
            f"{model} classifies images. Its threat is a ball, such as linf:0.3."
            if takes_images
            else f"{model} is no image classifier from `train`, and the threat is a ball. Use a "
            "logical threat, such as add. Audit a torch module of your own from Python."
        )
    return takes_images


def check_gate(option: str, limit: float | None) -> None:
    if limit is not None and not 0 <= limit <= 1:
        raise UnswayedError(f"{option} must lie from 0 to 1 (5% is 0.05), and is {limit}.")


def audit(
    model: Path,
    data: Sequence[Path],
    options: ReadOptions,
    rules: Threat | None,
    *,
    threshold: float | None,
    xgboost_input: Any,
    is_gated: bool,
    limits: TimeLimits,
    seed: int,
    cluster: Cluster | None,
) -> tuple[AuditReport, int]:
    """The report, and how many rows were unreadable."""
    threshold = check_threshold(threshold)
    names = read_feature_names(options.feature_names) if options.feature_names else None
    with redirect_stdout(sys.stderr):  # LightGBM prints its warnings
        foreign = load_foreign_model(model)
        if foreign is None:
            stored = read_model(model)
            subject = TargetModel.from_detector_model(stored.model, threshold, stored.history)
            rules, known = rules or stored.model.threat, stored.model.vocabulary
            if xgboost_input:
                raise UnswayedError(f"{model} is no XGBoost model. Leave out --xgboost-input.")
            if names is not None and all(format_of(p) not in _NAMELESS for p in data):
                raise UnswayedError(f"{model} has its own names. Leave out --feature-names.")
        elif (rules := rules or getattr(foreign, "own_threat", None)) is None:
            raise UnswayedError(f"{model} brings no threat. Name one, as in --threat add.")
        else:
            from unswayed.adapters.dispatch import model_feature_names

            known = names or model_feature_names(foreign)
        # Which of its columns the model reads is checked later, so that the report can say so.
        table, unreadable = read_tables(data, options, expected=[ExpectedColumns(known)])
        if is_gated and 1 not in table.y:
            raise UnswayedError("--max-robust-fnr needs malicious rows, and no row is labelled so.")
        if foreign is not None:
            from unswayed.adapters.dispatch import ModelOptions, adapt

            about = ModelOptions(
                names=names,
                threshold=threshold,
                positive=options.positive,
                xgboost_input=xgboost_input,
                is_ordered=False,
            )
            subject, table = adapt(foreign, table, None, rules, about)
        return audit_table(subject, table, rules, limits, seed, cluster), unreadable
