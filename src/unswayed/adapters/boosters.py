"""LightGBM and XGBoost, as a Booster or as a scikit-learn estimator."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unswayed.adapters.categories import (
    USE_A_FRAME,
    coded_values,
    lightgbm_categories,
    plain_values,
)
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.lightgbm_trees import LightGBMDump
from unswayed.adapters.xgboost_trees import XGBoostDump
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble

_LIGHTGBM_PROBABILITIES = {"binary", "cross_entropy", "multiclass", "multiclassova"}
_XGBOOST_PROBABILITIES = {"binary:logistic", "reg:logistic", "multi:softprob"}
_XGBOOST_LABELS = {"binary:hinge", "multi:softmax"}
_GUESSED_CATEGORIES = (
    "the model has not recorded which of its columns were pandas categories, and the audit had to "
    f"guess. {USE_A_FRAME.removesuffix('.')}"
)
_CODED = (
    "In categorical columns, 0 and 1 were given the codes that the model has recorded for them."
)


@dataclass(frozen=True)
class Library:
    """What differs between the libraries. The functions take rows from `feed`."""

    feed: InputConverter
    read: Callable[[int], TreeEnsemble | ReLUNetwork]
    """Takes the sign that makes higher mean malicious."""
    raw: Callable[[Any], Any] | None
    """The sum that `read` gives, if the model tells it apart from its output."""
    output: Callable[[Any], Any]
    gives_probabilities: bool
    numeric_columns: Callable[[], Iterable[int]]
    """Yields the columns in which the model shows that it reads other values than 0 and 1."""
    steepness: float = 1.0
    is_booster: bool = True
    picks_class_by_raw_sign: bool = False
    """Whether its class is 1 just where the raw sum is above 0, though no sigmoid links them."""
    doubt: str | None = None
    """Why nothing may be proved."""
    notes: tuple[str, ...] = ()


def lightgbm_library(model: Any, given: InputConverter | None) -> Library:
    booster = getattr(model, "booster_", model)
    dump, width = LightGBMDump(booster), booster.num_feature()
    feed, values, is_guess = InputConverter("sparse"), plain_values(width), False
    # LightGBM takes the cells of an array as they are, and looks up those of a DataFrame.
    if given is None or given.kind == "frame":
        in_frame = given.categorical_columns if given else []
        categories, is_guess = lightgbm_categories(booster, dump, in_frame)
        values = coded_values(width, categories, dump.split_columns())
        if given and in_frame and booster.pandas_categorical is not None:
            feed = given
        elif not np.array_equal(values, plain_values(width)):
            feed = InputConverter("dense", values=values)

    def read(sign: int) -> TreeEnsemble:
        options = model.get_params() if model is not booster else {}
        if options.get("pred_early_stop"):
            raise UnsupportedModelError("it stops adding up trees early")
        return dump.read(sign, values)

    return Library(
        feed,
        read,
        partial(model.predict, raw_score=True),
        getattr(model, "predict_proba", model.predict),
        gives_probabilities=dump.objective in _LIGHTGBM_PROBABILITIES,
        numeric_columns=dump.numeric_columns,
        steepness=dump.steepness,
        picks_class_by_raw_sign=dump.objective == "multiclassova",
        doubt=_GUESSED_CATEGORIES if is_guess else None,
        notes=(_CODED,) if feed.values is not None else (),
    )


def xgboost_library(model: Any, given: InputConverter, is_users_form: bool) -> Library:
    """To XGBoost an absent cell is missing in a sparse matrix, and 0 in a dense one.

    Where `given` is not the user's own form of rows, the model's record of its categories decides
    their codes.
    """
    xgboost = sys.modules["xgboost"]
    is_bare = isinstance(model, xgboost.Booster)
    booster = model if is_bare else model.get_booster()
    dump, width = XGBoostDump(booster), booster.num_features()
    feed, values = (
        InputConverter("sparse" if given.kind == "sparse" else "dense"),
        plain_values(width),
    )
    if given.categorical_columns:
        feed = replace(given, names=booster.feature_names or given.names)
    elif (given.kind == "frame" or not is_users_form) and (categories := dump.categories()):
        values = coded_values(width, categories, dump.split_columns())
        feed = InputConverter("dense", values=values)
    values = np.where(values == getattr(model, "missing", np.nan), np.nan, values)
    if feed.kind == "sparse":
        values[0] = np.nan

    def predict(rows: Any, **options: Any) -> Any:
        if is_bare:
            matrix = xgboost.DMatrix(rows, enable_categorical=True)
            return model.predict(matrix, validate_features=False, **options)
        return model.predict(rows, **options)

    def read(sign: int) -> TreeEnsemble | ReLUNetwork:
        if feed.categorical_columns and dump.split_columns().intersection(feed.categorical_columns):
            raise UnsupportedModelError("it has categorical splits")
        # Only the scikit-learn estimator stops at the best iteration.
        best = None if is_bare else booster.attr("best_iteration")
        return dump.read(sign, values, rounds=None if best is None else int(best) + 1)

    has_softmax = dump.objective == "multi:softmax" and hasattr(model, "predict_proba")
    return Library(
        feed,
        read,
        partial(predict, output_margin=True),
        getattr(model, "predict_proba", predict),
        gives_probabilities=dump.objective in _XGBOOST_PROBABILITIES or has_softmax,
        numeric_columns=partial(dump.numeric_columns, bool(np.isnan(values[0]).all())),
        picks_class_by_raw_sign=dump.objective in _XGBOOST_LABELS,
        notes=(_CODED,) if feed.values is not None else (),
    )
