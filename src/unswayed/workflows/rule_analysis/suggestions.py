"""Guesses at swap groups, made from a table for `unswayed rules --suggest`.

Two features are linked if their names differ in a way that recurs in the table, or if one tends to
replace the other between similar samples. Linked features form a group. No naming rule is used, so
this works for any kind of feature, and a user must review what it finds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_matrix
from sklearn.neighbors import NearestNeighbors

from unswayed.data.table import Table
from unswayed.results.rules import AliasEvidence, MergedCounts, Suggestion, Suggestions
from unswayed.threats import Threat
from unswayed.threats.naming import is_exempt_name
from unswayed.training.domains import fit_domains
from unswayed.util.arrays import seeded_rng
from unswayed.workflows.rule_analysis.merging import NormalizedTable

# Evidence from names.
_MIN_PAIRS_PER_PATTERN = 3
_MAX_NAMES_PER_STEM = 32
_MAX_SUFFIXES = 2
# An affix is one or two letters that stand apart by their case or by an underscore, such as the
# Ex and the W of OpenExW, or the Nt of NtClose.
_SUFFIX = re.compile(r"(?<=[a-z0-9])[A-Z][a-z]?$|_[A-Za-z]{1,2}$")
_PREFIX = re.compile(r"[A-Z][a-z](?=[A-Z])|[A-Za-z]{0,2}_")
_MAX_SUFFIX_LENGTH = 3

# Evidence from similar samples.
_MAX_SAMPLES = 4000
_N_NEIGHBOURS = 3
_MAX_HAMMING_DISTANCE = 64
_MIN_NET_REPLACEMENTS = 5
_MIN_COSINE = 0.2

ColumnPair = tuple[int, int]
"""Two columns of the normalised table, the lower one first."""


class _NamePattern(NamedTuple):
    """The way in which two names differ, such as `*A` against `*W`."""

    affixes: tuple[str, str] | None
    n_pairs: int
    """How many pairs of names differ in exactly this way."""


_NO_PATTERN = _NamePattern(affixes=None, n_pairs=0)


def suggest_swap_groups(
    table: Table, threat: Threat, seed: int, numeric: Collection[str] = ()
) -> Suggestions:
    """Propose swap groups of 0/1 features beyond those of `threat`, each with its evidence."""
    domains = fit_domains([table], threat, numeric)
    normalized = NormalizedTable(table, threat, domains)
    names = normalized.groups
    links = _find_links(normalized, seed)

    components = DisjointSet(range(len(names)))
    for first, second in links:
        components.merge(first, second)
    links_by_root = defaultdict(list)
    for (first, _), link in links.items():
        links_by_root[components[first]].append(link)
    groups = [
        tuple(names[column] for column in sorted(components.subset(root))) for root in links_by_root
    ]

    # Count the samples that each group would merge if the user accepted all of them.
    extended = replace(threat, swap=(*threat.swap, *groups))
    merged_by_group = NormalizedTable(table[table.y >= 0], extended, domains).merged_by_group()
    suggestions = [
        Suggestion(
            names=list(group),
            links=group_links,
            merged=merged_by_group.get(extended.normal_form(group[0]), MergedCounts()),
        )
        for group, group_links in zip(groups, links_by_root.values(), strict=True)
    ]
    return Suggestions(groups=suggestions)


def _find_links(normalized: NormalizedTable, seed: int) -> dict[ColumnPair, AliasEvidence]:
    """Return the pairs of features that either kind of evidence links, in sorted order."""
    names = normalized.groups
    differences = _neighbour_differences(normalized, seed)
    # Over all pairs of neighbours, entry (a, b) of `both_changed` counts those in which both
    # features differ. `agreement` counts +1 if they appear together, and -1 if one replaces the
    # other.
    agreement = differences.T @ differences
    both_changed = abs(differences).T @ abs(differences)
    patterns = _recurring_name_patterns(names)

    links = {}
    for a, b in sorted({*patterns, *_replacement_pairs(agreement)}):
        if is_exempt_name(names[a]) != is_exempt_name(names[b]):
            continue  # a swap group may not mix imports with @ names
        pattern = patterns.get((a, b), _NO_PATTERN)
        links[a, b] = AliasEvidence(
            names=(names[a], names[b]),
            affixes=pattern.affixes,
            alike=pattern.n_pairs,
            replaced=int(both_changed[a, b] - agreement[a, b]) // 2,
            changed=int(both_changed[a, a] + both_changed[b, b] - both_changed[a, b]),
        )
    return links


def _recurring_name_patterns(names: Sequence[str]) -> dict[ColumnPair, _NamePattern]:
    """Find names that differ only in an affix, where several pairs differ in exactly that way.

    If two names fit several patterns, the most frequent one is returned.
    """
    names_by_stem = defaultdict(list)
    for column, name in enumerate(names):
        for stem, affix in _stems_and_affixes(name):
            names_by_stem[stem].append((affix, column))
    pairs = [
        pair
        for related in names_by_stem.values()
        if len(related) <= _MAX_NAMES_PER_STEM
        for pair in combinations(sorted(related), 2)
    ]
    pairs_per_pattern = Counter((affix_a, affix_b) for (affix_a, _), (affix_b, _) in pairs)

    patterns: dict[ColumnPair, _NamePattern] = {}
    for (affix_a, a), (affix_b, b) in pairs:
        n_pairs = pairs_per_pattern[affix_a, affix_b]
        columns = (a, b) if a < b else (b, a)
        affixes = (affix_a, affix_b) if a < b else (affix_b, affix_a)
        if n_pairs >= max(_MIN_PAIRS_PER_PATTERN, patterns.get(columns, _NO_PATTERN).n_pairs):
            patterns[columns] = _NamePattern(affixes=affixes, n_pairs=n_pairs)
    return patterns


def _stems_and_affixes(name: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield the ways to split a name into a stem and an affix.

    In the affix, * stands for the stem, so OpenExW gives `*`, `*W` and `*ExW` among others. Each
    stem comes with the kind of affix, so that only affixes of one kind are compared.
    """
    stem = name
    yield ("suffix", stem), "*"
    for _ in range(_MAX_SUFFIXES):
        suffix = _SUFFIX.search(stem, max(len(stem) - _MAX_SUFFIX_LENGTH, 0))
        if not suffix:
            break
        stem = stem[: suffix.start()]
        yield ("suffix", stem), "*" + name[len(stem) :]

    library, colon, function = name.rpartition(":")
    if any(map(str.isalpha, function)):  # the same ordinal in two libraries means nothing
        yield ("library", function), f"{library}{colon}*"

    yield ("prefix", name), "*"
    if prefix := _PREFIX.match(function):
        yield ("prefix", library + colon + function[prefix.end() :]), f"{prefix[0]}*"


def _neighbour_differences(normalized: NormalizedTable, seed: int) -> csr_matrix:
    """Return the differences between similar samples, with shape (n_pairs, n_groups).

    An entry is +1 where only the first sample of the pair has the group, and -1 where only the
    second has it.
    """
    distinct_rows = np.unique(normalized.sample_hashes, return_index=True)[1]
    rng = seeded_rng(seed)
    X = normalized.X[rng.permutation(distinct_rows)[:_MAX_SAMPLES]]
    if X.shape[0] < 2 or not X.shape[1]:
        return X[:0]
    search = NearestNeighbors(n_neighbors=min(_N_NEIGHBOURS, X.shape[0] - 1), metric="cosine")
    graph = search.fit(X).kneighbors_graph()
    first, second = (graph + graph.T).nonzero()
    is_ordered = first < second  # so that each pair counts once
    differences = X[first[is_ordered]] - X[second[is_ordered]]
    return differences[differences.getnnz(axis=1) <= _MAX_HAMMING_DISTANCE]


def _replacement_pairs(agreement: csr_matrix) -> Iterator[ColumnPair]:
    """Yield the pairs of features in which each is the other's best replacement.

    A replacement is scored by the cosine between the appearances of one feature and the
    disappearances of the other. A tie goes to the lower column.
    """
    n_changes = agreement.diagonal()
    entries = agreement.tocoo()
    is_frequent = entries.data <= -_MIN_NET_REPLACEMENTS
    first = entries.row[is_frequent]
    second = entries.col[is_frequent]
    cosines = -entries.data[is_frequent] / np.sqrt(n_changes[first] * n_changes[second])
    best_replacement: dict[int, int] = {}
    for index in np.lexsort((second, -cosines)):
        if cosines[index] >= _MIN_COSINE:
            best_replacement.setdefault(int(first[index]), int(second[index]))
    return ((a, b) for a, b in best_replacement.items() if a < b and best_replacement[b] == a)
