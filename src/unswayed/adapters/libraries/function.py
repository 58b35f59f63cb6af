"""The adapter for any function from a batch of samples to their scores. It is a black box."""

from dataclasses import replace
from functools import partial
from typing import Any

from unswayed.adapters.base import ModelAdapter, register_adapter
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription, unsupported
from unswayed.adapters.verdicts import DecisionRule


@register_adapter
class FunctionAdapter(ModelAdapter):
    """Supports every callable that no other adapter claims."""

    name = "function"
    priority = 1000
    applies_options = True
    # A scikit-learn wrapper calls its model's `predict`, and never the model itself.
    works_inside_wrappers = False

    def matches(self, model: Any) -> bool:
        return callable(model)

    def feature_names(self, model: Any) -> None:
        return None

    def n_features(self, model: Any) -> None:
        return None

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        converter = context.input_form or replace(context.converter("dense"), dtype=context.dtype)
        outputs = partial(converter.predict_batched, model)
        rule = DecisionRule.from_probes(outputs, context.probes, context.sign, context.threshold)
        return ModelDescription(
            score=rule.score,
            threshold=rule.threshold,
            predict=rule.predict,
            to_ir=unsupported("it is a function"),
            notes=rule.notes,
        )
