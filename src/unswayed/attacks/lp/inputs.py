"""Inputs and labels as callers bring them: arrays, tensors, or a DataLoader's batches."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from unswayed.errors import UnswayedError
from unswayed.models.logits import class_numbers
from unswayed.perturbations.lp_ball import check_inputs
from unswayed.threats.ball import Ball


def checked_pair(x: Any, y: Any, ball: Ball) -> tuple[Tensor, Tensor]:
    try:
        inputs = torch.as_tensor(x).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnswayedError(f"Under a ball, x is a tensor or an array, not {type(x)}.") from error
    check_inputs(inputs, ball.bounds)
    return inputs, class_numbers(y, inputs).clone()


def checked_batches(batches: Any, ball: Ball) -> Iterator[tuple[Tensor, Tensor]]:
    for batch in batches if isinstance(batches, Iterable) else [None]:
        if not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise UnswayedError(
                "Each batch must be a pair of inputs and labels, as from "
                "DataLoader(TensorDataset(x, y), batch_size=64)."
            )
        yield checked_pair(batch[0], batch[1], ball)
