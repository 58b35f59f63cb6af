"""The former interface of the discrete objectives, until benchmarks/networks.py is updated."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from unswayed.training.neural.discrete.objectives import OBJECTIVES, discrete_steps


class Objective:
    """Pairs each step with its loss."""

    @staticmethod
    def from_config(method: Any, perturbations: Any) -> SimpleNamespace:
        def losses(module: Any, rows: Any, batch_size: int, generator: Any) -> Iterator[Any]:
            for step in discrete_steps(module, rows, perturbations, 0, batch_size, generator):
                yield SimpleNamespace(loss=OBJECTIVES[method](step), n_samples=step.n_samples)

        return SimpleNamespace(losses=losses)
