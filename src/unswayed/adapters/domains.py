"""Deciding the domain of each of a model's columns: 0/1, numeric or categorical.

The evidence comes from the data, the model, the threat and the user. A column is a plain 0/1
feature only if none of them says otherwise.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import count
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.estimators.categories import binary_codes
from unswayed.adapters.inputs import InputConverter
from unswayed.data.domains import is_declared_numeric, is_swapped, table_domains
from unswayed.data.parsing.cells import is_missing
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.threats.counts import is_movable_count, respells_words
from unswayed.threats.domains import NUMERIC, Domain
from unswayed.util.arrays import index_map
from unswayed.util.text import format_list, quote

_MAX_EXACT_FLOAT32 = 2**24
_TYPES_IN_FILES = str, Integral, float, np.bool_, type(None)


class ModelDomains(NamedTuple):
    """The domains of a model's columns, and any reason why they allow no proof."""

    domains: dict[str, Domain]
    unverifiable_reason: str | None = None


def find_domains(
    features: Sequence[str],
    table: Table,
    threat: Threat,
    kinds: ColumnKinds,
    form: InputConverter | None,
    numeric: Collection[str],
    codes_bits: bool,
) -> ModelDomains:
    """Return the domain of each of a model's `features` that is not a plain 0/1 feature.

    `numeric` holds the user's patterns. `codes_bits` says whether the adapter gives 0 and 1 their
    codes in a column whose categories are spellings of them, such as "no" and "yes".
    """
    in_data = table_domains(table, Threat())
    binarized = table.provenance.binarized if table.provenance else frozenset()
    frame_categories = form.frame_categories if form else {}
    has_evidence = in_data or frame_categories or kinds.numeric or kinds.categories or kinds.text
    if not (has_evidence or threat.change or threat.ball or numeric):
        return ModelDomains({})
    table_columns = index_map(table.names)
    domains = {}
    incomplete = []
    misread = set()
    unsettled = []
    # If one word is counted, all are, although a rare one may occur at most once in each sample.
    numbers = [name for name, domain in in_data.items() if domain is NUMERIC]
    numbers += [features[column] for column in kinds.numeric if features[column] not in binarized]
    counts_words = any(is_movable_count(threat, name) for name in numbers)
    for column, name in enumerate(features):
        domain = in_data.get(name)
        holds_text = domain is not None and domain.kind == "categorical"
        known = [*kinds.categories.get(column, ()), *frame_categories.get(column, ())]
        is_number = column in kinds.numeric and name not in binarized
        is_settled = domain is NUMERIC or is_declared_numeric(name, threat, numeric)
        if counts_words and is_movable_count(threat, name) and not (known or name in binarized):
            is_number = True
        elif is_number and not is_settled and is_swapped(name, threat):
            # As a number it would escape the swaps, and as a 0/1 feature it could not rise above 1.
            unsettled.append(name)
            is_number = False
        if known and threat.changes_of(name):
            is_number = False  # As a category it can take any value, which covers both readings.
        is_number |= is_declared_numeric(name, Threat(), numeric)
        is_named = is_declared_numeric(name, threat, ())
        are_numbers = all(isinstance(category, Real) for category in known)
        is_binary = are_bits(known) and (are_numbers or codes_bits)
        is_coded = bool(known) and not (is_number and are_numbers)
        is_coded &= is_named or domain is NUMERIC or not is_binary
        table_column = table_columns.get(name)
        if form is None and column in kinds.expects_none and _has_gaps(table, table_column):
            misread.add(name)
        if holds_text or is_coded:
            own = _values_held(table, table_column, domain)
            _check_spelling(name, own, known)
            if form is None and _may_be_misread(table, table_column, own, known):
                misread.add(name)
            is_strict = column in kinds.refuses_unseen
            accepted = kinds.categories.get(column, ()) if is_strict else known
            categories = _joined(own, accepted)
            if threat.changes_of(name) and not is_strict:
                unseen = unseen_category(categories)
                categories += unseen
                if column in kinds.categories and not unseen:
                    incomplete.append(name)
            refuses_zero = is_strict and 0 not in accepted
            domains[name] = Domain("categorical", tuple(categories), refuses_zero=refuses_zero)
        elif is_number or is_named or domain is NUMERIC:
            domains[name] = Domain("numeric", integer=column in kinds.integer)
        elif domain:
            domains[name] = domain
    if unsettled:
        return ModelDomains(domains, unsettled_reason(unsettled))
    if misread:
        reason = (
            f"the model has categories of {format_list(sorted(misread))} that reading a file may "
            "change, such as None, a float32 number, a date, or a text with spaces around it or "
            "spelt like a missing value. Audit a DataFrame from Python"
        )
        return ModelDomains(domains, reason)
    return ModelDomains(domains, _why_unverifiable(features, table, threat, kinds, incomplete))


def check_reads_presence(
    encoder: FeatureEncoder, table: Table, threat: Threat, numeric: Collection[str]
) -> None:
    """Refuse numbers and categories in features that a model maps to 0/1 columns by their names."""
    names = [*table_domains(table, threat, numeric)]
    if threat.change or threat.ball or numeric:
        names += [name for name in encoder.features if is_declared_numeric(name, threat, numeric)]
    read = [n for n in names if n not in encoder.domains and encoder.column_of(n) is not None]
    if read:
        raise UnswayedError(
            f"The model reads {format_list(sorted(set(read)))} as present or absent, but the data, "
            "the threat or --numeric has other values there. Give --binarize (in Python, X > 0), "
            "and move such features with [add] and [remove]."
        )


def unsettled_reason(names: list[str]) -> str:
    """Say why nothing is proved if only the model shows a swappable feature to be a number."""
    return (
        f"the model reads {format_list(names)} as a number, while the samples have only 0 and 1 "
        "there and the threat has swaps or rewrites for it. If it is a number, which those do not "
        "move, give --numeric"
    )


def are_bits(categories: Sequence[Any]) -> bool:
    """Return whether all the categories, apart from a missing value, stand for 0 or 1."""
    distinct = _joined((), categories, keep_zero=True)
    codes = binary_codes(distinct)
    return codes is not None and int(np.isfinite(codes).sum()) == len(distinct)


def _values_held(table: Table, column: int | None, domain: Domain | None) -> list[Any]:
    """Return the distinct values, besides 0 and missing ones, that a table has in one column."""
    cells = table.X.data[table.X.indices == column]
    return list(map((domain or NUMERIC).value_of, np.unique(cells[~np.isnan(cells)])))


def _joined(first: Sequence[Any], second: Iterable[Any], keep_zero: bool = False) -> list[Any]:
    """Return `first` and then what is new in `second`, without missing values or the number 0."""
    joined = list(first)
    seen = {category for category in first if isinstance(category, Hashable)} | {None}
    for category in second:
        category = category.item() if isinstance(category, np.str_ | np.number) else category
        if category not in seen and category == category and (keep_zero or category != 0):
            seen.add(category)
            joined.append(category)
    return joined


def _check_spelling(name: str, own: Sequence[Any], known: Sequence[Any]) -> None:
    """Refuse data that has only numbers where the model has only text, or the other way round."""
    own_types, known_types = _types(own), _types(known)
    if len(own_types) == len(known_types) == 1 and own_types != known_types:
        raise UnswayedError(
            f"The model's categories of {quote(name)} are {known_types.pop()}, but the data "
            f"holds {own_types.pop()} there, such as {format_list(own, 3)}. Give them in the "
            "model's form, for example in a DataFrame or as the `values` of JSON Lines. A column "
            "of numbers needs no --categorical, which reads it as text."
        )


def _may_be_misread(
    table: Table, column: int | None, own: Sequence[Any], known: Sequence[Any]
) -> bool:
    """Return whether a reader may have turned a model's category into another value.

    It may have stripped a text, taken it to be missing, or read a float32 number as a float64. No
    reader keeps other types, such as bytes, so any new value could be a category of such a type.
    """
    listed = set(_joined((), known))
    new = [value for value in own if not (isinstance(value, Hashable) and value in listed)]
    if new and not all(isinstance(category, _TYPES_IN_FILES) for category in known):
        return True
    numbers = [value for value in new if isinstance(value, Real)]
    with np.errstate(over="ignore"):
        narrowed = np.array(numbers, np.float32).tolist()
    if not {category for category in listed if isinstance(category, float)}.isdisjoint(narrowed):
        return True
    has_gaps = _has_gaps(table, column)
    unseen = (text for text in known if isinstance(text, str) and text not in own)
    return any(
        has_gaps if is_missing(text.strip()) else text.strip() in own and text.strip() not in known
        for text in unseen
    )


def _has_gaps(table: Table, column: int | None) -> bool:
    return bool(np.isnan(table.X.data[table.X.indices == column]).any())


def _types(categories: Sequence[Any]) -> set[str]:
    """Return which of "text" and "numbers" occur among the categories."""
    present = (category for category in categories if isinstance(category, str | Real))
    return {"text" if isinstance(c, str) else "numbers" for c in present if c == c}


def unseen_category(categories: Sequence[Any]) -> list[Any]:
    """Return a list with one new category like the others, or an empty one if none can be made."""
    if all(isinstance(category, Real) for category in categories):
        after_last = max([0, *categories]) + 1
        # A larger code could become one of the others when it is rounded to float32.
        candidates = count(int(after_last) if after_last < _MAX_EXACT_FLOAT32 else 1)
        return [next(code for code in candidates if code not in categories)]
    if not all(isinstance(category, str | Real) for category in categories):
        return []
    taken = set(categories)
    names = (f"unseen{number or ''}" for number in count())
    return [next(name for name in names if name not in taken)]


def _why_unverifiable(
    features: Sequence[str], table: Table, threat: Threat, kinds: ColumnKinds, incomplete: list[str]
) -> str | None:
    if incomplete:
        return f"the categories that {format_list(incomplete)} could take cannot be listed"
    if kinds.text and respells_words(threat):
        return "the model splits a text into words, which an audit of its columns does not respell"
    texts = [features[column] for column in kinds.text] if threat.add else []
    if texts := list(filter(threat.can_add, texts)):
        return (
            f"the model splits {format_list(texts)} into words, which an audit of its columns does "
            "not add. To attack the text, use [add] with every other column under `except`. To "
            "attack the other columns, put the text there"
        )
    converted = table.provenance.converted if table.provenance else frozenset()
    lookups = (column for column, known in kinds.categories.items() if not are_bits(known))
    if changed := sorted(converted.intersection(features[column] for column in lookups)):
        return f"the model was not given the samples' own categories in {format_list(changed)}"
    return None
