"""Explicit relations, which give an attacker's steps directly and not by rules on features.

An explicit relation is either a list of pairs (before, after), or a successor function that returns
the samples one step away from a given one. `audit` and `unswayed.theory` accept both in place of a
`Threat`. This module validates them, and converts their samples to hashable graph nodes.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.util.text import quote

Node = Any
"""A sample in hashable form: a frozenset of names, a tuple of numbers, or any other value."""
Successor = Callable[[Any], Iterable[Any]]
RelationLike = Successor | Iterable[tuple[Any, Any]]

# Reachability is PSPACE-hard (Wang et al., Observation 3), so exact searches stop at this size.
MAX_NODES = 1 << 16


def is_explicit_relation(source: object) -> bool:
    """Return whether a `threat` argument is a successor function or a list of pairs."""
    if callable(source):
        return True
    return isinstance(source, Iterable) and not isinstance(source, str | Mapping)


def as_node(value: Any) -> Node:
    """Convert a collection of names to a frozenset, and any other sequence or array to a tuple.

    Other hashable values are returned unchanged, and the rest raise UnswayedError.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Set):
        return frozenset(value)
    if isinstance(value, list | tuple):
        holds_names = all(isinstance(element, str) for element in value)
        return frozenset(value) if holds_names else tuple(map(as_node, value))
    if not isinstance(value, Hashable):
        raise UnswayedError(
            f"{quote(value)} cannot be used as a sample. Give a set of names, or 0/1 values."
        )
    return value


def pairs_of(relation: Iterable[Any]) -> Iterator[tuple[Node, Node]]:
    """Yield each pair (before, after) as nodes, and raise UnswayedError for any other entry."""
    for index, pair in enumerate(relation):
        if isinstance(pair, str | Set) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise UnswayedError(
                f"Entry {index} of the relation is {quote(pair)}, which is not a pair. "
                "Give pairs (before, after)."
            )
        yield as_node(pair[0]), as_node(pair[1])


def successors(function: Successor, node: Node) -> Iterator[Node]:
    """Call a user's successor function, and return its samples as nodes."""
    samples = function(node)
    if isinstance(samples, str) or not isinstance(samples, Iterable):
        raise UnswayedError(
            f"A successor function must return or yield samples, but it gave {quote(samples)}. "
            "For a sample that has no successors, return []."
        )
    return map(as_node, samples)
