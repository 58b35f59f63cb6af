"""Validation of the inputs and labels that a caller passes with an Lp-ball threat.

Attacks, audits and training accept arrays, tensors, or the batches of a `DataLoader`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from unswayed.errors import UnswayedError
from unswayed.models.logits import class_numbers
from unswayed.perturbations.lp_ball import check_inputs
from unswayed.threats.ball import Ball

_NOT_A_PAIR = (
    "Each batch must be a pair of inputs and labels, as from "
    "DataLoader(TensorDataset(x, y), batch_size=64)."
)


def validate_batch(x: Any, y: Any, ball: Ball) -> tuple[Tensor, Tensor]:
    """Convert inputs and their labels to tensors.

    Raises
    ------
    UnswayedError
        If the inputs are not finite floating-point numbers within the threat's bounds, or if there
        is not one class number for each of them.
    """
    try:
        inputs = torch.as_tensor(x).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnswayedError(
            f"Under an Lp-ball threat, x must be a tensor or an array, not {type(x)}."
        ) from error
    check_inputs(inputs, ball.bounds)
    return inputs, class_numbers(y, inputs).clone()


def validate_batches(batches: Any, ball: Ball) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each (inputs, labels) pair of an iterable, converted by `validate_batch`."""
    if not isinstance(batches, Iterable):
        raise UnswayedError(_NOT_A_PAIR)
    for batch in batches:
        if not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise UnswayedError(_NOT_A_PAIR)
        yield validate_batch(batch[0], batch[1], ball)
