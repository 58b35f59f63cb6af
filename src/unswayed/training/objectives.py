"""What each method minimises under a logical threat: the paper's loss, on attacked rows or not."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.additive import RFGSM
from unswayed.attacks.base import Attack, Batch
from unswayed.attacks.columns import Columns
from unswayed.attacks.logical import Meta
from unswayed.data.table import Rows
from unswayed.models.mlp import MLP, SparseRows, dense_rows
from unswayed.models.scorer import Method

MALWARE_WEIGHT = 1.2


@dataclass(frozen=True)
class Objective:
    columns: Columns
    attack: Attack | None = None

    @classmethod
    def of(cls, method: Method, columns: Columns) -> "Objective":
        """`unified` differs from `additive` in its columns: they are normal forms."""
        if method == "adversarial":
            return cls(columns, Meta())
        if method == "additive":
            return cls(columns.without_removals(), RFGSM())
        return cls(columns, RFGSM() if method == "unified" else None)

    def losses(
        self, module: MLP, rows: Rows, batch_size: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, int]]:
        (X, y), device = rows, self.columns.group.device
        for chosen in map(
            Tensor.numpy, torch.randperm(len(y), generator=generator).split(batch_size)
        ):
            labels = torch.from_numpy(y[chosen]).to(device, torch.float32)
            inputs: Tensor | SparseRows
            if self.attack and labels.any():
                inputs, malicious = dense_rows(X[chosen], device), labels == 1
                batch = Batch.of(module, self.columns, inputs[malicious], generator)
                inputs[malicious] = self.attack.run(batch).rows
            else:
                inputs = SparseRows.of(X[chosen], device)
            weights = torch.where(labels == 1, MALWARE_WEIGHT, 1.0)
            logits = module(inputs)[:, 0]
            yield functional.binary_cross_entropy_with_logits(logits, labels, weights), len(chosen)
