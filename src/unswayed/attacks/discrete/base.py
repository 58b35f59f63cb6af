"""What the attacks under a logical relation share: 0/1 rows, of which the malicious ones move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from unswayed.attacks.discrete.gradients import ModuleGradients
from unswayed.attacks.module_attack import Batch, ModuleAttack
from unswayed.errors import UnswayedError
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.perturbations.rewrites_torch import RewriteTrace
from unswayed.threats import Threat
from unswayed.util.torch import device_and_dtype

_CELLS_AT_ONCE = 1 << 21
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class DiscreteBatch(Batch):
    target: ModuleGradients
    columns: TorchDiscreteSet
    rewrite_traces: list[RewriteTrace] = field(default_factory=list)

    @classmethod
    def from_rows(
        cls, module: nn.Module, columns: TorchDiscreteSet, start: Tensor, generator: torch.Generator
    ) -> "DiscreteBatch":
        target = ModuleGradients(module, start)
        return cls(start, target.score(start), generator, target, columns)

    def score(self, rows: Tensor) -> Tensor:
        return self.target.score(rows)

    def allows(self, rows: Tensor) -> bool:
        allowed = self.columns.allows(self.start, rows)
        for base, spent in chain.from_iterable(ledger.entries for ledger in self.rewrite_traces):
            if not allowed.all():
                allowed |= self.columns.after_spending(spent).allows(base, rows)
        return _is_binary(rows) and bool(allowed.all())

    def start_rewrite_trace(self) -> RewriteTrace | None:
        """None without rewrites."""
        if self.columns.rewrites is None:
            return None
        self.rewrite_traces.append(RewriteTrace(self.columns, self.start))
        return self.rewrite_traces[-1]

    def lacks_gradient(self, rows: Tensor) -> Tensor:
        return ~self.target.gradient(self.start[rows])[1].any(dim=1)


@dataclass(frozen=True)
class DiscreteAttack(ModuleAttack[DiscreteBatch]):
    def _checked(self, x: Any, y: Any, threat: Threat) -> tuple[Tensor, Tensor]:
        threat.as_relation()
        x = torch.as_tensor(x.toarray() if issparse(x) else x).detach().to_dense()
        y = torch.as_tensor(y, device=x.device).reshape(-1)
        if x.ndim != 2 or not x.shape[1] or len(y) != len(x):
            raise UnswayedError(
                f"x must be a matrix with a row for each of {len(y)} labels, not {tuple(x.shape)}."
            )
        if not (_is_binary(x) and _is_binary(y)):
            raise UnswayedError("Under a logical threat, x and y must hold only 0 and 1.")
        return x, y == 1

    def _batches(
        self,
        module: nn.Module,
        x: Tensor,
        y: Tensor,
        threat: Threat,
        names: Sequence[str] | None,
        generator: torch.Generator,
    ) -> Iterator[tuple[Tensor, DiscreteBatch, bool]]:
        device, dtype = device_and_dtype(module)
        columns = TorchDiscreteSet.from_threat(
            threat, _checked_names(names, x.shape[1], threat), device
        )
        step = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // x.shape[1]))
        for is_malicious in y.unique().tolist():
            for rows in (y == is_malicious).nonzero()[:, 0].split(step):
                start = x[rows].to(device, dtype)
                yield rows, DiscreteBatch.from_rows(module, columns, start, generator), is_malicious


def _is_binary(rows: Tensor) -> bool:
    return bool(((rows == 0) | (rows == 1)).all())


def _checked_names(names: Sequence[str] | None, width: int, threat: Threat) -> list[str]:
    if names is None and threat.needs_names:
        raise UnswayedError("This threat goes by names. Give feature_names for the columns of x.")
    names = list(map(str, range(width) if names is None else names))
    if not len(names) == len(set(names)) == width:
        raise UnswayedError(f"feature_names must be {width} distinct names, one for each column.")
    return names
