"""The named columns of a pipeline that starts with a DictVectorizer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from unswayed.adapters.libraries.names.pipeline import NamedPipeline
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.threats import Threat


def over_vocabulary(model: Any, steps: list[Any], table: Table, threat: Threat) -> NamedPipeline:
    """Return the model with a column for each name that its vectorizer knows.

    The vectorizer spells the category "UPX" of the name "packer" as "packer=UPX". Where the data or
    a `[[change]]` rule shows "packer" to be a name, it becomes one categorical column.
    """
    vocabulary, separator = steps[0].vocabulary_, steps[0].separator
    if not all(isinstance(entry, str) for entry in vocabulary):
        raise UnswayedError("The DictVectorizer has keys that are not strings. Fit it on names.")
    in_table = set(table.names)
    spelt_out = {name for entry in in_table for name, _ in splits(entry, separator)}

    def takes_categories(name: str) -> bool:
        if name in (table.categories or ()):
            return True
        if name in vocabulary or name in spelt_out:
            return False
        return name in in_table or bool(threat.changes_of(name))

    names = []
    categories = defaultdict(list)
    for entry in steps[0].feature_names_:
        readings = [pair for pair in splits(entry, separator) if takes_categories(pair[0])]
        for name, category in readings:
            names.append(name)
            categories[name].append(category)
        if (
            not readings
            or entry in in_table
            or entry in threat.listed_names
            or _is_added(entry, threat)
        ):
            names.append(entry)
    return NamedPipeline(
        model=model, steps=steps, names=list(dict.fromkeys(names)), categories=dict(categories)
    )


def splits(entry: str, separator: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read an entry of the vocabulary as a name and its category."""
    position = entry.find(separator)
    while position >= 0:
        yield entry[:position], entry[position + len(separator) :]
        position = entry.find(separator, position + 1)


def _is_added(entry: str, threat: Threat) -> bool:
    """Return whether [add] spells out an entry, and so means it as a name of its own."""
    return threat.add is not None and entry in threat.add.features
