"""What each method minimises under a logical threat: the paper's loss, on attacked rows or not."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn import functional

from unswayed.attacks.discrete.additive import RFGSM
from unswayed.attacks.discrete.base import DiscreteAttack, DiscreteBatch
from unswayed.attacks.discrete.greedy import Meta
from unswayed.data.table import Rows
from unswayed.models.detector_model import Method
from unswayed.models.image_config import BETAS
from unswayed.models.logits import logits_of
from unswayed.models.mlp import MLP, SparseRows, dense_rows
from unswayed.perturbations.discrete_torch import TorchDiscreteSet
from unswayed.trades import divergence
from unswayed.training.distributed import shard

MALWARE_WEIGHT = 1.2


@dataclass(frozen=True)
class Objective:
    columns: TorchDiscreteSet
    attack: DiscreteAttack | None = None
    beta: float | None = None
    """With it, TRADES: the clean loss, and the divergence that the attack causes."""

    @classmethod
    def from_config(
        cls, method: Method, columns: TorchDiscreteSet, beta: float | None = None
    ) -> "Objective":
        """`unified` differs from `additive` in its columns: they are normal forms."""
        if method == "trades":
            # The divergence also grows with the score, but only a lower score is an evasion.
            beta = BETAS["trades"] if beta is None else beta
            return cls(columns, Meta() if beta else None, beta)
        if method == "adversarial" or (method == "unified" and columns.rewrites):
            return cls(columns, Meta())
        if method == "additive":
            return cls(columns.without_removals(), RFGSM())
        return cls(columns, RFGSM() if method == "unified" else None)

    def losses(
        self, module: MLP, rows: Rows, batch_size: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, int]]:
        (X, y), device = rows, self.columns.group.device
        for batch in torch.randperm(len(y), generator=generator).split(batch_size):
            chosen = shard(batch).numpy()
            labels = torch.from_numpy(y[chosen]).to(device, torch.float32)
            yield self._loss(module, X[chosen], labels, generator), len(batch)

    def _loss(
        self, module: MLP, X: csr_matrix, labels: Tensor, generator: torch.Generator
    ) -> Tensor:
        malicious = labels == 1
        if not (self.attack and malicious.any()):
            return _weighted_nll(module(SparseRows.from_csr(X, labels.device)), labels)
        inputs = dense_rows(X, labels.device)
        batch = DiscreteBatch.from_rows(module, self.columns, inputs[malicious], generator)
        attacked = self.attack.run(batch).rows
        if self.beta is None:
            inputs[malicious] = attacked
            return _weighted_nll(module(inputs), labels)
        logits = logits_of(module, inputs)
        drift = divergence(logits[malicious], logits_of(module, attacked)).sum() / len(labels)
        return _weighted_nll(logits[:, 1:], labels) + self.beta * drift


def _weighted_nll(logits: Tensor, labels: Tensor) -> Tensor:
    weights = torch.where(labels == 1, MALWARE_WEIGHT, 1.0)
    return functional.binary_cross_entropy_with_logits(logits[:, 0], labels, weights)
