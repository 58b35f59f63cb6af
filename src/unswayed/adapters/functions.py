"""Callables and torch modules: models that only give scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.fidelity import Adapter
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.verdicts import ScoreRule
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.util.arrays import FloatArray

# Beyond this logit, a probability in float32 no longer gives it back to four digits.
SATURATION = 6.0


def adapt_callable(
    function: Callable[[Any], Any],
    feed: InputConverter,
    probes: csr_matrix,
    sign: int,
    threshold: float | None,
) -> Adapter:
    def read() -> ReLUNetwork:
        raise UnsupportedModelError("it is a function")

    rule = ScoreRule.from_probes(partial(feed.predict_batched, function), probes, sign, threshold)
    return Adapter(rule.output, rule.cut, read, rule.flags, notes=rule.notes)


def adapt_module(module: Any, probes: csr_matrix, sign: int, threshold: float | None) -> Adapter:
    import torch

    from unswayed.adapters.torch_graph import read_module
    from unswayed.attacks.discrete.gradients import margin
    from unswayed.util.torch import device_and_dtype, eval_mode, is_half_precision

    device, dtype = device_and_dtype(module)

    def run(rows: torch.Tensor) -> torch.Tensor:
        with eval_mode(module), torch.autocast(device.type, enabled=False):
            outputs: torch.Tensor = module(rows.to(device, dtype))
        margin(outputs, len(rows))  # refuses any other shape
        return outputs

    @torch.no_grad()
    def answer(rows: torch.Tensor) -> torch.Tensor:
        # A lone row would lose its axis to a bare `squeeze`.
        return run(torch.cat([rows, rows]))[:1] if len(rows) == 1 else run(rows)

    def gradient(points: FloatArray) -> FloatArray:
        with torch.inference_mode(False), torch.enable_grad():
            rows = torch.tensor(np.vstack([points, points[:1]]), dtype=dtype, requires_grad=True)
            total = sign * margin(run(rows.clone()).double(), len(rows)).sum()
            slope = (
                torch.autograd.grad(total, rows, allow_unused=True)[0] if total.grad_fn else None
            )
        if slope is None:
            return np.zeros(points.shape)
        slopes: FloatArray = slope[:-1].double().nan_to_num(0, 0, 0).numpy()
        return slopes

    feed = InputConverter("tensor", dtype=torch.float32)
    try:
        feed.scores(answer, probes)
    except RuntimeError as error:
        raise UnswayedError(
            f"The module cannot score rows of {probes.shape[1]} features: {error}. Give X or "
            "feature_names in the columns that it was trained on."
        ) from error
    with eval_mode(module):
        traced = read_module(module, torch.zeros(1, probes.shape[1], device=device, dtype=dtype))

    def read() -> ReLUNetwork:
        if is_half_precision(module):
            raise UnsupportedModelError(
                "it computes in half precision, whose rounding no bound covers"
            )
        if isinstance(traced.network, UnsupportedModelError):
            raise traced.network
        *hidden, (weight, bias) = traced.network.layers
        return ReLUNetwork([*hidden, (sign * weight, sign * bias)])

    is_known = traced.gives_probabilities or not isinstance(traced.network, UnsupportedModelError)
    are_probabilities = traced.gives_probabilities if is_known else None
    rule = ScoreRule.from_probes(
        partial(feed.predict_batched, answer), probes, sign, threshold, are_probabilities
    )
    adapter = Adapter(rule.output, rule.cut, read, rule.flags, gradient=gradient, notes=rule.notes)
    if traced.gives_probabilities:
        return replace(adapter, raw=rule.logit, saturation=SATURATION)
    return adapter
