"""The trainable form of a Network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn
from torch.nn import functional

from unswayed.errors import UnswayedError, quoted
from unswayed.models.network import Network
from unswayed.models.unions import Unions

HIDDEN = (300, 300, 300)


class SparseRows(NamedTuple):
    columns: Tensor
    starts: Tensor

    @classmethod
    def of(cls, X: csr_matrix, device: torch.device) -> "SparseRows":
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
    def of(cls, network: Network) -> "MLP":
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

    def network(self) -> Network:
        return Network([(w.numpy(force=True), b.numpy(force=True)) for w, b in self._layers])


class WidenedMLP(nn.Module):
    """A network that also reads unions, as a module on the features alone."""

    def __init__(self, network: Network, unions: Unions) -> None:
        super().__init__()
        self.mlp, self._members = MLP.of(network), torch.from_numpy(unions.matrix.T.toarray())

    def forward(self, rows: Tensor) -> Tensor:
        unions = (rows @ self._members.to(rows)).clamp(max=1)
        logits: Tensor = self.mlp(torch.cat([rows, unions], dim=1))
        return logits


def dense_rows(X: csr_matrix, device: torch.device) -> Tensor:
    return torch.as_tensor(X.toarray(), dtype=torch.float32, device=device)


def find_device(name: str) -> torch.device:
    if name.lower() == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.lower().partition(":")
    if name.lower() == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise UnswayedError(f"The device {quoted(name)} is not auto, cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise UnswayedError(f"PyTorch finds no device {name} here. Use auto or cpu.")
    return torch.device("cuda", int(index or 0))
