"""The trainable form of a Network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn
from torch.nn import functional

from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork

HIDDEN = (300, 300, 300)


class SparseRows(NamedTuple):
    columns: Tensor
    starts: Tensor

    @classmethod
    def from_csr(cls, X: csr_matrix, device: torch.device) -> "SparseRows":
        return cls(*(torch.from_numpy(a).long().to(device) for a in (X.indices, X.indptr[:-1])))


class MLP(nn.Module):
    """Weights have a row for each input, so that a sparse row sums a few of those rows."""

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weight for weight, _ in layers)
        self.biases = nn.ParameterList(bias for _, bias in layers)
        self._layers = list(zip(self.weights, self.biases, strict=True))

    @classmethod
    def random(cls, width: int, generator: torch.Generator) -> "MLP":
        """Drawn as `torch.nn.Linear` draws, without touching the global generator."""

        def draw(fan_in: int, *shape: int) -> Tensor:
            values: Tensor = (2 * torch.rand(shape, generator=generator) - 1) / max(
                fan_in, 1
            ) ** 0.5
            return values

        return cls([(draw(m, m, n), draw(m, n)) for m, n in pairwise([width, *HIDDEN, 1])])

    @classmethod
    def from_network(cls, network: ReLUNetwork) -> "MLP":
        return cls([(torch.tensor(w).float(), torch.tensor(b).float()) for w, b in network.layers])

    def forward(self, rows: Tensor | SparseRows) -> Tensor:
        units: Tensor
        (weight, bias), *rest = self._layers
        if isinstance(rows, SparseRows):
            units = functional.embedding_bag(rows.columns, weight, rows.starts, mode="sum") + bias
        else:
            units = functional.linear(rows, weight.T, bias)
        for weight, bias in rest:
            units = torch.addmm(bias, units.relu(), weight)
        return units

    def network(self) -> ReLUNetwork:
        return ReLUNetwork([(w.numpy(force=True), b.numpy(force=True)) for w, b in self._layers])


class WidenedMLP(nn.Module):
    """A network that also reads unions, as a module on the features alone."""

    def __init__(self, network: ReLUNetwork, unions: OrFeatures) -> None:
        super().__init__()
        self.mlp, self._members = (
            MLP.from_network(network),
            torch.from_numpy(unions.matrix.T.toarray()),
        )

    def forward(self, rows: Tensor) -> Tensor:
        unions = (rows @ self._members.to(rows)).clamp(max=1)
        logits: Tensor = self.mlp(torch.cat([rows, unions], dim=1))
        return logits


def dense_rows(X: csr_matrix, device: torch.device) -> Tensor:
    return torch.as_tensor(X.toarray(), dtype=torch.float32, device=device)
