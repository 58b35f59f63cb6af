"""A torch module as a Network, if its traced graph is one chain of affine maps and ReLUs.

Tracing fails where control flow depends on the input, so the chain holds for every row.
"""

import operator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.util.arrays import FloatArray

_RELUS = {functional.relu, torch.relu, torch.relu_, "relu", "relu_"}
_SIGMOIDS = {functional.sigmoid, torch.sigmoid, "sigmoid"}
_SOFTMAXES = {functional.softmax, torch.softmax, "softmax"}
_LOG_SOFTMAXES = {functional.log_softmax, torch.log_softmax, "log_softmax"}
_RESHAPES: set[object] = {torch.flatten, torch.squeeze, torch.reshape}
_RESHAPES |= {"flatten", "squeeze", "reshape", "view", "contiguous", "clone", "float", "double"}
_DROPOUTS = {functional.dropout, functional.alpha_dropout}
_SAMPLE = 3


class Traced(NamedTuple):
    network: ReLUNetwork | UnsupportedModelError
    """It gives logits, also where the module goes on to probabilities."""
    gives_probabilities: bool


def read_module(module: nn.Module, sample: Tensor) -> Traced:
    """The module must be in eval mode. `sample` is one row for it."""
    try:
        # Wrapped, so that its own hooks are traced too; copied, since tracing leaves attributes.
        root = nn.Sequential(deepcopy(module))
        graph = _Tracer().trace(root)
        run = fx.Interpreter(fx.GraphModule(root, graph), garbage_collect_values=False)
        with torch.no_grad():
            run.run(sample.repeat(_SAMPLE, 1))
    except Exception as error:  # a module may object to tracing in any way
        return Traced(UnsupportedModelError(f"it cannot be traced ({type(error).__name__})"), False)
    steps = [n for n in _steps(run) if not _changes_nothing(n, run)]
    squashes = bool(steps) and steps[-1].target in _SIGMOIDS | _SOFTMAXES
    try:
        return Traced(_network(run, sample.shape[1]), squashes)
    except UnsupportedModelError as error:
        return Traced(error, squashes)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_plain = not (m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m))
        return type(m) is nn.BatchNorm1d and is_plain


def _steps(run: fx.Interpreter) -> list[fx.Node]:
    """The nodes whose value depends on the input's values, not only on its shape."""
    start, *nodes, _ = run.graph.nodes
    steps, moving = [], {start}
    for node in nodes:
        asks_shape = node.target in ("size", "dim") or node.args[1:] == ("shape",)
        if not asks_shape and moving.intersection(node.all_input_nodes):
            steps.append(node)
            moving.add(node)
    return steps


def _changes_nothing(node: fx.Node, run: fx.Interpreter) -> bool:
    if node.target in _DROPOUTS:
        return node.kwargs.get("training") is False
    value = run.env[node]
    is_rows = isinstance(value, Tensor) and value.is_floating_point() and value.ndim in (1, 2)
    if node.target is operator.getitem:  # the only column
        return (
            is_rows
            and run.env[node.all_input_nodes[0]].shape == (_SAMPLE, 1)
            and (node.args[1] in ((slice(None), 0), (..., 0)))
        )
    return node.target in _RESHAPES and is_rows and len(value) == _SAMPLE


def _network(run: fx.Interpreter, width: int) -> ReLUNetwork:
    start, *_, end = run.graph.nodes
    steps, chain, is_closed = _steps(run), _Chain(width), False
    moving, last = {start, *steps}, start
    for node in steps:
        arguments = [*node.args, *node.kwargs.values()]
        if [a for a in arguments if isinstance(a, fx.Node) and a in moving] != [last]:
            raise UnsupportedModelError("its layers do not form one chain")
        place, last = arguments.index(last), node
        if _changes_nothing(node, run):
            continue
        if is_closed:
            raise UnsupportedModelError("it goes on after a sigmoid or softmax")
        is_closed = _ends_with_verdict(node, run.env[node])
        if not is_closed:
            chain.take(node, place, run)
    if end.args[0] is not last:
        raise UnsupportedModelError("its layers do not form one chain")
    return chain.network()


def _ends_with_verdict(node: fx.Node, value: Tensor) -> bool:
    if node.target in _SOFTMAXES | _LOG_SOFTMAXES:
        axis = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
        return value.shape[1:] == (2,) and axis in (1, -1)
    return node.target in _SIGMOIDS and value.numel() == _SAMPLE


class _Chain:
    """Affine maps in a row fold into one layer. A weight of None is the identity."""

    def __init__(self, width: int) -> None:
        self._layers: list[tuple[FloatArray, FloatArray]] = []
        self._weight: FloatArray | None = None
        self._bias: FloatArray = np.zeros(width)

    def take(self, node: fx.Node, place: int, run: fx.Interpreter) -> None:
        target, (values, named) = node.target, run.fetch_args_kwargs_from_env(node)
        if target in _RELUS:
            self._close()
        elif node.op == "call_module":
            self._normalise(run.fetch_attr(str(target)))
        elif target is functional.linear and place == 0 and not named:
            self._map(_array(values[1]).T, values[2] if len(values) > 2 else None)
        elif target is torch.addmm and place == 1 and not named:
            self._map(_array(values[2]), values[0])
        elif target in (operator.matmul, torch.matmul) and place == 0:
            self._map(_array(values[1]).reshape(len(self._bias), -1), None)
        elif target is operator.add and _array(values[1 - place]).size in (1, len(self._bias)):
            self._bias = self._bias + _array(values[1 - place]).ravel()
        else:
            raise UnsupportedModelError(f"it uses {getattr(target, '__name__', target)}")

    def network(self) -> ReLUNetwork:
        if len(self._bias) == 2:
            self._map(np.array([[-1.0], [1.0]]), None)
        self._close()
        return ReLUNetwork(self._layers)

    def _normalise(self, norm: Any) -> None:
        if norm.running_mean is None:
            raise UnsupportedModelError("it normalises by each batch's own statistics")
        scale = (_array(norm.weight) if norm.affine else 1) / np.sqrt(
            _array(norm.running_var) + norm.eps
        )
        self._weight = np.diag(scale) if self._weight is None else self._weight * scale
        self._bias = (self._bias - _array(norm.running_mean)) * scale + _array(norm.bias)

    def _map(self, weight: FloatArray, bias: Any) -> None:
        self._weight = weight if self._weight is None else self._weight @ weight
        self._bias = self._bias @ weight + _array(bias).ravel()

    def _close(self) -> None:
        weight = np.eye(len(self._bias)) if self._weight is None else self._weight
        self._layers.append((weight, self._bias))
        self._weight, self._bias = None, np.zeros(len(self._bias))


def _array(value: Any) -> FloatArray:
    array: FloatArray = torch.as_tensor(0 if value is None else value).double().numpy(force=True)
    return array
