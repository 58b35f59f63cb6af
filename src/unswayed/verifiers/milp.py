"""Trees and ReLU networks, written exactly into a Program."""

import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy.sparse import csr_matrix, diags, identity

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.bounds import as_read_by, reachable_leaves
from unswayed.verifiers.crown import unit_ranges
from unswayed.verifiers.milp_program import Answer, Program, Sum

MAX_UNSTABLE_UNITS = 100
# Each unit's constraints are loosened by this, so that no true point lies on the edge of the
# feasible set, where the solver's rounding could cut it off.
_PADDING = 1e-6


def solve(
    parts: Sequence[Submodel], space: Space, origin: Origin, margin: float, seconds: float
) -> Answer:
    """For one row. A network with too many units that could go either way is left out."""
    end, program, scores = time.monotonic() + seconds, Program(space, origin), []
    for part in parts:
        columns = _columns(program, part), *as_read_by(part, space, origin)
        if isinstance(part.model, TreeEnsemble):
            score: Sum | None = _trees(program, part.model, *columns)
        else:
            score = _network(program, part.model, *columns)
        if score is not None:
            scores.append(score._replace(offset=score.offset - part.threshold))
    left = end - time.monotonic()
    if not scores or left <= 0:
        return Answer(False, timed_out=bool(scores))
    return program.solve(scores, margin, left)


def _columns(program: Program, part: Submodel) -> IndexArray:
    """The variables that a part reads. A union is at least each member, and at most their sum."""
    if not part.or_features:
        return program.features
    members = part.or_features.matrix.tocoo()
    unions, each = program.variables(members.shape[0]), identity(members.nnz)
    program.require(0, np.inf, (each, unions[members.row]), (-each, members.col))
    program.require(0, np.inf, (members, program.features), (-identity(len(unions)), unions))
    return np.concatenate([program.features, unions])


def _trees(
    program: Program, trees: TreeEnsemble, columns: IndexArray, space: Space, origin: Origin
) -> Sum:
    """Each tree spreads a weight of 1 over its leaves, and a feature admits one side of its splits.

    One constraint covers all of a tree's leaves that need the same of a feature, which is tighter
    than one for each split.
    """
    leaves = np.flatnonzero(reachable_leaves(trees, space, origin))
    weight, tree = program.variables(len(leaves)), trees.tree_of_leaf[leaves]
    program.require(1, 1, (csr_matrix((np.ones(len(tree)), (tree, np.arange(len(tree))))), weight))

    cells, [movable] = trees.conditions[leaves].tocoo(), space.movable(origin)
    asked = movable[cells.col]
    leaf, feature, present = cells.row[asked], cells.col[asked], cells.data[asked] > 0
    sides, side = np.unique(
        (tree[leaf] * trees.n_features + feature) * 2 + present, return_inverse=True
    )
    needs_set = sides % 2 == 1
    program.require(
        -np.inf,
        ~needs_set,
        (csr_matrix((np.ones(len(leaf)), (side, leaf)), (len(sides), len(leaves))), weight),
        (diags(np.where(needs_set, -1.0, 1.0)), columns[sides // 2 % max(trees.n_features, 1)]),
    )
    return Sum(weight, trees.values[leaves], 0.0)


def _network(
    program: Program, network: ReLUNetwork, columns: IndexArray, space: Space, origin: Origin
) -> Sum | None:
    """Encode a ReLU network with big-M constraints (Tjeng, Xiao and Tedrake 2019).

    A unit that is always on, or always off, is linear. Each other unit gets a binary variable.
    Its constraints are divided by the largest size of its input, so that their terms are near 1
    however the network is scaled: the solver's tolerances are absolute.
    """
    ranges, switches = [], 0
    for low, high in islice(unit_ranges(network, space, origin), len(network.layers) - 1):
        ranges.append((low, high))
        if (switches := switches + int(np.sum((low < 0) & (high > 0)))) > MAX_UNSTABLE_UNITS:
            return None
    # Features that cannot move go into the offsets, where a large weight on one does no harm.
    [movable], (weights, offsets) = space.movable(origin), network.layers[0]
    offsets = offsets + (origin.features[0] & ~movable) @ weights
    variables, weights = columns[movable], weights[movable]
    for (low, high), above in zip(ranges, network.layers[1:], strict=True):
        unstable, on = (low < 0) & (high > 0), low >= 0
        count, scale = int(unstable.sum()), np.maximum(high, -low)[unstable]
        offset = offsets[unstable] / scale
        least, most = low[unstable] / scale - _PADDING, high[unstable] / scale + _PADDING
        output, switch = program.variables(count, 0, most), program.variables(count, whole=True)
        excess = (identity(count), output), (-(weights[:, unstable] / scale).T, variables)
        program.require(offset - _PADDING, np.inf, *excess)
        program.require(-np.inf, offset - least + _PADDING, *excess, (diags(-least), switch))
        program.require(-np.inf, 0, (identity(count), output), (diags(-most), switch))
        variables = np.concatenate([variables, output])
        from_outputs = scale[:, None] * above.weight[unstable]
        weights = np.vstack([weights[:, on] @ above.weight[on], from_outputs])
        offsets = offsets[on] @ above.weight[on] + above.bias
    return Sum(variables, weights[:, 0], float(offsets[0]))
