"""Folding PCA into the linear model or the network that follows it.

Each output of PCA depends on every column, so no verifier could follow it as a preprocessing step.
"""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import StandardScaler

from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import Layer, ReLUNetwork
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import Predictor

_PROJECTIONS = PCA, TruncatedSVD


def split_at_projection(transformers: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the steps before the first projection, and the rest."""
    starts = (index for index, step in enumerate(transformers) if type(step) in _PROJECTIONS)
    start = next(starts, len(transformers))
    return transformers[:start], transformers[start:]


def fold_into(predictor: Predictor, steps: list[Any]) -> Predictor:
    """Return a predictor that applies some projections and scalers before it does its own work."""
    if isinstance(predictor, ReLUNetwork):
        first, *later = predictor.layers
    elif isinstance(predictor, AdditiveModel) and predictor.curvatures is None:
        first, later = Layer(predictor.weights[:, None], np.array([predictor.bias])), []
    else:
        raise UnsupportedModelError("its projection is not followed by a linear model or a network")
    for step in reversed(steps):
        first = _with_step_before(first, step)
    if later:
        return ReLUNetwork([first, *later])
    return AdditiveModel(first.weight[:, 0], first.bias.item())


def _with_step_before(layer: Layer, step: Any) -> Layer:
    weight, means = layer.weight, None
    if type(step) is StandardScaler:
        weight = weight / step.scale_[:, None] if step.with_std else weight
        means = step.mean_ if step.with_mean else None
    elif type(step) is TruncatedSVD:
        weight = step.components_.T @ weight
    elif type(step) is PCA:
        if step.whiten:
            scales = np.sqrt(step.explained_variance_)
            weight = weight / np.maximum(scales, np.finfo(scales.dtype).eps)[:, None]
        weight, means = step.components_.T @ weight, step.mean_
    else:
        raise UnsupportedModelError(f"its projection is followed by {type(step).__name__}")
    return Layer(weight, layer.bias if means is None else layer.bias - means @ weight)
