"""Making a counterexample to the pruned trees small. No proof depends on this."""

import numpy as np

from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.util.compiling import compiled, jitable
from unswayed.verifiers.values.trees.pruning import NO_CELL, Pruned, evaluate
from unswayed.verifiers.values.trees.relaxation import is_within_budgets


@compiled
def shrink(trees: Pruned, budgets: FloatArray, cells: IndexArray, limit: float) -> None:
    """Undo changes and shorten the others, while the score stays at or below a limit."""
    _undo_changes(trees, cells, limit)
    for variable in range(len(cells)):
        own = trees.own_cell[variable]
        if own == NO_CELL or own == trees.cell_starts[variable]:
            continue
        # Bisect between a cell that is known to be too near and one that is far enough.
        near, far = own, cells[variable]
        while abs(far - near) > 1:
            cells[variable] = middle = (near + far) // 2
            is_reachable = trees.ways[middle] and is_within_budgets(trees, cells, budgets)
            if is_reachable and evaluate(trees, cells) <= limit:
                far = middle
            else:
                near = middle
        cells[variable] = far
    _undo_changes(trees, cells, limit)


@jitable
def _undo_changes(trees: Pruned, cells: IndexArray, limit: float) -> None:
    """Undo the changes that matter least first, until each one that is left is needed."""
    scores = np.empty(len(cells))
    has_undone = True
    while has_undone:
        has_undone = False
        for variable in range(len(cells)):
            cell, own = cells[variable], trees.own_cell[variable]
            scores[variable] = np.inf
            if own != NO_CELL and own != cell:
                cells[variable] = own
                scores[variable] = evaluate(trees, cells)
                cells[variable] = cell
        while True:
            variable = 0
            for other in range(len(cells)):
                if scores[other] < scores[variable]:
                    variable = other
            if not len(cells) or scores[variable] > limit:
                break
            cell = cells[variable]
            cells[variable], scores[variable] = trees.own_cell[variable], np.inf
            if evaluate(trees, cells) <= limit:
                has_undone = True
            else:
                cells[variable] = cell
