"""The parts of scikit-learn's composite estimators, and the columns that each part receives.

Only scikit-learn's exact classes count, since a subclass may use its parts differently.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from unswayed.util.arrays import IndexArray

BAGGING = BaggingClassifier, BaggingRegressor
VOTING = VotingClassifier, VotingRegressor
PARALLEL_TRANSFORMERS = ColumnTransformer, FeatureUnion


class Branch(NamedTuple):
    """One of the transformers whose outputs a ColumnTransformer or a FeatureUnion joins."""

    transformer: Any
    columns: IndexArray
    weight: Any
    n_outputs: int | None
    """None if the composite has not recorded it."""


def without_proxies(model: Any) -> Any:
    """Return the estimator inside any FrozenEstimator or parameter search."""
    if type(model) is FrozenEstimator:
        return without_proxies(model.estimator)
    is_search = type(model).__module__.startswith("sklearn.model_selection.")
    if is_search and "best_estimator_" in vars(model):
        return without_proxies(model.best_estimator_)
    return model


def steps_of(model: Any) -> list[Any]:
    """Return the steps of a pipeline, with nested ones spelt out. Any other model is one step."""
    model = without_proxies(model)
    if model is None or (isinstance(model, str) and model == "passthrough"):
        return []
    if type(model) is Pipeline:
        return [step for _, part in model.steps for step in steps_of(part)]
    return [model]


def branches_of(composite: Any, n_inputs: int) -> list[Branch]:
    """Return the branches of one of `PARALLEL_TRANSFORMERS`, in the order of their outputs."""
    weights = composite.transformer_weights or {}
    if type(composite) is FeatureUnion:
        return [
            Branch(transformer, np.arange(n_inputs), weights.get(name, 1), None)
            for name, transformer in composite.transformer_list
            if transformer != "drop"
        ]
    branches = []
    for name, transformer, _ in composite.transformers_:
        outputs = composite.output_indices_[name]
        if n_outputs := outputs.stop - outputs.start:
            columns = np.asarray(composite._transformer_to_input_indices[name], np.intp)
            branches.append(Branch(transformer, columns, weights.get(name, 1), n_outputs))
    return branches


def is_hard_voting(model: Any) -> bool:
    return type(model) is VotingClassifier and model.voting == "hard"


def voting_weights(model: Any) -> list[float]:
    """Return the share of each fitted member of one of `VOTING`."""
    weights = [1.0] * len(model.estimators) if model.weights is None else model.weights
    kept = [
        weight
        for (_, member), weight in zip(model.estimators, weights, strict=True)
        if member != "drop"
    ]
    return [float(weight / sum(kept)) for weight in kept]
