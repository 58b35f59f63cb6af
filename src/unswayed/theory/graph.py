"""The relation graph of Section 3.1, its components, and Definition 3's normal form."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, combinations, compress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse
from scipy.sparse.csgraph import connected_components, dijkstra

from unswayed.errors import UnswayedError
from unswayed.threats import Threat, ThreatLike
from unswayed.threats.explicit import (
    MAX_NODES,
    Node,
    RelationLike,
    Successor,
    as_node,
    is_explicit_relation,
    pairs_of,
    successors,
)
from unswayed.threats.successors import Stepwise
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Numbers = NDArray[np.intp]
MAX_NAMES, MAX_EDGES = MAX_NODES.bit_length() - 1, 64 * MAX_NODES
_TOO_LARGE = (
    f"Exact analysis takes up to {MAX_NAMES} features, {MAX_NODES:,} nodes and {MAX_EDGES:,} "
    "edges, and this relation has more. At full width, use `audit` or `unswayed rules`."
)


class RelationGraph:
    """A node for each input, and an edge for each step of an attacker.

    `relation` is a list of pairs (before, after), a successor function, or a threat. A node is a
    set of names, a sequence of numbers, or any other hashable value. The graph holds the pairs,
    `nodes` and all that they reach. With `names` it holds every set of those; a threat needs them.
    """

    nodes: list[Node]
    """In an order that does not depend on how they were given."""
    edges: csr_matrix

    def __init__(
        self,
        relation: RelationLike | ThreatLike,
        nodes: Any = (),
        *,
        names: Sequence[str] | None = None,
    ) -> None:
        self._names = None if names is None else list(dict.fromkeys(names))
        if len(self._names or ()) > MAX_NAMES:
            raise UnswayedError(_TOO_LARGE)
        starts = [*self.as_nodes(nodes), *_subsets(self._names)]
        self._is_listed = is_explicit_relation(relation) and not callable(relation)
        self.nodes, self.edges = self._explore(self._successor(relation, starts), starts)
        self._numbers = {node: number for number, node in enumerate(self.nodes)}

    def __repr__(self) -> str:
        return f"RelationGraph({len(self.nodes):,} nodes, {self.edges.nnz:,} edges)"

    @cached_property
    def weak_components(self) -> Numbers:
        """For each node, its component's number."""
        return np.asarray(connected_components(self.edges, connection="weak")[1], np.intp)

    @cached_property
    def strong_components(self) -> Numbers:
        return np.asarray(connected_components(self.edges, connection="strong")[1], np.intp)

    @cached_property
    def condensation(self) -> csr_matrix:
        """The edges between strong components. They form no cycle."""
        sources, targets = (self.strong_components[ends] for ends in self.edges.nonzero())
        return _adjacency(sources, targets, int(self.strong_components.max()) + 1)

    @property
    def is_reversible(self) -> bool:
        """Theorem 2's condition: each component is strongly connected. Then normalising is free."""
        return not self.condensation.nnz

    def normal_form(self, x: Any) -> Node:
        """Definition 3: the node of x's weak component that is last in topological order."""
        [node] = self.as_nodes([x])
        if self._is_listed and node not in self._numbers:
            return node
        return self.nodes[int(self._normal_forms[self.numbers([node])[0]])]

    def reachable(self, x: Any) -> list[Node]:
        """All that x can become, x among them."""
        return list(compress(self.nodes, reached(self.edges, self.numbers([x]))))

    def draw(self, labels: Mapping[Any, Any] | None = None) -> "Figure":
        """Up to 64 nodes, coloured by `labels`. Normal forms have a heavy edge."""
        from unswayed.theory.drawing import draw

        labels = dict(zip(self.as_nodes(labels or ()), (labels or {}).values(), strict=True))
        return draw(self, labels)

    def as_nodes(self, X: Any) -> list[Node]:
        """With `names`, a row of 0 and 1 stands for the names that it has."""
        rows = X.toarray() if issparse(X) else X.to_numpy() if hasattr(X, "to_numpy") else X
        names = list(X.columns) if hasattr(X, "columns") and self._names else self._names
        return [_named(as_node(row), names) for row in rows]

    def numbers(self, X: Any) -> Numbers:
        """The places of rows in `nodes`."""
        try:
            return np.array([self._numbers[node] for node in self.as_nodes(X)], np.intp)
        except KeyError as error:
            raise UnswayedError(
                f"The row {quoted(spelt(error.args[0]))} is not in the relation graph. "
                "Give it among the graph's `nodes`."
            ) from None

    def features(self, nodes: Sequence[Node]) -> FloatArray:
        """For a classifier: sequences as they are, else a 0/1 column for each name or node."""
        if isinstance(self.nodes[0], tuple):
            return np.array(nodes, np.float64)
        if isinstance(self.nodes[0], frozenset):
            names = self._names or sorted(set(chain(*self.nodes)))
            return np.array([[n in node for n in names] for node in nodes], np.float64)
        return np.array([[node == other for other in self.nodes] for node in nodes], np.float64)

    @cached_property
    def _normal_forms(self) -> Numbers:
        """Any sink of the condensation can come last in a topological order. We fix the latest."""
        firsts = np.unique(self.strong_components, return_index=True)[1]
        sinks = firsts[self.condensation.getnnz(axis=1) == 0]
        last = np.zeros(self.weak_components.max() + 1, np.intp)
        np.maximum.at(last, self.weak_components[sinks], sinks)
        return last[self.weak_components]

    def _successor(self, relation: Any, starts: list[Node]) -> Successor:
        """Adds the nodes of pairs to `starts`."""
        if self._is_listed:
            following = defaultdict(list)
            for before, after in map(self.as_nodes, pairs_of(relation)):
                following[before].append(after)
            starts += following
            return following.__getitem__
        if callable(relation):
            return cast(Successor, relation)
        if self._names is None:
            raise UnswayedError("The graph of a threat needs the features' `names`.")
        return Stepwise(Threat.load(relation).as_relation(), self._names)

    def _explore(self, successor: Successor, starts: list[Node]) -> tuple[list[Node], csr_matrix]:
        found = list(dict.fromkeys(starts))
        if not found:
            raise UnswayedError("The graph is empty. Give the `nodes` that it starts from.")
        numbers = {node: number for number, node in enumerate(found)}
        sources, targets = array("i"), array("i")
        for source, node in enumerate(found):
            for after in chain([node], successors(successor, node)):
                after = _named(after, self._names)
                if (target := numbers.setdefault(after, len(found))) == len(found):
                    found.append(after)
                sources.append(source)
                targets.append(target)
                if len(found) > MAX_NODES or len(sources) > MAX_EDGES + len(found):
                    raise UnswayedError(_TOO_LARGE)
        order = sorted(range(len(found)), key=lambda number: _sort_key(found[number]))
        place = np.argsort(order)
        return [found[n] for n in order], _adjacency(place[sources], place[targets], len(found))


def reached(edges: csr_matrix, starts: Numbers) -> BoolArray:
    return np.asarray(np.isfinite(dijkstra(edges, indices=starts, min_only=True)))


def spelt(node: Node) -> str:
    if isinstance(node, frozenset):
        return "{" + ", ".join(sorted(map(str, node))) + "}"
    is_bits = isinstance(node, tuple) and set(node) <= {0, 1}
    return "".join(str(int(bit)) for bit in node) if is_bits else str(node)


def _named(node: Node, names: list[str] | None) -> Node:
    if names is None or not isinstance(node, tuple):
        return node
    if len(node) != len(names):
        raise UnswayedError(f"A row has {len(node)} values, and there are {len(names)} names.")
    return frozenset(compress(names, node))


def _subsets(names: list[str] | None) -> Iterable[Node]:
    sizes = () if names is None else range(len(names) + 1)
    return (frozenset(some) for size in sizes for some in combinations(names or (), size))


def _sort_key(node: Node) -> tuple[int, list[str]]:
    return (
        (len(node), sorted(map(str, node))) if isinstance(node, frozenset) else (0, [spelt(node)])
    )


def _adjacency(sources: Numbers, targets: Numbers, size: int) -> csr_matrix:
    moves = sources != targets
    return csr_matrix((moves[moves], (sources[moves], targets[moves])), (size, size))
