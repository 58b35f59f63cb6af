"""Deciding which features a detector is fitted on as numbers or categories.

The decision is stored with the detector, and its certificates hold only within these domains.
"""

from collections.abc import Collection, Sequence

import numpy as np

from unswayed.data.domains import changed_codes, table_domains
from unswayed.data.table import Table, has_values
from unswayed.data.unread_text import longest_text, text_column_advice
from unswayed.errors import UnswayedError, warn
from unswayed.models.domain_check import check_categories
from unswayed.threats import Threat
from unswayed.threats.counts import is_movable_count
from unswayed.threats.domains import MAX_EXACT_INTEGER, Domain, Domains, Value
from unswayed.threats.patterns import matches
from unswayed.training.trees.screening import MIN_SAMPLES_PER_LEAF
from unswayed.util.text import format_list, quote

_KINDS_BY_WIDTH = ("binary", "numeric", "categorical")


def fit_domains(
    tables: Sequence[Table], threat: Threat, numeric: Collection[str] = ()
) -> dict[str, Domain]:
    """Return the domains of the first table's features, in sorted order, judging by all the tables.

    `numeric` holds the names and patterns of features that the user declares to be numeric.
    """
    names = tables[0].names
    if not (numeric or threat.change or any(map(has_values, tables))):
        return {}
    for pattern in numeric:
        if not any(matches(pattern, name) for name in names):
            warn(
                f"The numeric feature {quote(pattern)} matches no feature of the data. Check the "
                "spelling."
            )
    found = [table_domains(table, threat, numeric) for table in tables]
    domains = {}
    for name in sorted(set(names).intersection(set().union(*found))):
        kinds = [each[name].kind for each in found if name in each]
        domains[name] = Domain(max(kinds, key=_KINDS_BY_WIDTH.index))
    for table in tables:
        codes = domains.keys() & changed_codes(table, threat, numeric)
        domains |= dict.fromkeys(codes, Domain("categorical"))
        check_categories(table, domains)
    _refuse_unread_text(tables[0], threat)
    _refuse_counts_of_words(domains, threat)
    _keep_swappable_features_plain(domains, threat)
    if listed := sorted(domains.keys() & threat.listed_names):
        warn(
            f"The threat's swaps and rewrites name {format_list(listed)}, but they apply only to "
            "0/1 features. Write a [[change]] rule for a number or a category."
        )
    return domains | _categorical_domains(tables[0], domains)


def _refuse_unread_text(table: Table, threat: Threat) -> None:
    """Refuse text where the threat expects words, since each whole text would be one category."""
    column = longest_text(
        (name, text)
        for name, texts in (table.categories or {}).items()
        if is_movable_count(threat, name)
        for text in texts
    )
    if column is not None:
        raise UnswayedError(
            f"Under this threat a detector reads words, but each cell of {quote(column)} would be "
            f"one category. {text_column_advice(column)} If it does hold categories, start its "
            "name with @."
        )


def _refuse_counts_of_words(domains: Domains, threat: Threat) -> None:
    """Refuse numbers that respelling would move, since only 0/1 features have a normal form."""
    numbers = (name for name, domain in domains.items() if domain.kind == "numeric")
    if counts := [name for name in numbers if is_movable_count(threat, name)]:
        raise UnswayedError(
            f"Under this threat a detector reads each word as present or absent, but "
            f"{format_list(counts, 3)} holds other numbers. Give --binarize (in Python, X > 0). If "
            "a column is not a word, start its name with @."
        )


def _keep_swappable_features_plain(domains: dict[str, Domain], threat: Threat) -> None:
    """Drop the domains of 0/1 features with gaps that a swap or a rewrite can change.

    Those need their normal form, whose column cannot hold a missing value.
    """
    swappable = [
        name
        for name, domain in domains.items()
        if domain.kind == "binary"
        and (threat.has_second_spelling(name) or threat.normal_form(name) in threat.touched_groups)
    ]
    for name in swappable:
        del domains[name]
    if swappable:
        warn(
            f"The threat can swap or rewrite {format_list(swappable, 3)}, so a missing value there "
            "is read as 0, and its sample gets no certificate. Fill in those cells to get one."
        )


def _categorical_domains(table: Table, domains: Domains) -> dict[str, Domain]:
    """List the categories that are frequent enough for a tree to tell them from unseen ones."""
    listed = {}
    for column, name in enumerate(table.names):
        if name not in domains or domains[name].kind != "categorical":
            continue
        cells = table.X[:, column].data
        codes, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        own = Domain("numeric")
        if table.categories and name in table.categories:
            own = Domain("categorical", tuple(table.categories[name]))
        categories = [own.value_of(code) for code in codes[counts >= MIN_SAMPLES_PER_LEAF].tolist()]
        listed[name] = Domain(
            "categorical", tuple(sorted(filter(_gets_code, categories), key=repr))
        )
    return listed


def _gets_code(category: Value) -> bool:
    """Return whether a category is listed. The number 0 always has the code 0.

    A number that may have been rounded stays unlisted. Whether a table rounds it depends on the
    other samples in it, and a sample's score must not.
    """
    return isinstance(category, str) or 0 < abs(category or 0) < MAX_EXACT_INTEGER
