"""Reading a CatBoost model's binary form, and converting its trees to the IR.

The binary form is used because CatBoost cannot write JSON for a model with text features. Its
schema is in `catboost/libs/model/flatbuffers` in CatBoost's source.

A model numbers its distinct splits: first those on numbers, then those on features estimated from
text or embeddings, then those on one category, and last those on target statistics. Only the first
kind is converted. The others depend on hashes and on tables, so we call them *opaque*, and ask
CatBoost for their outcomes.
"""

from io import BytesIO
from struct import pack
from typing import Any, NamedTuple

import numpy as np

from unswayed.adapters.libraries.catboost.flatbuffer import FlatTable
from unswayed.adapters.tree_nodes import output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.trees import NumericTrees, first_above
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

SIGNATURE = b"CBM1"
_MAX_NODES = 1 << 24
_NAN_IS_ABOVE_BORDERS = 2
_STEP = np.dtype([("left", "<u2"), ("right", "<u2")])
_SPLIT = np.dtype([("index", "<i4"), ("value", "<u4")])

# The fields of the table TModelTrees.
_DIMENSION, _SPLITS, _SIZES, _STARTS, _CATEGORICAL, _FLOAT, _ONE_HOT, _STATISTICS = range(8)
_LEAF_VALUES, _LEAF_WEIGHTS, _STEPS, _LEAF_POSITIONS, _TEXT, _ESTIMATED = range(8, 14)
# The fields of TFloatFeature. The first two of TCatFeature are its index and its column.
_HAS_NAN, _FLOAT_INDEX, _FLOAT_COLUMN, _FLOAT_BORDERS, _, _NAN_TREATMENT = range(6)
_INDEX, _COLUMN = range(2)
_ESTIMATED_BORDERS, _ONE_HOT_VALUES, _STATISTIC_BORDERS = 3, 1, 1
# The fields of TCtrValueTable, which is a hash table, and of the TModelCtrBase that it starts with.
_BUCKETS, _ENTRIES, _, _N_CLASSES = range(1, 5)
_STATISTIC_KIND = 1
_BUCKET = np.dtype([("hash", "<u8"), ("entry", "<u4")])
_EMPTY_BUCKET = 2**64 - 1
# An entry is a sum and a count, or one count. For the other kinds, it is a count for each class.
_ENTRY_BYTES = {2: 8, 3: 8, 4: 4, 5: 4}


class _Nodes(NamedTuple):
    """The nodes of all the trees, as parallel arrays, and the first node of each tree."""

    roots: IndexArray
    is_leaf: BoolArray
    entries: IndexArray
    """Each node's position in the model's list of leaves, or in its list of the trees' splits."""
    left: IndexArray
    right: IndexArray


class CatBoostDump:
    """The splits and the trees of a fitted model.

    Attributes
    ----------
    split_columns, borders : ndarray
        The column and the threshold of each split on a number. A number above it goes right.
    number_columns : ndarray
        The distinct `split_columns`.
    opaque_sources : list of list of int
        The columns that each opaque split depends on.
    is_one_hot : ndarray of bool
        Whether each opaque split tests a column for one category.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        stream = BytesIO(model._serialize_model())
        stream.seek(len(SIGNATURE))
        self._core = stream.read(_read_length(stream))
        # The tables of the target statistics and of the text features follow the trees.
        self._tables = stream.read()
        self._trees = FlatTable.root(self._core).table(1)
        self._read_number_splits()
        self._read_opaque_splits()

    def to_trees(self, sign: int) -> NumericTrees:
        """Return `sign` times the raw score. With two outputs, that is the second minus the first.

        The trees' features are the `number_columns`, and then the outcomes of the opaque splits.
        """
        signs = output_signs(self._trees.scalar(_DIMENSION, "i", 0), sign)
        scale, biases = self._model.get_scale_and_bias()
        leaf_values = self._trees.vector(_LEAF_VALUES, "<f8").reshape(-1, len(signs)) @ signs
        is_symmetric = not len(self._trees.vector(_STEPS, _STEP))
        nodes = self._symmetric_nodes() if is_symmetric else self._general_nodes(len(signs))
        roots, is_leaf, entries, left, right = nodes
        bias = np.sum(np.multiply(biases, signs)) / max(1, len(roots))
        value = np.zeros(len(is_leaf))
        value[is_leaf] = scale * leaf_values[entries[is_leaf]] + bias

        n_numbers, n_opaque = len(self.number_columns), len(self.opaque_sources)
        positions = np.searchsorted(self.number_columns, self.split_columns)
        # Each of these arrays has an entry for each split, and a last one for the leaves.
        features = np.concatenate([positions, n_numbers + np.arange(n_opaque + 1)])
        boundaries = np.append(first_above(self.borders, np.float32), np.full(n_opaque + 1, 0.5))
        missing_goes_left = np.append(self._missing_goes_left, np.ones(n_opaque + 1, bool))
        splits = np.full(len(is_leaf), -1)
        splits[~is_leaf] = self._trees.vector(_SPLITS, "<i4")[entries[~is_leaf]]
        return NumericTrees.from_nodes(
            n_features=n_numbers + n_opaque,
            roots=roots,
            is_leaf=is_leaf,
            feature=features[splits],
            left=left,
            right=right,
            boundary=boundaries[splits],
            missing_goes_left=missing_goes_left[splits],
            value=value,
        )

    def stumps(self) -> Any:
        """Return a CatBoost model that has a tree of depth 1 for each opaque split.

        Its leaf indices are the outcomes of those splits. The model's own leaf indices would not
        do, since a tree that is not symmetric shows only the splits on one path.
        """
        import catboost

        n_stumps = len(self.opaque_sources)
        dimension = self._trees.scalar(_DIMENSION, "i", 0)
        core = bytearray(self._core)
        trees = FlatTable.root(core).table(1)
        trees.replace_vector(_SPLITS, np.arange(n_stumps, dtype="<i4") + len(self.borders))
        trees.replace_vector(_SIZES, np.ones(n_stumps, "<i4"))
        trees.replace_vector(_STARTS, np.arange(n_stumps, dtype="<i4"))
        trees.replace_vector(_LEAF_VALUES, np.zeros(2 * n_stumps * dimension))
        for field in _LEAF_WEIGHTS, _STEPS, _LEAF_POSITIONS:
            trees.replace_vector(field, np.empty(0))
        content = SIGNATURE + pack("<I", len(core)) + core + self._tables
        return catboost.CatBoost().load_model(stream=BytesIO(content))

    def check_statistics(self) -> None:
        """Raise ValueError if looking a category up would never end, or leave its table."""
        if not self._trees.tables(_STATISTICS):
            return
        stream = BytesIO(self._tables)
        for _ in range(_read_length(stream)):
            table = FlatTable.root(stream.read(_read_length(stream)))
            buckets = table.vector(_BUCKETS, "u1").view(_BUCKET)
            kind = table.table(0).scalar(_STATISTIC_KIND, "b", 0)
            entry_bytes = _ENTRY_BYTES.get(kind, 4 * table.scalar(_N_CLASSES, "i", 0))
            n_entries = len(table.vector(_ENTRIES, "u1")) // max(1, entry_bytes)
            used = buckets["entry"][buckets["hash"] != _EMPTY_BUCKET]
            if entry_bytes < 1 or len(used) == len(buckets) or np.any(used >= n_entries):
                raise ValueError("a table of its target statistics is malformed")

    def _read_number_splits(self) -> None:
        features = self._trees.tables(_FLOAT)
        borders = [feature.vector(_FLOAT_BORDERS, "<f4") for feature in features]
        counts = list(map(len, borders))
        columns = np.array(
            [feature.scalar(_FLOAT_COLUMN, "i", -1) for feature in features], np.intp
        )
        goes_right = [
            feature.scalar(_HAS_NAN, "b", 0)
            and feature.scalar(_NAN_TREATMENT, "b", 0) == _NAN_IS_ABOVE_BORDERS
            for feature in features
        ]
        self.split_columns: IndexArray = np.repeat(columns, counts)
        self.borders: FloatArray = np.concatenate([np.empty(0), *borders])
        self.number_columns: IndexArray = np.unique(self.split_columns)
        self._missing_goes_left = ~np.repeat(np.array(goes_right, bool), counts)

    def _read_opaque_splits(self) -> None:
        # A split refers to a feature by its index among those of its type.
        numbers = {
            f.scalar(_FLOAT_INDEX, "i", -1): f.scalar(_FLOAT_COLUMN, "i", -1)
            for f in self._trees.tables(_FLOAT)
        }
        categorical = {
            f.scalar(_INDEX, "i", -1): f.scalar(_COLUMN, "i", -1)
            for f in self._trees.tables(_CATEGORICAL)
        }
        model = self._model
        texts = [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()]
        sources: list[list[int]] = []
        for feature in self._trees.tables(_ESTIMATED):
            sources += [texts] * len(feature.vector(_ESTIMATED_BORDERS, "<f4"))
        first_one_hot = len(sources)
        for feature in self._trees.tables(_ONE_HOT):
            column = categorical[feature.scalar(_INDEX, "i", -1)]
            sources += [[column]] * len(feature.vector(_ONE_HOT_VALUES, "<i4"))
        one_hot = range(first_one_hot, len(sources))
        for feature in self._trees.tables(_STATISTICS):
            # A statistic is kept for a combination of categorical columns and of other splits.
            combination = feature.table(0).table(0).table(0)
            columns = {categorical[index] for index in combination.vector(0, "<i4")}
            columns |= {numbers[index] for index in combination.vector(1, _SPLIT)["index"]}
            columns |= {categorical[index] for index in combination.vector(2, _SPLIT)["index"]}
            sources += [sorted(columns)] * len(feature.vector(_STATISTIC_BORDERS, "<f4"))
        self.opaque_sources = sources
        self.is_one_hot: BoolArray = np.isin(np.arange(len(sources)), one_hot)

    def _symmetric_nodes(self) -> _Nodes:
        """Expand trees that have one split for each level. The last one gives a leaf's top bit."""
        depths = self._trees.vector(_SIZES, "<i4").astype(np.intp)
        if np.sum(2.0 ** (depths + 1)) > _MAX_NODES:
            raise UnsupportedModelError(f"its trees have more than {_MAX_NODES:,} nodes")
        n_leaves = 1 << depths
        sizes = 2 * n_leaves - 1
        roots = np.cumsum(sizes) - sizes
        tree = np.repeat(np.arange(len(depths)), sizes)
        # The root is number 1 in its tree, and the children of number i are 2i and 2i + 1.
        number = np.arange(len(tree)) - roots[tree] + 1
        level = np.frexp(number)[1] - 1
        is_leaf = level == depths[tree]
        last_splits = self._trees.vector(_STARTS, "<i4") + depths - 1
        first_leaves = np.cumsum(n_leaves) - n_leaves
        leaves = first_leaves[tree] + number - n_leaves[tree]
        entries = np.where(is_leaf, leaves, last_splits[tree] - level)
        left = roots[tree] + 2 * number - 1
        return _Nodes(roots, is_leaf, entries, left, left + 1)

    def _general_nodes(self, n_outputs: int) -> _Nodes:
        """Read trees in which a step of 0 to a child ends at a value that the node itself holds."""
        steps = self._trees.vector(_STEPS, _STEP)
        nodes = np.arange(len(steps))
        leaves = self._trees.vector(_LEAF_POSITIONS, "<u4").astype(np.intp) // n_outputs
        has_left, has_right = steps["left"] > 0, steps["right"] > 0
        is_leaf = ~(has_left | has_right)
        # A node with one child gets a new leaf for the other.
        has_one_child = has_left != has_right
        new_leaves = len(steps) + np.cumsum(has_one_child) - 1
        padding = 0, int(has_one_child.sum())
        return _Nodes(
            roots=self._trees.vector(_STARTS, "<i4").astype(np.intp),
            is_leaf=np.pad(is_leaf, padding, constant_values=True),
            entries=np.append(np.where(is_leaf, leaves, nodes), leaves[has_one_child]),
            left=np.pad(np.where(has_left, nodes + steps["left"], new_leaves), padding),
            right=np.pad(np.where(has_right, nodes + steps["right"], new_leaves), padding),
        )


def _read_length(stream: BytesIO) -> int:
    return int.from_bytes(stream.read(4), "little")
