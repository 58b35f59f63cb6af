"""LightGBM and XGBoost, as a Booster or in scikit-learn's dress."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unswayed.auditing.feeding import Feed
from unswayed.errors import warn
from unswayed.models.foreign.boosters import XGBoostDump, read_lightgbm
from unswayed.models.network import Network
from unswayed.models.trees import Trees

_LIGHTGBM_PROBABILITIES = {"binary", "cross_entropy", "multiclass"}
_XGBOOST_PROBABILITIES = {"binary:logistic", "reg:logistic", "multi:softprob"}
_INFERRED = {
    True: "XGBoost was given sparse rows, where absent means missing, as its splits suggest.",
    False: "XGBoost was given dense rows, where absent means 0, as its splits suggest.",
}


@dataclass(frozen=True)
class Library:
    """What differs between the libraries. The functions take rows from `feed`."""

    feed: Feed
    read: Callable[[int], Trees | Network]
    """Takes the sign that makes higher mean malicious."""
    raw: Callable[[Any], Any] | None
    """The sum that `read` gives, if the model tells it apart from its output."""
    output: Callable[[Any], Any]
    gives_probabilities: bool
    steepness: float = 1.0
    is_booster: bool = True
    notes: tuple[str, ...] = ()


def is_from(model: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def lightgbm_library(model: Any) -> Library:
    booster = getattr(model, "booster_", model)
    header = booster.dump_model(num_iteration=1)
    objective = header.get("objective", "custom")
    sigmoid = re.search(r"sigmoid:(\S+)", objective)
    steepness = float(sigmoid[1]) if sigmoid else 1.0
    if header["average_output"]:
        steepness /= booster.current_iteration()
    return Library(
        Feed("sparse"),
        partial(read_lightgbm, booster),
        partial(model.predict, raw_score=True),
        getattr(model, "predict_proba", model.predict),
        objective.split()[0] in _LIGHTGBM_PROBABILITIES,
        steepness,
    )


def xgboost_library(model: Any, given: Feed | None) -> Library:
    """To XGBoost an absent cell is missing in a sparse matrix, and 0 in a dense one."""
    xgboost = sys.modules["xgboost"]
    is_bare = isinstance(model, xgboost.Booster)
    booster = model if is_bare else model.get_booster()
    dump, zero_is_missing = XGBoostDump(booster), getattr(model, "missing", np.nan) == 0
    fitted_sparse = dump.was_fitted_on_sparse_rows
    is_sparse = fitted_sparse if given is None else given.kind == "sparse"
    if is_sparse != fitted_sparse and not zero_is_missing:
        fitted, audited = ("dense", "sparse") if is_sparse else ("sparse", "dense")
        warn(
            f"The model seems fitted on {fitted} rows, and is audited on {audited} ones, which "
            "XGBoost scores differently. Give X in the form that you use in production."
        )

    def predict(rows: Any, **options: Any) -> Any:
        if is_bare:
            return model.predict(xgboost.DMatrix(rows), validate_features=False, **options)
        return model.predict(rows, **options)

    # Only the dress stops at the best iteration.
    best = None if is_bare else booster.attr("best_iteration")
    return Library(
        Feed("sparse" if is_sparse else "dense"),
        partial(
            dump.read,
            absent_is_missing=is_sparse or zero_is_missing,
            rounds=None if best is None else int(best) + 1,
        ),
        partial(predict, output_margin=True),
        getattr(model, "predict_proba", predict),
        dump.objective in _XGBOOST_PROBABILITIES,
        notes=(_INFERRED[is_sparse],) * (given is None and not zero_is_missing),
    )
