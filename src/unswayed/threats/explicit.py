"""Relations that are given one step at a time: as pairs, or as a successor function."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.util.text import quoted

Node = Any
"""Any hashable value."""
Successor = Callable[[Any], Iterable[Any]]
RelationLike = Successor | Iterable[tuple[Any, Any]]

# Reachability is PSPACE-hard (Observation 3), so exact work stops here.
MAX_NODES = 1 << 16


def is_explicit_relation(source: object) -> bool:
    return callable(source) or (
        isinstance(source, Iterable) and not isinstance(source, str | Mapping)
    )


def as_node(value: Any) -> Node:
    """A collection of names becomes a frozenset, and any other sequence a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Set):
        return frozenset(value)
    if isinstance(value, list | tuple):
        is_names = all(isinstance(cell, str) for cell in value)
        return frozenset(value) if is_names else tuple(map(as_node, value))
    if not isinstance(value, Hashable):
        raise UnswayedError(f"{quoted(value)} is no row. Give a set of names, or 0/1 values.")
    return value


def pairs_of(relation: Iterable[Any]) -> Iterator[tuple[Node, Node]]:
    for place, pair in enumerate(relation):
        if isinstance(pair, str | Set) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise UnswayedError(
                f"Entry {place} of the relation is {quoted(pair)}. Give pairs (before, after)."
            )
        yield as_node(pair[0]), as_node(pair[1])


def successors(function: Successor, node: Node) -> Iterator[Node]:
    rows = function(node)
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise UnswayedError(
            f"A successor function must return or yield rows, and gave {quoted(rows)}. "
            "Where nothing follows, return []."
        )
    return map(as_node, rows)
