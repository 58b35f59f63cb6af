"""Compile a threat on feature names into perturbation sets over one model's features.

A model may merge names that the threat keeps apart, so a single `DiscreteSet` cannot always say
exactly what is reachable. Verifiers therefore get an over-approximation, which leaves out nothing
that is reachable. Attacks get an under-approximation, in which every change can be carried out with
real names. In the usual case the two are equal.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.table import Table, merge_columns
from unswayed.models.encoder import FeatureEncoder
from unswayed.perturbations.directions import AllowedDirections, NameChoices, spans_groups
from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.threats.many_names import is_free_to_remove_each
from unswayed.threats.naming import is_exempt_name, naming_rule
from unswayed.util.arrays import BoolArray, IndexArray, binary_csr, index_map, to_dense


@dataclass(frozen=True)
class SparseDiscreteSet:
    """The perturbation sets of a whole table, kept sparse until `select` asks for some rows.

    Attributes
    ----------
    groups : FeatureGroups
        The groups, rules and budgets.
    features : sparse matrix of shape (n_samples, n_features)
        The samples, encoded for the model.
    held_groups : sparse matrix of shape (n_samples, n_groups)
        The groups that each sample has under any name.
    hidden_groups : sparse matrix of shape (n_samples, n_groups)
        The groups that each sample has under a name that sets none of the group's features.
    hideable : array of shape (n_groups,)
        The groups that any sample can swap to such a name, or remove without using a budget.
    unconstrained : array of shape (n_groups,)
        The groups that are treated as appearing and disappearing at no cost.
    """

    groups: FeatureGroups
    features: csr_matrix
    held_groups: csr_matrix
    hidden_groups: csr_matrix
    hideable: BoolArray
    unconstrained: BoolArray

    def for_samples(self, X: csr_matrix) -> "SparseDiscreteSet":
        """Return the sets of the samples X, given that this holds one row for each column of X.

        Compiling a threat is slow for a wide table, so it is done once, for a table in which each
        row has a single name. A sample's row is then the union of the rows of its names.
        """

        def union(rows_of_names: csr_matrix) -> csr_matrix:
            return (X @ rows_of_names > 0).astype(np.float32)

        return replace(
            self,
            features=union(self.features),
            held_groups=union(self.held_groups),
            hidden_groups=union(self.hidden_groups),
        )

    def select(self, rows: IndexArray) -> DiscreteSet:
        """Return the dense sets of the given rows."""
        original = to_dense(self.features[rows])
        present = self.groups.present(original)
        clears_for_free = to_dense(self.hidden_groups[rows]) | self.hideable | self.unconstrained
        return DiscreteSet(
            groups=self.groups,
            original=original,
            has_group=present | to_dense(self.held_groups[rows]) | self.unconstrained,
            needs_removal=present & ~clears_for_free,
        )


class WitnessDecoder:
    """Chooses a real name for every change of a feature, so that attacks yield usable witnesses."""

    def __init__(self, encoder: FeatureEncoder, threat: Threat) -> None:
        self._encoder = encoder
        self._threat = threat
        self._names = NameChoices.from_threat(
            threat, encoder.canonicalizer, encoder.features, encoder.vocabulary
        )

    def under_approximation(self, table: Table) -> SparseDiscreteSet:
        """Return the sets of a table's rows, limited to the changes that `decode` can name."""
        threat = self._threat
        normal_forms = list(map(threat.normal_form, self._names.setting_names))
        group_numbers = index_map(dict.fromkeys(normal_forms))
        is_hideable = _mask(self._names.hiding_names.__contains__, group_numbers)
        return SparseDiscreteSet(
            groups=_feature_groups(
                threat,
                group=[group_numbers[form] for form in normal_forms],
                addable=_mask(threat.can_add, group_numbers),
                removable=_mask(threat.can_remove, group_numbers),
            ),
            features=self._encoder.encode(table),
            held_groups=merge_columns(table, threat.normal_form, group_numbers),
            hidden_groups=csr_matrix((len(table), len(group_numbers))),
            hideable=is_hideable | _free_removals(threat, group_numbers),
            unconstrained=np.zeros(len(group_numbers), bool),
        )

    def decode(self, names: Sequence[str], target: BoolArray) -> Witness:
        """Return the names to add and remove so that the sample `names` encodes as `target`."""
        group_of = self._threat.normal_form
        columns = {name: self._encoder.column_of(name) for name in names}
        visible = {name: column for name, column in columns.items() if column is not None}
        remove = {name for name, column in visible.items() if not target[column]}
        new_columns = set(np.flatnonzero(target).tolist()).difference(visible.values())
        add = {self._names.setting_names[column] for column in new_columns}

        # Where a group loses all of its features, swap to a name that the model does not see.
        kept_groups = map(group_of, visible.keys() - remove | add)
        cleared_groups = set(map(group_of, remove)).difference(kept_groups)
        hidden = self._names.hiding_names
        add |= {hidden[group] for group in cleared_groups if group in hidden}

        # A swap must end on names that it may lead to, so the group's other names are removed.
        changed_groups = set(map(group_of, add | remove))
        invisible = columns.keys() - visible - add
        remove |= {name for name in invisible if group_of(name) in changed_groups}
        return Witness(add=sorted(add.difference(names)), remove=sorted(remove))


def over_approximation(encoder: FeatureEncoder, threat: Threat, table: Table) -> SparseDiscreteSet:
    """Return sets that contain every feature vector that is reachable from a table's rows.

    They are exact unless the model merges names from several of the threat's groups into one
    feature. Such a merged feature gets a group of its own. If a swap can change it, it is
    unconstrained. If not, each of the threat's groups behind it sets no other feature, so changing
    it takes at least one addition or removal of its own, which is what its group is charged.

    Rewrites are not covered here; see `with_rewrites`.
    """
    canonicalizer = encoder.canonicalizer
    features = encoder.features
    names = {*encoder.vocabulary, *table.names}
    merged = {feature for feature in features if spans_groups(feature, canonicalizer, threat)}

    # A group's key is whether it is a merged feature, and that feature or the normal form.
    keys = [(True, f) if f in merged else (False, threat.normal_form(f)) for f in features]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    threat_groups = {form: number for (is_merged, form), number in numbers.items() if not is_merged}
    forms = [form for _, form in numbers]
    addable = _mask(threat.can_add, forms)
    removable = _mask(threat.can_remove, forms)
    unconstrained = np.zeros(len(numbers), bool)
    if merged:
        ordered = sorted(merged)
        places = [numbers[True, feature] for feature in ordered]
        by_any_change = AllowedDirections.from_canonicalizer(threat, canonicalizer, ordered, names)
        by_swaps = AllowedDirections.from_canonicalizer(
            threat.only_swaps, canonicalizer, ordered, names
        )
        addable[places] = by_any_change.can_increase
        removable[places] = by_any_change.can_decrease
        unconstrained[places] = by_swaps.can_increase

    # A group can be hidden if a swap leads to a name that sets none of its features.
    unmerged = set(features) - merged
    hidden_names = {
        name
        for name in chain(names, *threat.swap)
        if canonicalizer.normal_form(name) not in unmerged
    }
    swap_targets = chain(encoder.vocabulary, *threat.swap)
    hideable_forms = {threat.normal_form(name) for name in swap_targets if name in hidden_names}
    hides_any_import = naming_rule(threat.naming).can_hide_from(naming_rule(canonicalizer.naming))
    hideable = np.zeros(len(numbers), bool)
    for form, number in threat_groups.items():
        hideable[number] = form in hideable_forms or (hides_any_import and not is_exempt_name(form))
    hideable |= _free_removals(threat, forms)
    for feature in merged:
        # Removing a signer may be all that it takes to clear such a feature.
        stems = canonicalizer.stems(feature)
        hideable[numbers[True, feature]] = _free_removals(threat, stems).any()

    def groups_held_through(chosen_names: Iterable[str]) -> csr_matrix:
        columns = {name: threat_groups.get(threat.normal_form(name), -1) for name in chosen_names}
        return merge_columns(table, str, columns, len(numbers))

    return SparseDiscreteSet(
        groups=_feature_groups(threat, [numbers[key] for key in keys], addable, removable),
        features=encoder.encode(table),
        held_groups=groups_held_through(table.names),
        hidden_groups=groups_held_through(name for name in table.names if name in hidden_names),
        hideable=hideable,
        unconstrained=unconstrained,
    )


def with_rewrites(
    sets: SparseDiscreteSet,
    threat: Threat,
    table: Table,
    features_of_group: Mapping[str, Collection[int]],
) -> SparseDiscreteSet:
    """Widen an over-approximation so that it also covers the threat's rewrites.

    If a sample could ever apply a rewrite, the groups that the rewrite sets may appear for free,
    and those that it clears may disappear for free. `features_of_group` gives the features that
    each group in a rewrite can set.
    """
    numbers = index_map(features_of_group)

    def rewrites_by_groups(group_sets: Iterable[Iterable[str]]) -> csr_matrix:
        return _incidence(([numbers[group] for group in some] for some in group_sets), len(numbers))

    rewrites = threat.rewritten_groups
    required = rewrites_by_groups(
        [group for group in source if not threat.can_add(group)] for source, _ in rewrites
    )
    produced = rewrites_by_groups(target for _, target in rewrites)
    if naming_rule(threat.naming).confines_swaps:
        # Swaps lead only to names that the model knows. A rewrite within one group can still lead
        # to a name that it does not know, and so clear the group's features.
        cleared = rewrites_by_groups(source for source, _ in rewrites)
    else:
        cleared = rewrites_by_groups(source - target for source, target in rewrites)

    # Apply every rewrite that can fire, without ever clearing a group, until nothing is new.
    n_required = required.getnnz(axis=1)
    always_fires = csr_matrix(np.ones((len(table), 1), np.float32)) @ csr_matrix(n_required == 0)
    held = merge_columns(table, threat.normal_form, numbers)
    n_held_before = -1
    while held.nnz > n_held_before:
        fires = held @ required.T
        fires.data = (fires.data == n_required[fires.indices]).astype(np.float32)
        fires = fires + always_fires
        n_held_before = held.nnz
        held = (held + fires @ produced > 0).astype(np.float32)

    groups = sets.groups
    to_model_groups = _incidence(
        (groups.group[list(features)] for features in features_of_group.values()),
        len(groups.addable),
    )
    return replace(
        sets,
        held_groups=sets.held_groups + fires @ produced @ to_model_groups,
        hidden_groups=sets.hidden_groups + fires @ cleared @ to_model_groups,
    )


def _incidence(column_sets: Iterable[Iterable[int]], n_columns: int) -> csr_matrix:
    """Build a 0/1 matrix with a row for each set of columns."""
    rows = list(map(list, column_sets))
    columns = np.array(list(chain(*rows)), np.int32)
    return binary_csr(columns, np.cumsum([0, *map(len, rows)]).tolist(), n_columns)


def _feature_groups(
    threat: Threat, group: list[int], addable: BoolArray, removable: BoolArray
) -> FeatureGroups:
    add_budget, remove_budget = budgets_of(threat)
    return FeatureGroups(
        group=np.array(group, np.intp),
        addable=addable,
        removable=removable,
        add_budget=add_budget,
        remove_budget=remove_budget,
    )


def _free_removals(threat: Threat, names: Collection[str]) -> BoolArray:
    return np.array(is_free_to_remove_each(threat, names), bool)


def _mask(predicate: Callable[[str], bool], names: Collection[str]) -> BoolArray:
    return np.fromiter(map(predicate, names), bool, len(names))
