"""Deciding which features of a table are numbers or categories, and not just 0 or 1."""

from collections.abc import Collection

import numpy as np

from unswayed.data.table import Table
from unswayed.threats import Threat
from unswayed.threats.domains import BINARY_WITH_GAPS, NUMERIC, Domain
from unswayed.threats.patterns import matches
from unswayed.threats.signers import refuse_signer_as_category


def table_domains(table: Table, threat: Threat, numeric: Collection[str] = ()) -> dict[str, Domain]:
    """Return the domain of each column of a table that is not a plain 0/1 feature.

    A column that holds categories is categorical. Any other is numeric if it holds a number besides
    0 and 1, or if `is_declared_numeric` says so.
    """
    X = table.X
    is_missing = np.isnan(X.data)
    n_columns = len(table.names)
    has_gaps = np.bincount(X.indices[is_missing], minlength=n_columns) > 0
    is_numeric = np.bincount(X.indices[(X.data != 1) & ~is_missing], minlength=n_columns) > 0
    if threat.change or threat.ball or numeric:
        is_numeric |= [is_declared_numeric(name, threat, numeric) for name in table.names]
    domains = {
        table.names[column]: NUMERIC if is_numeric[column] else BINARY_WITH_GAPS
        for column in np.flatnonzero(is_numeric | has_gaps)
    }
    for name, categories in (table.categories or {}).items():
        refuse_signer_as_category(name, categories)
        domains[name] = Domain("categorical", tuple(categories))
    return domains


def is_declared_numeric(name: str, threat: Threat, numeric: Collection[str]) -> bool:
    """Return whether the threat, or one of the patterns in `numeric`, makes a feature numeric."""
    if threat.ball or threat.changes_of(name):
        return True
    return any(matches(pattern, name) for pattern in numeric)


def changed_codes(table: Table, threat: Threat, numeric: Collection[str]) -> list[str]:
    """Return the pandas categories of numbers that `[[change]]` may move to any other category.

    The table holds them as plain numbers. Those that `numeric` declares to be numbers are left out.
    """
    coded = table.provenance.coded if table.provenance else ()
    changed = filter(threat.changes_of, coded)
    return sorted(name for name in changed if not is_declared_numeric(name, Threat(), numeric))


def is_swapped(name: str, threat: Threat) -> bool:
    """Return whether a swap or a rewrite would apply to a feature, if it were 0 or 1."""
    if threat.ball:
        return False
    return threat.has_second_spelling(name) or threat.normal_form(name) in threat.touched_groups
