"""Auditing Unswayed's own `Detector` without a conversion.

A Detector computes its scores with the very arrays that the verifiers bound, so there is nothing to
convert and nothing for the fidelity check to test. This module decides when that holds. In every
other case, as for a subclass that overrides a method, the Detector goes through its adapter and
through the check like any other model.
"""

from dataclasses import replace
from typing import Any

from unswayed.adapters.classes import Classes, class_word
from unswayed.adapters.context import ModelOptions, Wrappers
from unswayed.adapters.detector_domains import detector_target
from unswayed.adapters.estimators.components import first_overridden_method
from unswayed.adapters.own_classes import is_detector
from unswayed.adapters.samples import with_user_labels
from unswayed.data.arrays import as_table
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel
from unswayed.threats import Threat
from unswayed.threats.domains import NUMERIC
from unswayed.util.text import quote


def adapt_detector(
    detector: Any, X: Any, y: Any, options: ModelOptions, threat: Threat | None = None
) -> tuple[TargetModel, Table]:
    """Return the target and the table for a Detector without wrappers or overridden methods.

    `threat` is that of the audit, if it is not the detector's own.
    """
    bundle = detector._fitted()
    benign, malicious = detector.classes_
    if class_word(benign) in map(class_word, options.positive):
        raise UnswayedError(
            f"This Detector certifies the class {quote(malicious)}, and `positive` names "
            "the other. Leave it out, or fit the Detector with 1 for the malicious samples."
        )
    table = as_table(X, options.names or bundle.model.vocabulary, "Detector", keep_values=True)
    target = detector_target(bundle, table, threat, options.threshold, options.numeric)
    if y is not None:
        table = with_user_labels(table, y, detector.classes_, options.positive)
    return target, table


def is_unchanged_detector(model: Any, wrappers: Wrappers, classes: Classes) -> bool:
    """Return whether the model is a Detector whose verdicts its wrappers pass on unchanged."""
    return (
        is_detector(model)
        and not first_overridden_method(wrappers.outer)
        and wrappers.threshold is None
        and classes.sign > 0
    )


def wrapped_detector_target(
    detector: Any, wrappers: Wrappers, encoder: FeatureEncoder, threshold: float | None
) -> TargetModel | None:
    """Return the target for a Detector that `is_unchanged_detector` accepts.

    `encoder` produces the columns that the Detector is given. The result is None if the Detector
    merges those columns further, which one encoder cannot express.
    """
    bundle = detector._fitted()
    model = bundle.model
    # Only a numeric domain covers whatever the audit's data may hold.
    is_covered = all(domain == NUMERIC for domain in model.domains.values())
    if wrappers.normalizer is None and encoder.features == model.vocabulary and is_covered:
        return TargetModel.from_detector_model(model, threshold, bundle.history)
    if model.threat.naming or model.threat.swap or model.values:
        return None
    outer_name = dict(zip(model.vocabulary, encoder.features, strict=True))
    features = [outer_name[feature] for feature in model.features]
    target = TargetModel.from_detector_model(model, threshold)
    return replace(target, encoder=replace(encoder, features=features))
