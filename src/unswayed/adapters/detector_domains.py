"""Fitting the domains of one of our detectors to the data and the threat of an audit.

The command uses this module for a model file of our own, so it does not import scikit-learn.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from unswayed.data.domains import changed_codes, is_declared_numeric, table_domains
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
    replace(bundle.expected_columns, used_features=()).check_table(table)
    check_changed_codes(model.encoder, table, threat, numeric)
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


def check_changed_codes(
    encoder: FeatureEncoder, table: Table, threat: Threat, numeric: Collection[str]
) -> None:
    """Refuse pandas categories that the threat changes, if the detector reads them as numbers."""
    for name in changed_codes(table, threat, numeric):
        is_categorical = encoder.domains.get(name, NUMERIC).kind == "categorical"
        if encoder.column_of(name) is not None and not is_categorical:
            raise UnswayedError(
                f"The detector reads {quote(name)} as a number, but here it holds pandas "
                "categories, which [[change]] may move to any other. Fit the detector on these "
                "categories and under this threat, or declare the column a number with numeric=."
            )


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
