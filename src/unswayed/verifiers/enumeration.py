"""Every row that one row can reach, where they are few. This proof needs no reading."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import BoolArray, IndexArray, to_sparse

_FREE, _ADDS, _REMOVES = range(3)
_ROWS_AT_ONCE = 4096


def reachable_rows(
    space: Space, origin: Origin, read: BoolArray, most: int
) -> Iterator[csr_matrix] | None:
    """Return the reachable rows in batches, or None if there are more than `most`.

    Those with fewer changed groups come first, starting with the row itself: it may be the result
    of a rewrite, which the model has not yet judged. A group stays as it is unless some feature of
    it is `read` by the model.
    """
    groups = np.flatnonzero(space.shown(space.movable(origin)) & space.shown(read[None]))
    counts = 2.0 ** np.minimum(space.sizes[groups], 62) - 1
    if counts.sum() > 2 * most:
        return None
    group, kind, changes = _options(space, origin, groups)
    levels = _choices(group, kind, (np.inf, space.add_budget, space.remove_budget), most)
    return None if levels is None else _rows(to_sparse(origin.features), changes, levels)


def _options(
    space: Space, origin: Origin, groups: IndexArray
) -> tuple[IndexArray, IndexArray, csr_matrix]:
    """Each other state of a group: its group, its kind of cost, and the change that makes it."""
    [row], [has_group], [must_show] = origin.features, origin.has_group, origin.must_show
    alone = space.sizes[groups] == 1
    group = [groups[alone]]
    feature = [np.flatnonzero(np.isin(space.group, group[0]))]
    option, empties = [np.arange(len(group[0]))], [row[feature[0]]]
    count = len(group[0])
    for shared in groups[~alone]:
        members = space.members(shared)
        flips = np.arange(1, 2 ** len(members))[:, None] >> np.arange(len(members)) & 1 == 1
        line, member = np.nonzero(flips)
        group.append(np.full(len(flips), shared))
        feature.append(members[member])
        option.append(count + line)
        empties.append((flips == row[members]).all(axis=1))
        count += len(flips)
    owner, column = np.concatenate(group), np.concatenate(feature)
    removes = np.concatenate(empties) & must_show[owner]
    kind = np.select([~has_group[owner], removes], [_ADDS, _REMOVES], _FREE)
    signs = np.where(row[column], -1, 1).astype(np.float32)
    changes = csr_matrix((signs, (np.concatenate(option), column)), (count, len(row)))
    allowed = np.flatnonzero(~removes | space.removable[owner])
    allowed = allowed[owner[allowed].argsort(kind="stable")]
    return owner[allowed], kind[allowed], changes[allowed]


def _choices(
    group: IndexArray, kind: IndexArray, budgets: tuple[float, ...], most: int
) -> list[IndexArray] | None:
    """The affordable sets of no option, of one, and so on. Within a set the groups ascend."""
    chosen, last = np.empty((1, 0), np.intp), np.array([-1])
    levels = [chosen]
    while len(chosen):
        longer = []
        for which, budget in enumerate(budgets):
            options = np.flatnonzero(kind == which)
            first = np.searchsorted(group[options], last, "right")
            counts = (len(options) - first) * ((kind[chosen] == which).sum(axis=1) < budget)
            most -= int(counts.sum())
            if most < 0:
                return None
            places = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
            longer.append(np.column_stack([chosen.repeat(counts, axis=0), options[places]]))
        chosen = np.vstack(longer)
        last = group[chosen[:, -1]]
        levels.append(chosen)
    return levels


def _rows(row: csr_matrix, changes: csr_matrix, levels: list[IndexArray]) -> Iterator[csr_matrix]:
    options = np.concatenate([level.ravel() for level in levels])
    sizes = np.concatenate([np.full(*level.shape) for level in levels])
    picks = csr_matrix(
        (np.ones(len(options), np.float32), options, np.concatenate([[0], sizes.cumsum()])),
        (len(sizes), changes.shape[0]),
    )
    for start in range(0, len(sizes), _ROWS_AT_ONCE):
        some = picks[start : start + _ROWS_AT_ONCE]
        yield (some @ changes).sorted_indices() + row[np.zeros(some.shape[0], np.intp)]
