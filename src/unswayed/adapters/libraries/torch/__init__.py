"""The adapter for PyTorch modules.

A module that is one chain of affine layers and ReLUs is converted. Any other is a black box to the
verifiers, though attacks can still use its gradients.
"""

import sys
from typing import Any

from unswayed.adapters.base import register_adapter
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.libraries.function import FunctionAdapter


@register_adapter
class TorchAdapter(FunctionAdapter):
    """Supports a `torch.nn.Module` with one output or two. Like a function, it has no names."""

    name = "torch"
    priority = 10
    has_own_precision = True

    def matches(self, model: Any) -> bool:
        # Nobody can hold a module without having imported torch.
        return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        from unswayed.adapters.libraries.torch.describe import describe_module

        return describe_module(model, context)
