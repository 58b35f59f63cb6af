"""A multilayer perceptron on 0/1 features, as a PyTorch module.

This is the form of a detector's network that is trained and attacked. After training it is
converted to a `ReLUNetwork`, which holds plain arrays and does not need PyTorch.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn
from torch.nn import functional

from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork

# The sizes of the hidden layers, as in "Robust Learning against Logical Adversaries" (Wang et al.).
HIDDEN = (300, 300, 300)


class SparseRows(NamedTuple):
    """A sparse batch of 0/1 rows, in the form that `embedding_bag` takes."""

    columns: Tensor
    """The indices of the columns that are 1, for all rows one after another."""
    starts: Tensor
    """For each row, the position in `columns` at which its indices begin."""

    @classmethod
    def from_csr(cls, X: csr_matrix, device: torch.device) -> "SparseRows":
        return cls(
            columns=torch.from_numpy(X.indices).long().to(device),
            starts=torch.from_numpy(X.indptr[:-1]).long().to(device),
        )


def dense_rows(X: csr_matrix, device: torch.device) -> Tensor:
    """Convert a sparse matrix to a dense float32 tensor."""
    return torch.as_tensor(X.toarray(), dtype=torch.float32, device=device)


class MLP(nn.Module):
    """Linear layers with ReLUs between them, which accept dense or sparse rows.

    Each layer is a weight of shape (n_inputs, n_outputs) and a bias. The weight is the transpose of
    that of `torch.nn.Linear`, so that the first layer's output for a sparse sample is the sum of a
    few contiguous rows.
    """

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weight for weight, _ in layers)
        self.biases = nn.ParameterList(bias for _, bias in layers)
        self._layers = list(zip(self.weights, self.biases, strict=True))

    @classmethod
    def random(cls, n_features: int, generator: torch.Generator) -> "MLP":
        """Create a network with one output, and weights distributed as in `torch.nn.Linear`.

        They are drawn from `generator`, and PyTorch's global generator is not touched.
        """

        def uniform(shape: tuple[int, ...], fan_in: int) -> Tensor:
            unscaled = 2 * torch.rand(shape, generator=generator) - 1
            values: Tensor = unscaled / max(fan_in, 1) ** 0.5
            return values

        layers = []
        for n_inputs, n_outputs in pairwise([n_features, *HIDDEN, 1]):
            weight = uniform((n_inputs, n_outputs), fan_in=n_inputs)
            bias = uniform((n_outputs,), fan_in=n_inputs)
            layers.append((weight, bias))
        return cls(layers)

    @classmethod
    def from_network(cls, network: ReLUNetwork) -> "MLP":
        """Copy the weights of a `ReLUNetwork` into a float32 module."""
        layers = [
            (torch.tensor(weight).float(), torch.tensor(bias).float())
            for weight, bias in network.layers
        ]
        return cls(layers)

    def to_network(self) -> ReLUNetwork:
        """Convert the module to a `ReLUNetwork` of plain arrays."""
        return ReLUNetwork(
            [(weight.numpy(force=True), bias.numpy(force=True)) for weight, bias in self._layers]
        )

    def forward(self, rows: Tensor | SparseRows) -> Tensor:
        """Return the last layer's output, of shape (n_samples, n_outputs)."""
        output: Tensor
        (weight, bias), *later_layers = self._layers
        if isinstance(rows, SparseRows):
            output = functional.embedding_bag(rows.columns, weight, rows.starts, mode="sum") + bias
        else:
            output = functional.linear(rows, weight.T, bias)
        for weight, bias in later_layers:
            output = torch.addmm(bias, output.relu(), weight)
        return output


class MLPWithOrFeatures(nn.Module):
    """A network that was trained with OR-features, as a module on the original features alone.

    It computes the OR-features itself, so that an attack gets their part of the gradient too.
    """

    def __init__(self, network: ReLUNetwork, or_features: OrFeatures) -> None:
        super().__init__()
        self.mlp = MLP.from_network(network)
        # Its shape is (n_features, n_or_features).
        self._membership = torch.from_numpy(or_features.matrix.T.toarray())

    def forward(self, rows: Tensor) -> Tensor:
        or_values = (rows @ self._membership.to(rows)).clamp(max=1)
        logits: Tensor = self.mlp(torch.cat([rows, or_values], dim=1))
        return logits
