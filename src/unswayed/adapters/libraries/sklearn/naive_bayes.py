"""Converting naive Bayes. The score is the difference of the two classes' joint log-likelihoods."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.naive_bayes import (
    BernoulliNB,
    CategoricalNB,
    ComplementNB,
    GaussianNB,
    MultinomialNB,
)

from unswayed.errors import UnsupportedModelError
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import FloatArray

NAIVE_BAYES = BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
# A sum in floating point is taken to lose at most this many units in its last place.
_ROUNDING_UNITS = 32


def convert_naive_bayes(model: Any, sign: int) -> AdditiveModel | NumericTrees:
    """Convert one of `NAIVE_BAYES`. BernoulliNB's result takes the binarized input."""
    with np.errstate(all="ignore"):  # `_log_ratio` refuses whatever is not finite
        if type(model) is GaussianNB:
            return _gaussian(model, sign)
        # ComplementNB ignores the priors.
        bias = 0.0 if type(model) is ComplementNB else float(_log_ratio(model.class_log_prior_))
        if type(model) is CategoricalNB:
            tables = [_table_as_tree(_log_ratio(table)) for table in model.feature_log_prob_]
            trees = [tree.on_columns([column], len(tables)) for column, tree in enumerate(tables)]
            constant = _table_as_tree(np.array([bias]))
            return NumericTrees.sum_of([*trees, constant]).scaled(sign)
        weights = _log_ratio(model.feature_log_prob_)
        if type(model) is BernoulliNB:
            if_absent = _log_ratio(np.log(1 - np.exp(model.feature_log_prob_)))
            weights, bias = weights - if_absent, bias + if_absent.sum()
        return AdditiveModel(weights, bias).scaled(sign)


def _log_ratio(by_class: FloatArray) -> FloatArray:
    """Return the second class's terms less the first's."""
    first, second = np.asarray(by_class, np.float64)
    difference: FloatArray = second - first
    if not np.isfinite(difference).all():
        raise UnsupportedModelError("it gives some values a probability of 0")
    return difference


def _gaussian(model: Any, sign: int) -> AdditiveModel:
    means, variances = np.asarray([model.theta_, model.var_], np.float64)
    # Expanding around the narrower of the two distributions keeps large terms from cancelling.
    centres = np.where(variances[0] < variances[1], *means)
    offsets = means - centres
    constants = -0.5 * (np.log(variances) + offsets**2 / variances).sum(axis=1)
    bias = float(_log_ratio(np.log(model.class_prior_) + constants))
    additive = AdditiveModel(_log_ratio(offsets / variances), bias, centres=centres).scaled(sign)
    # The model sums each class's squares before it compares the classes. A large value can drown
    # all other columns in rounding, even in a column on which the classes agree. That loss is
    # counted in the attacker's favour.
    rounding = _ROUNDING_UNITS * float(np.finfo(model.theta_.dtype).eps) * 0.5 / variances.min(0)
    return replace(additive, curvatures=sign * _log_ratio(-0.5 / variances) - rounding)


def _table_as_tree(table: FloatArray) -> NumericTrees:
    """Return a tree on one feature that gives `table[int(x)]`.

    Node k is the leaf of the code k. It hangs from node `len(table) + k`, which tests x < k + 1.
    """
    n_codes = len(table)
    codes = np.arange(n_codes)
    following = np.append(n_codes + codes[1:-1], n_codes - 1)[: n_codes - 1]
    n_nodes = 2 * n_codes - 1
    return NumericTrees.from_nodes(
        n_features=1,
        roots=[n_codes if n_codes > 1 else 0],
        is_leaf=np.arange(n_nodes) < n_codes,
        feature=np.zeros(n_nodes),
        left=np.concatenate([codes, codes[:-1]]),
        right=np.concatenate([codes, following]),
        boundary=np.concatenate([codes, codes[1:]]),
        missing_goes_left=np.ones(n_nodes),
        value=np.pad(table, (0, n_codes - 1)),
    )
