"""The moves of a search over a model's features, and the names that carry them out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.table import Table, positions, regroup
from unswayed.models.scorer import Scorer, dense
from unswayed.models.trees import Bits
from unswayed.results import Witness
from unswayed.threats import Threat
from unswayed.threats.moves import Spellings
from unswayed.threats.rules import Rule


@dataclass(frozen=True)
class Origin:
    """Rows as they stand: their features, and for each feature whether the row has its group."""

    features: Bits
    has_group: Bits

    def __getitem__(self, rows: NDArray[np.intp] | Bits) -> "Origin":
        return Origin(self.features[rows], self.has_group[rows])


class SearchSpace:
    """Features in one group of the threat are siblings: a swap trades one for another."""

    def __init__(self, scorer: Scorer, threat: Threat) -> None:
        self._scorer, self._threat = scorer, threat
        self._spellings = Spellings.of(threat, scorer.view, scorer.features, scorer.vocabulary)
        groups = [threat.normal_form(name) for name in self._spellings.shown]
        self._groups = positions(dict.fromkeys(groups))
        self.group = np.array([self._groups[group] for group in groups], np.intp)
        self.addable = np.array([threat.can_add(group) for group in groups], bool)
        self._removable = np.array([threat.can_remove(group) for group in groups], bool)
        self._hideable = np.array([group in self._spellings.hidden for group in groups], bool)
        self.add_budget, self._remove_budget = _budget(threat.add), _budget(threat.remove)
        width = len(groups)
        self._members = csr_matrix((np.ones(width, np.int32), (self.group, np.arange(width))))
        self._first_of_group = np.unique(self.group, return_index=True)[1]
        self.has_siblings = len(self._groups) < width

    def origin(self, table: Table) -> Origin:
        features = dense(self._scorer.encode(table))
        groups = dense(regroup(table, self._threat.normal_form, self._groups))
        return Origin(features, groups[:, self.group] | (self._set_in_group(features) > 0))

    def added(self, origin: Origin, rows: Bits) -> NDArray[np.intp]:
        """How many groups each row has gained."""
        return self._count((self._set_in_group(rows) > 0) & ~origin.has_group)

    def flippable(self, origin: Origin, rows: Bits) -> Bits:
        """Which single flips leave each row within the threat."""
        count = self._set_in_group(rows)
        # Without a spelling that the model cannot see, emptying a group is a removal.
        must_show = (self._set_in_group(origin.features) > 0) & ~self._hideable
        may_add = self._count((count > 0) & ~origin.has_group) < self.add_budget
        may_remove = self._count((count == 0) & must_show) < self._remove_budget
        on = (count > 0) | origin.has_group | (self.addable & may_add[:, None])
        off = (count > 1) | ~must_show | (self._removable & may_remove[:, None])
        flippable: Bits = np.where(rows, off, on)
        return flippable

    def witness(self, names: Sequence[str], row: Bits) -> Witness:
        """The change of names that takes a row to the features `row`."""
        group_of, hidden = self._threat.normal_form, self._spellings.hidden
        columns = {name: self._scorer.column_of(name) for name in names}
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

    def _set_in_group(self, rows: Bits) -> NDArray[np.int32]:
        """For each feature, how many of its group are set."""
        if not self.has_siblings:
            return rows.astype(np.int32)
        counts: NDArray[np.int32] = (self._members @ rows.T).T[:, self.group]
        return counts

    def _count(self, by_feature: Bits) -> NDArray[np.intp]:
        counts: NDArray[np.intp] = by_feature[:, self._first_of_group].sum(axis=1)
        return counts


def _budget(rule: Rule | None) -> float:
    return np.inf if rule is None or rule.budget is None else rule.budget
