"""The adapter for scikit-learn's estimators, and for any other object with a `predict` method.

Linear models, naive Bayes, trees and ReLU perceptrons are converted (`predictors`), also behind
transformers that work column by column (`transformers`) and inside voting, bagging and calibration
(`members`). Everything else is a black box.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unswayed.adapters.base import register_adapter
from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.base import EstimatorAdapter, booster_adapters
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.model_files import archive_members


@register_adapter
class SklearnAdapter(EstimatorAdapter):
    """Supports every estimator that no other adapter claims, and opens skops files."""

    name = "sklearn"
    priority = 900
    file_format: str | None = "skops"
    package = "sklearn"

    def matches(self, model: Any) -> bool:
        return hasattr(model, "predict")

    def load(self, path: Path, header: bytes) -> Any | None:
        if "schema.json" not in archive_members(path, header):
            return None
        from unswayed.adapters.libraries.sklearn.skops_files import load_skops

        return load_skops(path)

    def feature_names(self, model: Any) -> list[str] | None:
        # A proxy such as FrozenEstimator shows the attributes of the model that it holds.
        model = getattr(model, "booster_", model)
        for adapter in booster_adapters():
            if adapter.matches(model):
                return adapter.feature_names(model)
        return super().feature_names(model)

    def column_kinds(self, model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
        from unswayed.adapters.libraries.sklearn.kinds import column_kinds

        return column_kinds(model, n_features, form)

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        from unswayed.adapters.libraries.sklearn import convert, numeric, scoring, structure

        is_vote = structure.is_hard_voting(structure.steps_of(model)[-1])
        if is_vote and context.threshold is not None and -1 <= context.threshold < 1:
            # A threshold applies to the label, which is 1 or -1, so these give the model's own.
            context = replace(context, options=replace(context.options, threshold=None))
        output, raw_output = scoring.output_methods(model)
        wrapper_threshold = context.wrappers.threshold
        if context.threshold is None and wrapper_threshold and not wrapper_threshold.is_probability:
            raw_output = getattr(model, "decision_function", None)
        converter = scoring.choose_converter(model, context)
        if context.dtype is not None:
            converter = replace(converter, dtype=context.dtype)
        has_raw_output = raw_output is not None
        return describe_estimator(
            model,
            context,
            converter=converter,
            output=output,
            gives_probabilities=hasattr(model, "predict_proba"),
            raw_output=raw_output,
            to_ir=partial(convert.convert_estimator, model, context, converter, has_raw_output),
            numeric_columns=partial(numeric.numeric_columns, model, context.n_features),
            steepness=scoring.sigmoid_steepness(model),
        )
