"""Symbolic tensors, and the operators that only move their entries.

A symbolic tensor describes one sample's share of a value in the graph, with an object for each
entry. Every function here raises ValueError if an operator would mix the entries of several
samples, or is used in a way that it does not follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.libraries.onnx.graph import Graph, Node

UNUSUAL_USE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError
"""What following an operator may raise if a file uses it in an unforeseen way."""
# Stands for the number of samples in a graph that does not fix it. It is a prime.
_ANY_BATCH_SIZE = 1_000_003


@dataclass(frozen=True, eq=False)
class Tensor:
    """The entries that one sample has in a value of the graph."""

    entries: NDArray[Any]
    """An array of objects. It has the value's shape, but with length 1 along `row_axis`."""
    row_axis: int
    """The axis along which the samples lie."""
    dtype: np.dtype[Any]

    @property
    def row(self) -> list[Any]:
        """The entries of a matrix with a row for each sample, or of a vector of samples."""
        if self.row_axis != 0 or self.entries.ndim > 2:
            raise ValueError("not a matrix")
        return list(self.entries.flat)

    def with_row(self, entries: Sequence[Any], dtype: Any = np.float32) -> "Tensor":
        """Return a matrix that has these entries for each sample."""
        return Tensor(np.fromiter(entries, object, len(entries))[None], 0, np.dtype(dtype))

    def map(self, function: Callable[[Any], Any], dtype: Any = None) -> "Tensor":
        """Apply a function to each entry."""
        return elementwise(function, [self], dtype)

    def inner_axis(self, axis: int) -> int:
        """Return an axis, counted from 0. It must not be that of the samples."""
        axis = range(self.entries.ndim)[axis]
        if axis == self.row_axis:
            raise ValueError("the operator works across samples")
        return axis


Operand = Tensor | NDArray[Any] | None
"""An input of a node: a symbolic tensor, a constant, or an optional one that was left out."""


def elementwise(function: Callable[..., Any], operands: Sequence[Any], dtype: Any = None) -> Tensor:
    """Apply a function to the corresponding entries of tensors and constants, with broadcasting."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    [row_axis] = {tensor.row_axis - tensor.entries.ndim for tensor in tensors}
    arrays = [operand.entries if isinstance(operand, Tensor) else operand for operand in operands]
    entries = np.frompyfunc(function, len(arrays), 1)(*arrays)
    if entries.shape[row_axis] != 1:
        raise ValueError("a constant differs between samples")
    return Tensor(entries, row_axis + entries.ndim, np.dtype(dtype or tensors[-1].dtype))


def reduce(
    function: Callable[[list[Any]], Any], tensor: Tensor, axes: Any, keeps_axes: bool
) -> Tensor:
    """Replace the entries along some axes with a function of them."""
    axes = sorted(map(tensor.inner_axis, np.ravel(axes).tolist()))
    if not axes:
        raise ValueError("without axes, the samples are reduced too")
    moved = np.moveaxis(tensor.entries, axes, range(-len(axes), 0))
    shape = moved.shape[: -len(axes)]
    groups = moved.reshape(prod(shape), -1).tolist()
    entries = np.fromiter(map(function, groups), object, len(groups)).reshape(shape)
    if keeps_axes:
        return replace(tensor, entries=np.expand_dims(entries, axes))
    return Tensor(entries, tensor.row_axis - sum(a < tensor.row_axis for a in axes), tensor.dtype)


def axes_of(node: Node, operands: Sequence[Operand]) -> Any:
    """Return a node's axes, which are an attribute in old graphs and an input in new ones."""
    return node.attributes.get("axes", operands[1] if len(operands) > 1 else None)


def rearrange(graph: Graph, node: Node, operands: Sequence[Any]) -> Tensor | None:
    """Return the output of an operator that only moves entries, or None for any other."""
    tensor, *others = operands
    if node.operator == "Concat":
        return _concatenate(operands, node.attributes["axis"])
    if not isinstance(tensor, Tensor) or any(isinstance(other, Tensor) for other in others):
        return None
    entries = tensor.entries
    match node.operator:
        case "Identity" | "ZipMap":
            return tensor
        case "Reshape":
            return _reshape(tensor, others[0].tolist(), graph.batch_size or _ANY_BATCH_SIZE)
        case "Flatten" if node.attributes.get("axis", 1) == 1 and tensor.row_axis == 0:
            return replace(tensor, entries=entries.reshape(1, -1))
        case "Squeeze":
            axes = axes_of(node, operands)
            if axes is None:
                axes = [a for a, n in enumerate(entries.shape) if n == 1 and a != tensor.row_axis]
            return reduce(_only, tensor, axes, keeps_axes=False) if len(axes) else tensor
        case "Unsqueeze":
            axes = np.ravel(axes_of(node, operands)).tolist()
            expanded = np.expand_dims(entries, axes)
            old_axes = np.delete(np.arange(expanded.ndim), axes)
            return Tensor(expanded, int(old_axes[tensor.row_axis]), tensor.dtype)
        case "Transpose":
            order = list(node.attributes.get("perm", reversed(range(entries.ndim))))
            return Tensor(entries.transpose(order), order.index(tensor.row_axis), tensor.dtype)
        case "Gather":
            return _take(tensor, others[0], node.attributes.get("axis", 0))
        case "ArrayFeatureExtractor":
            return _take(tensor, others[0].ravel(), -1)
        case "Slice":
            return _slice(tensor, *others)
    return None


def _only(entries: list[Any]) -> Any:
    [entry] = entries
    return entry


def _concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    [_] = {tensor.row_axis for tensor in tensors}
    joined = np.concatenate([tensor.entries for tensor in tensors], tensors[0].inner_axis(axis))
    return replace(tensors[0], entries=joined)


def _reshape(tensor: Tensor, shape: list[int], n_samples: int) -> Tensor:
    """Follow a change of shape in which each sample's entries stay together."""
    old_shape = list(tensor.entries.shape)
    old_shape[tensor.row_axis] = n_samples
    shape = [size or old_shape[axis] for axis, size in enumerate(shape)]
    row_axis = None
    if -1 in shape:
        axis = shape.index(-1)
        shape[axis] = prod(old_shape) // -prod(shape)
        row_axis = axis if shape[axis] == n_samples else None
    if row_axis is None:
        row_axis = shape.index(n_samples)
    if prod(old_shape[: tensor.row_axis]) != 1 or prod(shape[:row_axis]) != 1:
        raise ValueError("the samples' entries are interleaved")
    shape[row_axis] = 1
    return Tensor(tensor.entries.reshape(shape), row_axis, tensor.dtype)


def _take(tensor: Tensor, indices: NDArray[Any], axis: int) -> Tensor:
    axis = tensor.inner_axis(axis)
    row_axis = tensor.row_axis + (indices.ndim - 1 if axis < tensor.row_axis else 0)
    return Tensor(np.take(tensor.entries, indices, axis), row_axis, tensor.dtype)


def _slice(tensor: Tensor, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Tensor:
    if steps is not None and np.any(steps != 1):
        raise ValueError("a slice has a step")
    slices = [slice(None)] * tensor.entries.ndim
    for axis, start, end in zip(axes.tolist(), starts.tolist(), ends.tolist(), strict=True):
        slices[tensor.inner_axis(axis)] = slice(start, end)
    return replace(tensor, entries=tensor.entries[tuple(slices)])
