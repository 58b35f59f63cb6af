"""From a threat on names to a Space on one model's features, and from features back to names.

A model may merge names that the threat keeps apart, so one Space cannot always say just what is
reachable. A search gets one whose moves have names; a proof gets one that leaves nothing out.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.table import Table, merge_columns
from unswayed.models.encoder import FeatureEncoder
from unswayed.perturbations.directions import AllowedDirections, NameChoices, spans_groups
from unswayed.perturbations.discrete import Origin, Space
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.threats.naming import is_evidence, naming_rule
from unswayed.threats.rules import Rule
from unswayed.util.arrays import BoolArray, IndexArray, binary_csr, index_map, to_dense


@dataclass(frozen=True)
class Reach:
    """A Space, and a table's rows in it. They stay sparse until some are asked for."""

    space: Space
    features: csr_matrix
    groups: csr_matrix
    hiding: csr_matrix
    """The groups that a row has under a name which sets none of their features."""
    hideable: BoolArray
    """The groups that any row can swap to such a name."""
    loose: BoolArray
    """The groups that come and go at no cost."""

    def of_rows(self, X: csr_matrix) -> "Reach":
        """For the rows X, from the Reach of a table that has a row for each of their columns."""
        features, groups, hiding = (
            (X @ of_names > 0).astype(np.float32)
            for of_names in (self.features, self.groups, self.hiding)
        )
        return replace(self, features=features, groups=groups, hiding=hiding)

    def origin(self, rows: IndexArray) -> Origin:
        features = to_dense(self.features[rows])
        shown = self.space.shown(features)
        has_group = shown | to_dense(self.groups[rows]) | self.loose
        must_show = shown & ~(to_dense(self.hiding[rows]) | self.hideable | self.loose)
        return Origin(features, has_group, must_show)


class Speller:
    """The moves of a search, and the names that carry them out."""

    def __init__(self, sight: FeatureEncoder, threat: Threat) -> None:
        self._sight, self._threat = sight, threat
        self._spellings = NameChoices.from_threat(
            threat, sight.canonicalizer, sight.features, sight.vocabulary
        )

    def reach(self, table: Table) -> Reach:
        threat = self._threat
        forms = list(map(threat.normal_form, self._spellings.shown))
        groups = index_map(dict.fromkeys(forms))
        space = _space(threat, [groups[form] for form in forms], *_moves(threat, groups))
        return Reach(
            space,
            self._sight.encode(table),
            merge_columns(table, threat.normal_form, groups),
            hiding=csr_matrix((len(table), len(groups))),
            hideable=_each(self._spellings.hidden.__contains__, groups),
            loose=np.zeros(len(groups), bool),
        )

    def witness(self, names: Sequence[str], row: BoolArray) -> Witness:
        """The change of names that takes a row to the features `row`."""
        group_of, hidden = self._threat.normal_form, self._spellings.hidden
        columns = {name: self._sight.column_of(name) for name in names}
        visible = {name: column for name, column in columns.items() if column is not None}
        remove = {name for name, column in visible.items() if not row[column]}
        gained = set(np.flatnonzero(row).tolist()).difference(visible.values())
        add = {self._spellings.shown[column] for column in gained}
        emptied = set(map(group_of, remove)).difference(
            map(group_of, visible.keys() - remove | add)
        )
        add |= {hidden[group] for group in emptied if group in hidden}
        # A swap is written to end on names that it may lead to, so the row's other spellings go.
        touched = set(map(group_of, add | remove))
        remove |= {name for name in columns.keys() - visible - add if group_of(name) in touched}
        return Witness(sorted(add.difference(names)), sorted(remove))


def outer_reach(sight: FeatureEncoder, threat: Threat, table: Table) -> Reach:
    """All that is reachable, and perhaps more where a feature spans several of the threat's groups.

    Such a feature stands alone. If a swap can move it, it is loose. If not, each of its groups lies
    within it, so moving it costs at least one step that moves no other feature.
    """
    view, features, names = sight.canonicalizer, sight.features, {*sight.vocabulary, *table.names}
    wide = {feature for feature in features if spans_groups(feature, view, threat)}
    keys = [(f in wide, f if f in wide else threat.normal_form(f)) for f in features]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    groups = {form: number for (is_wide, form), number in numbers.items() if not is_wide}
    addable, removable = _moves(threat, [form for _, form in numbers])
    loose = np.zeros(len(numbers), bool)
    if wide:
        order, swaps = sorted(wide), threat.only_swaps
        at, freedom = (
            [numbers[True, f] for f in order],
            AllowedDirections.from_encoder_names(threat, view, order, names),
        )
        addable[at], removable[at] = freedom.can_increase, freedom.can_decrease
        loose[at] = AllowedDirections.from_encoder_names(swaps, view, order, names).can_increase

    narrow = set(features) - wide
    hides = {n for n in chain(names, *threat.swap) if view.normal_form(n) not in narrow}
    targets = {threat.normal_form(n) for n in chain(sight.vocabulary, *threat.swap) if n in hides}
    any_spelling = naming_rule(threat.naming).can_hide_from(naming_rule(view.naming))
    hideable = np.zeros(len(numbers), bool)
    for form, number in groups.items():
        hideable[number] = form in targets or (any_spelling and not is_evidence(form))

    def rows_with(counts: Callable[[str], bool]) -> csr_matrix:
        numbered = {n: groups.get(threat.normal_form(n), -1) for n in filter(counts, table.names)}
        return merge_columns(table, str, numbered, len(numbers))

    space = _space(threat, [numbers[key] for key in keys], addable, removable)
    present, hiding = rows_with(lambda _: True), rows_with(hides.__contains__)
    return Reach(space, sight.encode(table), present, hiding, hideable, loose)


def with_rewrites(
    reach: Reach, threat: Threat, table: Table, behind: Mapping[str, Collection[int]]
) -> Reach:
    """A wider reach: if a row might ever make a rewrite, its groups come and go at no cost.

    `behind` are the features that each rewritten group may set.
    """
    groups = index_map(behind)

    def incidence(sets: Iterable[Iterable[int]], width: int) -> csr_matrix:
        lines = list(map(list, sets))
        columns = np.array(list(chain(*lines)), np.int32)
        return binary_csr(columns, np.cumsum([0, *map(len, lines)]).tolist(), width)

    def of_rules(sets: Iterable[Iterable[str]]) -> csr_matrix:
        return incidence(([groups[group] for group in some] for some in sets), len(groups))

    rules = threat.rewritten_groups
    needs = of_rules([g for g in source if not threat.can_add(g)] for source, _ in rules)
    # The paper's swaps lead only to names that the model knows, but a rewrite within one group may
    # lead to a name that it does not, and so clear the group's features.
    can_respell = naming_rule(threat.naming).confines_swaps
    clears = of_rules(source if can_respell else source - target for source, target in rules)
    sets = of_rules(target for _, target in rules)
    counts = needs.getnnz(axis=1)
    always = csr_matrix(np.ones((len(table), 1), np.float32)) @ csr_matrix(counts == 0)
    held, known = merge_columns(table, threat.normal_form, groups), -1
    while held.nnz > known:
        fires = held @ needs.T
        fires.data = (fires.data == counts[fires.indices]).astype(np.float32)
        fires = fires + always
        held, known = (held + fires @ sets > 0).astype(np.float32), held.nnz
    space = reach.space
    onto = incidence((space.group[list(some)] for some in behind.values()), len(space.addable))
    return replace(
        reach,
        groups=reach.groups + fires @ sets @ onto,
        hiding=reach.hiding + fires @ clears @ onto,
    )


def _space(threat: Threat, group: list[int], addable: BoolArray, removable: BoolArray) -> Space:
    budgets = _budget(threat.add), _budget(threat.remove)
    return Space(np.array(group, np.intp), addable, removable, *budgets)


def _moves(threat: Threat, groups: Collection[str]) -> tuple[BoolArray, BoolArray]:
    return _each(threat.can_add, groups), _each(threat.can_remove, groups)


def _each(test: Callable[[str], bool], groups: Collection[str]) -> BoolArray:
    return np.fromiter(map(test, groups), bool, len(groups))


def _budget(rule: Rule | None) -> float:
    return np.inf if rule is None or rule.budget is None else rule.budget
