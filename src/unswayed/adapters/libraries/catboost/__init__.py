"""The adapter for CatBoost's estimators, and for its binary and JSON files."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from scipy.special import expit

from unswayed.adapters.base import register_adapter
from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext, WrapperThreshold
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.base import BoosterAdapter, is_from_package
from unswayed.adapters.estimators.categories import USE_A_DATAFRAME
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.catboost import inputs
from unswayed.adapters.libraries.catboost.convert import to_member
from unswayed.adapters.libraries.catboost.dump import CatBoostDump
from unswayed.adapters.libraries.catboost.files import load_model
from unswayed.adapters.libraries.catboost.scorer import CatBoostScorer
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.values.model import Member, ValueModel
from unswayed.util.text import format_list

_ONE_SIGMOID_FOR_EACH_CLASS = "MultiClassOneVsAll"


@register_adapter
class CatBoostAdapter(BoosterAdapter):
    """Supports CatBoost models, with splits on anything that they can be fitted on."""

    name = "catboost"
    priority = 45
    file_format = "CatBoost"
    package = "catboost"

    def matches(self, model: Any) -> bool:
        return isinstance(model, CatBoostScorer) or super().matches(model)

    def is_booster(self, component: Any) -> bool:
        return is_from_package(component, self.package) and component.is_fitted()

    def load(self, path: Path, header: bytes) -> Any | None:
        return load_model(path, header)

    def prepare(self, model: Any) -> Any:
        if not _estimator_of(model).is_fitted():
            raise UnswayedError("The CatBoost model is not fitted. Fit it first.")
        if isinstance(model, CatBoostScorer) or hasattr(model, "predict_proba"):
            return model
        return CatBoostScorer(model)

    def title(self, model: Any) -> str:
        return super().title(_estimator_of(model))

    def feature_names(self, model: Any) -> list[str]:
        return list(_estimator_of(model).feature_names_)

    def column_kinds(self, model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
        return inputs.column_kinds(_estimator_of(model), form)

    def convert_component(self, model: Any, sample: Any, sign: int) -> Member:
        if _own_threshold(model) is not None:
            raise UnsupportedModelError("a CatBoost model in it has a threshold of its own")
        # An earlier step may have put categories into the sample that the audit never tries.
        member = to_member(CatBoostDump(model), sample, sign, is_listed=False)
        return replace(member, link=expit if _has_sigmoid(model) else None)

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        estimator = _estimator_of(model)
        dump = CatBoostDump(estimator)
        converter = inputs.choose_converter(estimator, context)
        threshold = _own_threshold(model)
        if threshold is not None and context.wrappers.threshold is None:
            wrappers = replace(context.wrappers, threshold=WrapperThreshold(threshold, True))
            context = replace(context, wrappers=wrappers)

        def to_ir() -> ValueModel:
            sample = converter.convert(inputs.every_category(estimator, context))
            member = to_member(dump, sample, context.sign, is_listed=True)
            return ValueModel(
                [Member(member.preprocessor.after(converter.convert), member.predictor)]
            )

        is_classifier = hasattr(model, "classes_")
        misspelt = inputs.misspelt_columns(estimator, converter, context)
        return describe_estimator(
            model,
            context,
            converter=converter,
            output=partial(_probabilities, estimator) if is_classifier else model.predict,
            gives_probabilities=is_classifier,
            raw_output=partial(estimator.predict, prediction_type="RawFormulaVal"),
            to_ir=to_ir,
            numeric_columns=partial(inputs.non_binary_columns, estimator),
            unverifiable_reason=_misspelling_reason(misspelt, context),
            notes=_opaque_split_notes(dump, context),
        )

    def numeric_columns(self, component: Any) -> Iterable[int]:
        return inputs.non_binary_columns(component) if self.is_booster(component) else ()


def _estimator_of(model: Any) -> Any:
    return model.estimator if isinstance(model, CatBoostScorer) else model


def _probabilities(estimator: Any, rows: Any) -> Any:
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(rows)
    return estimator.predict(rows, prediction_type="Probability")


def _has_sigmoid(model: Any) -> bool:
    """Return whether the model's `predict_proba` is the sigmoid of its raw score."""
    loss = model.get_all_params().get("loss_function")
    return hasattr(model, "predict_proba") and loss != _ONE_SIGMOID_FOR_EACH_CLASS


def _own_threshold(model: Any) -> float | None:
    """Return the probability above which `predict` gives the second class, unless that is 0.5."""
    estimator = _estimator_of(model)
    threshold = float(estimator.get_metadata().get("binclass_probability_threshold", 0.5))
    # A model with a raw score for each class has a bias for each, and picks the larger score.
    has_one_output = not isinstance(estimator.get_scale_and_bias()[1], list)
    applies = has_one_output and len(estimator.classes_) and threshold != 0.5
    return threshold if applies else None


def _misspelling_reason(columns: list[int], context: AdapterContext) -> str | None:
    if not columns:
        return None
    names = format_list([context.features[column] for column in columns])
    return (
        f"the model knows none of the numbers in {names} as a category, so it may spell them "
        f"differently. {USE_A_DATAFRAME.removesuffix('.')}"
    )


def _opaque_split_notes(dump: CatBoostDump, context: AdapterContext) -> tuple[str, ...]:
    """Return what the report must say about the splits that are not converted."""
    one_hot: set[int] = set()
    others: set[int] = set()
    for columns, is_one_hot in zip(dump.opaque_sources, dump.is_one_hot, strict=True):
        (one_hot if is_one_hot else others).update(columns)
    notes = []
    if others:
        names = format_list([context.features[column] for column in sorted(others)])
        notes.append(
            f"CatBoost computes target statistics or text features from {names}, and the audit "
            "cannot read their tables. Where the threat moves one of these columns, a sample is "
            "proved only if it is flagged whatever those statistics become."
        )
    if one_hot.intersection(context.domains):
        notes.append(
            "CatBoost stores only the hashes of categories, so attacks try those in the audited "
            "samples and one new one. Proofs cover all the others too. If the samples lack a "
            "category that the model was fitted on, rows may stay unknown. Add a row with each "
            "missing category to settle them."
        )
    return tuple(notes)
