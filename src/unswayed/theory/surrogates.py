"""Surrogate losses, which training minimises in place of the 0-1 loss.

A surrogate φ is a function of the margin, which is the score times the label ±1. Each function here
accepts a NumPy array or a PyTorch tensor, so the theory and the TRADES loss use the same code.
Bartlett, Jordan and McAuliffe (2006) show that such losses are classification-calibrated.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quote

Surrogate = Callable[[Any], Any]


def hinge(margin: Any) -> Any:
    """Return max(0, 1 - margin)."""
    return _array_library(margin).clip(1 - margin, 0, None)


def logistic(margin: Any) -> Any:
    """Return log2(1 + exp(-margin)). The base 2 makes φ(0) = 1, as the upper bound requires."""
    library = _array_library(margin)
    return library.logaddexp(library.zeros_like(margin), -margin) / math.log(2)


def exponential(margin: Any) -> Any:
    """Return exp(-margin)."""
    return _array_library(margin).exp(-margin)


def squared(margin: Any) -> Any:
    """Return (1 - margin)²."""
    return (1 - margin) ** 2


def sigmoid(margin: Any) -> Any:
    """Return 1 - tanh(margin)."""
    return 1 - _array_library(margin).tanh(margin)


SURROGATES: dict[str, Surrogate] = {
    "hinge": hinge,
    "logistic": logistic,
    "exponential": exponential,
    "squared": squared,
    "sigmoid": sigmoid,
}
"""The built-in surrogate losses, under the names that every `phi` parameter accepts."""


def get_surrogate(phi: str | Surrogate) -> Surrogate:
    """Return the loss for a `phi` argument, which is a function or a name in any letter case."""
    if callable(phi):
        return phi
    if str(phi).lower() not in SURROGATES:
        raise UnswayedError(
            f"phi must be a function or one of {format_list(SURROGATES)}, not {quote(phi)}."
        )
    return SURROGATES[phi.lower()]


def _array_library(values: Any) -> Any:
    """Return `torch` for a tensor and `numpy` otherwise, without ever importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(values, torch.Tensor) else np
