"""Auditing Unswayed's own `Detector` without a conversion.

A Detector computes its scores with the very arrays that the verifiers bound, so there is nothing to
convert and nothing for the fidelity check to test. This module decides when that holds. In every
other case, as for a subclass that overrides a method, the Detector goes through its adapter and
through the check like any other model.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from unswayed.adapters.classes import Classes, class_word
from unswayed.adapters.context import ModelOptions, Wrappers
from unswayed.adapters.estimators.components import first_overridden_method
from unswayed.adapters.own_classes import is_detector
from unswayed.adapters.samples import with_user_labels
from unswayed.data.arrays import as_table
from unswayed.data.domains import is_declared_numeric, table_domains
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.plain_flips import possible_flips
from unswayed.models.target import TargetModel
from unswayed.threats import Threat
from unswayed.threats.budgets import without_budgeted_rules
from unswayed.threats.domains import BINARY_WITH_GAPS, NUMERIC, Domain
from unswayed.util.text import format_list, quote

_REMEDY = (
    "Give --binarize and a threat that moves only 0/1 features, or train the detector on these "
    "values and under this threat."
)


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


def detector_target(
    bundle: ModelBundle,
    table: Table,
    threat: Threat | None,
    threshold: float | None,
    numeric: Collection[str] = (),
) -> TargetModel:
    """Return the target for auditing one of our detectors on a table, under a threat or its own.

    The data, the threat and `numeric` may show a feature to be numeric that was 0 or 1 in the fit.
    The audit then treats it as a number, which the detector reads as present if it is above 0.

    Raises
    ------
    UnswayedError
        If the detector reads such a feature together with its aliases, or if a feature that it
        reads as a number or as 0/1 holds categories.
    """
    model = bundle.model
    threat = threat or model.threat
    # The threat can also move a feature that this table lacks.
    found = {
        name: NUMERIC
        for name in {*model.vocabulary, *model.features}
        if is_declared_numeric(name, threat, numeric)
    } | table_domains(table, threat, numeric)
    for name in model.domains:
        found.setdefault(name, BINARY_WITH_GAPS)
    domains = dict(model.domains)
    for name, domain in sorted(found.items()):
        if name in model.domains:
            domains[name] = _widened(name, model.domains[name], domain, table)
        elif (column := model.encoder.column_of(name)) is not None:
            if model.encoder.canonicalizer.has_second_spelling(name):
                raise UnswayedError(
                    f"The detector reads {quote(name)} as a 0/1 feature, together with its "
                    f"aliases, but here it is a number, a category or missing. {_REMEDY}"
                )
            domains[model.features[column]] = _widened(name, BINARY_WITH_GAPS, domain, table)
    target = TargetModel.from_detector_model(model, threshold, bundle.history, domains)
    return replace(target, notes=(*target.notes, *_notes_on_changed_aliases(model, threat)))


def _notes_on_changed_aliases(model: DetectorModel, threat: Threat) -> list[str]:
    """Say so if a `[[change]]` rule might name an alias of a feature that cannot be added."""
    if not threat.change:
        return []
    swaps = model.encoder.canonicalizer
    merged = list(filter(swaps.has_second_spelling, model.plain_features))
    changes = Threat(naming=swaps.naming, swap=swaps.swap, change=threat.change)
    can_set, _ = possible_flips(changes, [[feature] for feature in merged])
    unbudgeted = without_budgeted_rules(threat)
    names = [name for name in compress(merged, can_set) if not unbudgeted.can_add(name)]
    if not names:
        return []
    return [
        f"A [[change]] rule may also match other spellings of {format_list(names, 3)}. The audit "
        "treats those as the 0/1 features that the detector takes them for, and does not apply the "
        "rule to them."
    ]


def _widened(name: str, fitted: Domain, found: Domain, table: Table) -> Domain:
    """Return a domain that covers both, and keeps the codes of the fitted categories."""
    if fitted.kind == "categorical":
        values: Iterable[Any] = found.categories
        if found.kind != "categorical" and name in table.names:
            values = map(NUMERIC.value_of, np.unique(table.X[:, table.names.index(name)].data))
        further = (value for value in values if value is not None and value != 0)
        return Domain("categorical", tuple(dict.fromkeys([*fitted.categories, *further])))
    if found.kind == "categorical":
        raise UnswayedError(
            f"The detector reads {quote(name)} as a number, but it holds categories such as "
            f"{format_list(found.categories, 3)}. Correct those cells, or train a detector on them."
        )
    return NUMERIC if NUMERIC in (fitted, found) else fitted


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
