"""Finding out how ONNX Runtime tests whether a number is in a set.

By the standard, a member must be equal to one of the set's numbers. Some versions of the runtime
first cut off the number's fraction, and only for some sets. So the runtime itself is asked.
"""

from collections.abc import Sequence

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from unswayed.adapters.libraries.onnx.runtime import Runner
from unswayed.errors import UnsupportedModelError
from unswayed.util.arrays import BoolArray, FloatArray

MEMBER = 6
"""The number of the comparison BRANCH_MEMBER."""
# A number beyond the range of int32, or a missing one, may be cut to either end of that range.
_MAX_CUT_MEMBER = 2**31 - 2


def member_intervals(
    sets: Sequence[FloatArray], precision: type[np.floating]
) -> list[tuple[FloatArray, FloatArray]]:
    """Return, for each set of one operator, the least and the greatest match of each number."""
    intervals = []
    for numbers, cuts in zip(sets, _cuts_fractions(sets, precision), strict=True):
        if not cuts:
            intervals.append((numbers, numbers))
        elif np.abs(numbers).max() > _MAX_CUT_MEMBER:
            raise UnsupportedModelError("a set in its trees matches the numbers that overflow")
        else:
            lows = np.where(numbers > 0, numbers, np.nextafter(numbers - 1, np.inf))
            highs = np.where(numbers < 0, numbers, np.nextafter(numbers + 1, -np.inf))
            intervals.append((lows, highs))
    return intervals


def _cuts_fractions(sets: Sequence[FloatArray], precision: type[np.floating]) -> BoolArray:
    """Mark the sets of integers that match fractions, by running one split on each of them."""
    if not sets:
        return np.empty(0, bool)
    if not all(map(len, sets)):
        raise UnsupportedModelError("a set in its trees is empty")
    n_sets = len(sets)
    listed = np.concatenate([np.append(numbers, np.nan) for numbers in sets])
    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=n_sets,
        tree_roots=range(n_sets),
        nodes_featureids=range(n_sets),
        nodes_modes=numpy_helper.from_array(np.full(n_sets, MEMBER, np.uint8)),
        nodes_splits=numpy_helper.from_array(np.zeros(n_sets, precision)),
        membership_values=numpy_helper.from_array(listed.astype(precision)),
        nodes_truenodeids=range(n_sets),
        nodes_falsenodeids=range(n_sets, 2 * n_sets),
        nodes_trueleafs=[1] * n_sets,
        nodes_falseleafs=[1] * n_sets,
        leaf_targetids=[*range(n_sets)] * 2,
        leaf_weights=numpy_helper.from_array(np.repeat([1, 0], n_sets).astype(precision)),
    )
    element = helper.np_dtype_to_tensor_dtype(np.dtype(precision))
    row = helper.make_tensor_value_info("x", element, [1, n_sets])
    graph = helper.make_graph([node], "sets", [row], [ValueInfoProto(name="y")])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 5)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    smallest = np.array([numbers[np.abs(numbers).argmin()] for numbers in sets])
    fractions = (smallest + np.copysign(0.5, smallest)).astype(precision)
    [matches] = Runner(model.SerializeToString()).run(["y"], {"x": fractions[None]})
    are_integers = [np.all(numbers == numbers.round()) for numbers in sets]
    cuts: BoolArray = (matches[0] > 0) & are_integers
    return cuts
