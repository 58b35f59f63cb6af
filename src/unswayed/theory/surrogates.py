"""Surrogates for the 0-1 loss, as functions of the margin. Each takes an array or a tensor."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.util.text import format_list, quoted

Surrogate = Callable[[Any], Any]


def hinge(margin: Any) -> Any:
    return _library(margin).clip(1 - margin, 0, None)


def logistic(margin: Any) -> Any:
    """In bits, so that φ(0) = 1 as the upper bound requires."""
    library = _library(margin)
    return library.logaddexp(library.zeros_like(margin), -margin) / math.log(2)


def exponential(margin: Any) -> Any:
    return _library(margin).exp(-margin)


def squared(margin: Any) -> Any:
    return (1 - margin) ** 2


def sigmoid(margin: Any) -> Any:
    return 1 - _library(margin).tanh(margin)


SURROGATES: dict[str, Surrogate] = {
    phi.__name__: phi for phi in (hinge, logistic, exponential, squared, sigmoid)
}


def surrogate(phi: str | Surrogate) -> Surrogate:
    if callable(phi):
        return phi
    if str(phi).lower() not in SURROGATES:
        raise UnswayedError(
            f"phi {quoted(phi)} is no function, nor one of {format_list(SURROGATES)}."
        )
    return SURROGATES[phi.lower()]


def _library(values: Any) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(values, torch.Tensor) else np
