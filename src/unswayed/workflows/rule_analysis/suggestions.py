"""Swap groups that a table suggests. This knows no naming rule, and its findings are guesses."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_matrix
from sklearn.neighbors import NearestNeighbors

from unswayed.data.table import Table
from unswayed.results.rules import Link, Merged, Suggestion, Suggestions
from unswayed.threats import Threat
from unswayed.threats.naming import is_evidence
from unswayed.workflows.rule_analysis.merging import Forms

_LEAST_ALIKE, _LARGEST_FAMILY = 3, 32
_MOST_ROWS, _NEIGHBOURS, _FARTHEST = 4000, 3, 64
_LEAST_REPLACED, _LEAST_COSINE = 5, 0.2

# One or two letters that stand apart by their case or an underscore, as in Open-Ex-W or Nt-Close.
_LAST_TOKEN = re.compile(r"(?<=[a-z0-9])[A-Z][a-z]?$|_[A-Za-z]{1,2}$")
_FIRST_TOKEN = re.compile(r"[A-Z][a-z](?=[A-Z])|[A-Za-z]{0,2}_")

Pair = tuple[int, int]


def suggest(table: Table, threat: Threat, seed: int) -> Suggestions:
    """Only groups beyond those that `threat` has already."""
    forms = Forms(table, threat)
    names = forms.groups
    changes = _changes_between_near_rows(forms, seed)
    together, either = changes.T @ changes, abs(changes).T @ abs(changes)
    by_name = _recurring_affixes(names)

    joined, links = DisjointSet(range(len(names))), []
    for a, b in sorted({*by_name, *_replacing(together)}):
        if is_evidence(names[a]) == is_evidence(names[b]):
            joined.merge(a, b)
            replaced = int(either[a, b] - together[a, b]) // 2
            changed = int(either[a, a] + either[b, b] - either[a, b])
            affixes, alike = by_name.get((a, b), (None, 0))
            links.append((a, Link((names[a], names[b]), affixes, alike, replaced, changed)))
    evidence = defaultdict(list)
    for a, link in links:
        evidence[joined[a]].append(link)
    groups = [tuple(names[n] for n in sorted(joined.subset(root))) for root in evidence]
    accepted = replace(threat, swap=(*threat.swap, *groups))
    merged = Forms(table[table.y >= 0], accepted).merged_by_group()
    return Suggestions(
        [
            Suggestion(list(group), own, merged.get(accepted.normal_form(group[0]), Merged()))
            for group, own in zip(groups, evidence.values(), strict=True)
        ]
    )


def _recurring_affixes(names: Sequence[str]) -> dict[Pair, tuple[tuple[str, str], int]]:
    """Names that differ only in an affix, where several other names differ in just that way."""
    families = defaultdict(list)
    for number, name in enumerate(names):
        for core, affix in _readings(name):
            families[core].append((affix, number))
    pairs = [
        pair
        for family in families.values()
        if len(family) <= _LARGEST_FAMILY
        for pair in combinations(sorted(family), 2)
    ]
    alike = Counter((one, other) for (one, _), (other, _) in pairs)
    found: dict[Pair, tuple[tuple[str, str], int]] = {}
    for (one, a), (other, b) in pairs:
        pair, affixes = ((a, b), (one, other)) if a < b else ((b, a), (other, one))
        if alike[one, other] >= max(_LEAST_ALIKE, found.get(pair, ((), 0))[1]):
            found[pair] = affixes, alike[one, other]
    return found


def _readings(name: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Ways to see a name as a core and an affix. In the affix, * stands for the core."""
    stem = name
    for _ in range(3):
        yield ("suffix", stem), "*" + name[len(stem) :]
        if not (token := _LAST_TOKEN.search(stem, max(len(stem) - 3, 0))):
            break
        stem = stem[: token.start()]
    library, colon, function = name.rpartition(":")
    if any(map(str.isalpha, function)):
        yield ("library", function), f"{library}{colon}*"
    yield ("prefix", name), "*"
    if token := _FIRST_TOKEN.match(function):
        yield ("prefix", library + colon + function[token.end() :]), f"{token[0]}*"


def _changes_between_near_rows(forms: Forms, seed: int) -> csr_matrix:
    """A row for each pair of neighbours: +1 where only the first has a group, -1 the second."""
    distinct = np.unique(forms.keys, return_index=True)[1]
    X = forms.X[np.random.default_rng(seed % 2**64).permutation(distinct)[:_MOST_ROWS]]
    if X.shape[0] < 2:
        return X[:0]
    finder = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, X.shape[0] - 1), metric="cosine")
    near = finder.fit(X).kneighbors_graph()
    first, second = (near + near.T).nonzero()
    changes = X[first[first < second]] - X[second[first < second]]
    return changes[changes.getnnz(axis=1) <= _FARTHEST]


def _replacing(together: csr_matrix) -> Iterator[Pair]:
    """Pairs of which each comes when the other goes, more than it does for any third."""
    counts, cells = together.diagonal(), together.tocoo()
    often = cells.data <= -_LEAST_REPLACED
    first, second = cells.row[often], cells.col[often]
    cosines = -cells.data[often] / np.sqrt(counts[first] * counts[second])
    best: dict[int, int] = {}
    for place in np.lexsort((second, -cosines)):
        if cosines[place] >= _LEAST_COSINE:
            best.setdefault(int(first[place]), int(second[place]))
    return ((a, b) for a, b in best.items() if a < b and best[b] == a)
