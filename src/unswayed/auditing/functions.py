"""Callables and torch modules: models that only give scores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import logit

from unswayed.auditing.feeding import Feed, difference
from unswayed.auditing.subject import Adapter
from unswayed.errors import UnswayedError, warn
from unswayed.models.foreign import UnreadError
from unswayed.models.network import Network
from unswayed.models.rows import Floats

# Beyond this logit, a probability in float32 no longer gives it back to four digits.
SATURATION = 6.0


def adapt_callable(
    function: Callable[[Any], Any], feed: Feed, probes: csr_matrix, threshold: float | None
) -> Adapter:
    def read() -> Network:
        raise UnreadError("it is a function")

    answers = feed.scores(function, probes)
    are_probabilities = look_like_probabilities(answers)
    if are_probabilities and threshold is None and answers.shape[1] == 1:
        warn("Every score lies from 0 to 1, so the cut-off is taken as 0.5. Or give `threshold`.")

    def output(X: csr_matrix) -> Floats:
        scores = feed.scores(function, X)
        return scores[:, -1] if are_probabilities else difference(scores)

    return Adapter(output, 0.5 * are_probabilities if threshold is None else threshold, read)


def adapt_module(module: Any, probes: csr_matrix, threshold: float | None) -> Adapter:
    import torch

    from unswayed.attacks.modules import evaluating, placement
    from unswayed.attacks.target import margin
    from unswayed.models.foreign.modules import read_module

    device, dtype = placement(module)

    def run(rows: torch.Tensor) -> torch.Tensor:
        with evaluating(module), torch.autocast(device.type, enabled=False):
            outputs: torch.Tensor = module(rows.to(device, dtype))
        margin(outputs, len(rows))  # refuses any other shape
        return outputs.double()

    @torch.no_grad()
    def answer(rows: torch.Tensor) -> torch.Tensor:
        # A lone row would lose its axis to a bare `squeeze`.
        return run(torch.cat([rows, rows]))[:1] if len(rows) == 1 else run(rows)

    def gradient(points: Floats) -> Floats:
        with torch.inference_mode(False), torch.enable_grad():
            rows = torch.tensor(np.vstack([points, points[:1]]), dtype=dtype, requires_grad=True)
            total = margin(run(rows.clone()), len(rows)).sum()
            slope = (
                torch.autograd.grad(total, rows, allow_unused=True)[0] if total.grad_fn else None
            )
        if slope is None:
            return np.zeros(points.shape)
        slopes: Floats = slope[:-1].double().nan_to_num(0, 0, 0).numpy()
        return slopes

    feed = Feed("tensor")
    try:
        feed.scores(answer, probes)
    except RuntimeError as error:
        raise UnswayedError(
            f"The module cannot score rows of {probes.shape[1]} features: {error}. Give X or "
            "feature_names in the columns that it was trained on."
        ) from error
    with evaluating(module):
        traced = read_module(module, torch.zeros(1, probes.shape[1], device=device, dtype=dtype))

    def read() -> Network:
        if isinstance(traced.network, UnreadError):
            raise traced.network
        return traced.network

    if traced.gives_probabilities:
        return Adapter(
            lambda X: feed.scores(answer, X)[:, -1],
            0.5 if threshold is None else threshold,
            read,
            raw=lambda X: logit(feed.scores(answer, X)[:, -1].clip(1e-30, 1 - 1e-15)),
            saturation=SATURATION,
            gradient=gradient,
        )
    if isinstance(traced.network, UnreadError):
        return replace(
            adapt_callable(answer, feed, probes, threshold), read=read, gradient=gradient
        )
    return Adapter(
        lambda X: difference(feed.scores(answer, X)), threshold or 0.0, read, gradient=gradient
    )


def look_like_probabilities(answers: Floats) -> bool:
    add_up = answers.shape[1] == 1 or np.allclose(answers.sum(axis=1), 1, atol=1e-3)
    return add_up and bool(np.all((answers >= 0) & (answers <= 1)))
