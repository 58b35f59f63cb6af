"""Checking the objects of a skops file before any of them is used.

skops vouches for the types in a file, and not for their content. scikit-learn follows a tree's node
indices blindly, so a crafted tree could make it hang or read outside its arrays.
"""

import gc
from functools import partial
from inspect import isroutine
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import Tree
from sklearn.utils import check_array

from unswayed.adapters.estimators.components import overridden_methods
from unswayed.adapters.libraries.sklearn.trees import (
    GRADIENT_BOOSTING,
    HISTOGRAM_BOOSTING,
    check_trees,
)
from unswayed.errors import UnsupportedModelError

RAW_TREES = Tree, TreePredictor


def check_content(model: Any) -> None:
    """Check every tree and every text vectorizer that the model holds, at any depth.

    Raises
    ------
    UnsupportedModelError
        If a part cannot be checked, or would read other files.
    UnswayedError
        If a tree is malformed.
    """
    objects = _reachable_objects(model)
    checked = {id(tree) for owner in objects for tree in _checked_trees(owner)}
    for part in objects:
        if isinstance(part, RAW_TREES) and id(part) not in checked:
            raise UnsupportedModelError("a tree lies outside any estimator")
        if isinstance(part, CountVectorizer | HashingVectorizer) and part.input != "content":
            raise UnsupportedModelError("a vectorizer reads the files that its input names")


def _reachable_objects(model: Any) -> list[Any]:
    """Return all the data that an object holds, in any kind of container or attribute."""
    found = {}
    pending = [model]
    while pending:
        value = pending.pop()
        if isinstance(value, str | int | float | type | ModuleType) or id(value) in found:
            continue
        found[id(value)] = value
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            pending.append(np.asarray(value).tolist())
        if not isroutine(value):
            pending += gc.get_referents(value)
    return list(found.values())


def _checked_trees(owner: Any) -> list[Any]:
    """Check and return the raw trees that an object runs itself, if there are any."""
    if isinstance(owner, BaseDecisionTree) and hasattr(owner, "tree_"):
        trees = [owner.tree_]
    elif isinstance(owner, GRADIENT_BOOSTING) and hasattr(owner, "estimators_"):
        trees = []  # it runs its members' trees, on its own columns
    elif isinstance(owner, HISTOGRAM_BOOSTING) and hasattr(owner, "_predictors"):
        trees = [predictor for predictors in owner._predictors for predictor in predictors]
    else:
        return []
    # scikit-learn compares the width of its input with this, unless it is missing.
    n_features = getattr(owner, "n_features_in_", None)
    is_altered = any(overridden_methods(owner)) or getattr(owner, "_in_fit", False)
    if not isinstance(n_features, Integral) or is_altered:
        raise UnsupportedModelError("an estimator with trees is not as its `fit` left it")
    check_trees(owner, int(n_features))
    if isinstance(owner, HISTOGRAM_BOOSTING) and owner._preprocessor is not None:
        # With categories, nothing else compares the width of what the trees read.
        check_width = partial(check_array, ensure_all_finite=False, ensure_min_features=n_features)
        owner._preprocessor = make_pipeline(owner._preprocessor, FunctionTransformer(check_width))
    return trees
