"""The batch and the base class that all gradient attacks under a discrete threat share.

The samples are rows of 0s and 1s. Only the malicious ones are attacked, because only they gain
anything from a lower score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from unswayed.attacks.discrete.gradients import ModuleGradients
from unswayed.attacks.module_attack import Batch, IndexedBatch, ModuleAttack
from unswayed.errors import UnswayedError
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.perturbations.rewrite_trace import RewriteTrace
from unswayed.threats import Threat
from unswayed.util.torch import device_and_dtype

# A batch is dense, so both its samples and its entries (samples times features) are limited.
_MAX_BATCH_SIZE = 512
_MAX_BATCH_ENTRIES = 1 << 21


@dataclass(frozen=True)
class DiscreteBatch(Batch):
    """A batch of 0/1 samples under a discrete threat, of shape (n_samples, n_features)."""

    target: ModuleGradients
    """The module under attack."""
    columns: TorchDiscreteSet
    """The changes that the threat allows in the module's columns."""
    rewrite_traces: list[RewriteTrace] = field(default_factory=list)
    """The rewrites that each search of this batch has made, which `allows` needs."""

    @classmethod
    def from_rows(
        cls, module: nn.Module, columns: TorchDiscreteSet, start: Tensor, generator: torch.Generator
    ) -> "DiscreteBatch":
        """Score the samples `start`, which must have the module's device and dtype."""
        target = ModuleGradients(module, start)
        return cls(
            start=start,
            scores=target.score(start),
            generator=generator,
            target=target,
            columns=columns,
        )

    def score(self, rows: Tensor) -> Tensor:
        return self.target.score(rows)

    def allows(self, rows: Tensor) -> bool:
        """Return whether every row is binary, and can be reached from its original sample.

        Additions, removals and swaps must lead to it, either from the original or from a state
        that recorded rewrites led to.
        """
        allowed = self.columns.allows(self.start, rows)
        for state in chain.from_iterable(trace.states for trace in self.rewrite_traces):
            if allowed.all():
                break
            allowed |= self.columns.after_spending(state.additions_spent).allows(state.rows, rows)
        return _is_binary(rows) and bool(allowed.all())

    def start_rewrite_trace(self) -> RewriteTrace | None:
        """Return a new trace for a search to make its rewrites with, or None if there are none."""
        if self.columns.rewrites is None:
            return None
        trace = RewriteTrace(self.columns, self.start)
        self.rewrite_traces.append(trace)
        return trace

    def lacks_gradient(self, selection: Tensor) -> Tensor:
        _, gradient = self.target.gradient(self.start[selection])
        return ~gradient.any(dim=1)


@dataclass(frozen=True)
class DiscreteAttack(ModuleAttack[DiscreteBatch]):
    """An attack under a discrete threat. A subclass implements `search`."""

    def _validate(self, x: Any, y: Any, threat: Threat) -> tuple[Tensor, Tensor]:
        """Return the samples as a dense matrix, and the labels as a mask of the malicious ones."""
        threat.as_relation()  # This refuses an Lp-ball threat.
        x = torch.as_tensor(x.toarray() if issparse(x) else x).detach().to_dense()
        y = torch.as_tensor(y, device=x.device).reshape(-1)
        if x.ndim != 2 or not x.shape[1] or len(y) != len(x):
            raise UnswayedError(
                f"x must be a matrix with a row for each of {len(y)} labels, but its shape is "
                f"{tuple(x.shape)}."
            )
        if not (_is_binary(x) and _is_binary(y)):
            raise UnswayedError("Under a discrete threat, x and y must hold only 0 and 1.")
        return x, y == 1

    def _make_batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        feature_names: Sequence[str] | None,
        generator: torch.Generator,
    ) -> Iterator[IndexedBatch[DiscreteBatch]]:
        """Yield the benign samples, which are only scored, and then the malicious ones."""
        device, dtype = device_and_dtype(module)
        n_features = x.shape[1]
        names = _column_names(feature_names, n_features, threat)
        columns = TorchDiscreteSet.from_threat(threat, names, device)
        batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ENTRIES // n_features))
        for is_malicious in y.unique().tolist():
            for indices in (y == is_malicious).nonzero()[:, 0].split(batch_size):
                start = x[indices].to(device, dtype)
                batch = DiscreteBatch.from_rows(module, columns, start, generator)
                yield IndexedBatch(indices, batch, should_attack=is_malicious)


def _is_binary(values: Tensor) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _column_names(names: Sequence[str] | None, n_features: int, threat: Threat) -> list[str]:
    """Validate the caller's feature names. If none are given or needed, number the columns."""
    if names is None and threat.needs_names:
        raise UnswayedError(
            "This threat refers to features by name. Give feature_names for the columns of x."
        )
    names = list(map(str, range(n_features) if names is None else names))
    if len(names) != n_features or len(set(names)) != n_features:
        raise UnswayedError(
            f"feature_names must be {n_features} distinct names, one for each column of x."
        )
    return names
