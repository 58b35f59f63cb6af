"""Converting between models over values and models whose inputs are all 0 or 1."""

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.flat_trees import LEAF, present_children
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import ValueModel
from unswayed.models.values.preprocessor import NO_SOURCE
from unswayed.models.values.trees import NO_FEATURE, NumericTrees
from unswayed.util.arrays import FloatArray, IndexArray

_JUST_ABOVE_ONE = 1.001
# A split further out than this only parts missing values from numbers.
_ABOVE_ALL_COUNTS = 1e20


def to_boolean(model: ValueModel) -> TreeEnsemble | ReLUNetwork | None:
    """Return a model that has the same score on 0/1 inputs, up to a constant, or None.

    There is one if the model has a single member without a link function, and each number that its
    predictor reads depends on at most one input.
    """
    member, *others = model.members
    preprocessor = member.preprocessor
    has_several_sources = np.diff(preprocessor.sources.indptr) > 1
    if others or member.link or np.any(has_several_sources & member.used_outputs()):
        return None
    n_outputs, n_features = preprocessor.sources.shape
    sources = preprocessor.single_sources()
    # Row 0 has each output where its source is 0, and row 1 where it is 1.
    images = preprocessor.transform(csr_matrix(np.repeat([[0.0], [1.0]], n_features, axis=1)))
    predictor = member.predictor
    if isinstance(predictor, NumericTrees):
        return _boolean_trees(predictor, images, sources, n_features)

    outputs = np.flatnonzero(sources != NO_SOURCE)
    gather = csr_matrix(
        (np.ones(len(outputs)), (sources[outputs], outputs)), (n_features, n_outputs)
    )
    if isinstance(predictor, AdditiveModel):
        if_absent, if_present = predictor.terms(images)
        return ReLUNetwork([((gather @ (if_present - if_absent))[:, None], np.zeros(1))])
    (weight, bias), *later_layers = predictor.layers
    if_absent, if_present = images
    first_layer = gather @ ((if_present - if_absent)[:, None] * weight), bias + if_absent @ weight
    return ReLUNetwork([first_layer, *later_layers])


def from_boolean(ensemble: TreeEnsemble) -> NumericTrees:
    """Return trees on numbers that have the ensemble's scores where the numbers are 0 and 1."""
    features = np.concatenate([tree.nodes for tree in ensemble.trees])
    is_leaf = features == LEAF
    values = np.zeros(len(features))
    values[is_leaf] = ensemble.values
    return NumericTrees.from_nodes(
        n_features=ensemble.n_features,
        roots=np.cumsum([0, *(len(tree.nodes) for tree in ensemble.trees[:-1])]),
        is_leaf=is_leaf,
        feature=features,
        left=np.arange(len(features)) + 1,
        right=present_children(features),
        boundary=np.full(len(features), 0.5),
        missing_goes_left=np.ones(len(features), bool),
        value=values,
    )


def split_above_one(model: ValueModel, sample: csr_matrix, columns: list[int]) -> list[int]:
    """Return those of some 0/1 columns in which a tree has a split beyond the image of 1."""
    cells = sample.toarray().astype(np.float64).repeat(2, axis=0)
    cells[:, columns] = [[0], [1]]
    found: set[int] = set()
    for member in model.members:
        trees, preprocessor = member.predictor, member.preprocessor
        if columns and isinstance(trees, NumericTrees):
            outputs = trees.boundary_features
            at_zero, at_one = preprocessor.transform(csr_matrix(cells))[:, outputs]
            with np.errstate(all="ignore"):
                positions = (trees.boundaries - at_zero) / (at_one - at_zero)
            is_above = (positions > _JUST_ABOVE_ONE) & (positions < _ABOVE_ALL_COUNTS)
            found.update(preprocessor.single_sources()[outputs[is_above]].tolist())
    return sorted(found.intersection(columns))


def _boolean_trees(
    trees: NumericTrees, images: FloatArray, sources: IndexArray, n_features: int
) -> TreeEnsemble:
    """Drop each split that sends 0 and 1 the same way, or that an earlier split has decided."""
    splits = trees.splits
    children = np.zeros((2, len(trees.feature)), np.intp)
    for bit, image in enumerate(images):
        goes_left = trees.goes_left(splits, image[trees.feature[splits]])
        children[bit, splits] = np.where(goes_left, trees.left[splits], trees.right[splits])
    if_absent, if_present = children.tolist()
    is_leaf = (trees.feature == NO_FEATURE).tolist()
    features = sources[trees.feature].tolist()
    values = trees.value.tolist()

    def convert(root: int) -> Tree:
        nodes = []
        leaves = []
        # Each entry is a node, and the features that the path to it has decided.
        pending: list[tuple[int, dict[int, bool]]] = [(root, {})]
        while pending:
            node, path = pending.pop()
            feature = features[node]
            if is_leaf[node]:
                nodes.append(LEAF)
                leaves.append(values[node])
            elif feature in path or if_absent[node] == if_present[node]:
                pending.append((if_present[node] if path.get(feature) else if_absent[node], path))
            else:
                nodes.append(feature)
                pending.append((if_present[node], path | {feature: True}))
                pending.append((if_absent[node], path | {feature: False}))
        return Tree(nodes, leaves)

    return TreeEnsemble(list(map(convert, trees.roots.tolist())), n_features)
