"""The adapter for LightGBM's Booster, its scikit-learn estimators and its text files."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import expit

from unswayed.adapters.base import register_adapter
from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.base import BoosterAdapter
from unswayed.adapters.estimators.categories import CODES_NOTE, USE_A_DATAFRAME, bare_booster
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.inputs import InputConverter, category_columns
from unswayed.adapters.libraries.lightgbm.dump import LightGBMDump
from unswayed.adapters.libraries.lightgbm.inputs import (
    as_trees_see_it,
    choose_converter,
    is_confirmed_by_data,
    match_categories,
)
from unswayed.adapters.libraries.lightgbm.names import possible_spellings
from unswayed.adapters.model_files import signature
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import Member, ValueModel
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.threats import Threat
from unswayed.util.files import read_lines

_PROBABILITY_OBJECTIVES = {"binary", "cross_entropy", "multiclass", "multiclassova"}
_GUESSED_CATEGORIES = (
    "the model has not recorded which of its columns were pandas categories, and the audit had to "
    f"guess. {USE_A_DATAFRAME.removesuffix('.')}"
)


@register_adapter
class LightGBMAdapter(BoosterAdapter):
    """Supports LightGBM models, unless their leaves are linear."""

    name = "lightgbm"
    priority = 30
    file_format = "LightGBM"
    package = "lightgbm"
    skops_types = (
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRegressor",
    )

    def load(self, path: Path, header: bytes) -> Any | None:
        if not re.match(rb"tree\s", signature(header)):
            return None
        import lightgbm

        # With `tree_sizes` LightGBM parses in threads, where a damaged tree aborts the process.
        lines = [line for line in read_lines(path) if not line.startswith("tree_sizes=")]
        if "end of trees\n" not in lines:
            raise ValueError("the file is cut short")
        return lightgbm.Booster(model_str="".join(lines))

    def feature_names(self, model: Any) -> list[str]:
        return list(_booster_of(model).feature_name())

    def column_kinds(self, model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
        booster = _booster_of(model)
        dump = LightGBMDump(booster)
        by_name = match_categories(booster, dump, form).by_column
        return ColumnKinds(
            numeric=dump.columns_with_numbers().difference(by_name),
            categories={**dump.category_codes(), **by_name},
        )

    def convert_component(self, model: Any, sample: Any, sign: int) -> Member:
        return _convert(model, LightGBMDump(_booster_of(model)), sample, sign)

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        booster = _booster_of(model)
        dump = LightGBMDump(booster)
        categories = match_categories(booster, dump, context.input_form)
        converter = choose_converter(booster, dump, categories, context)
        is_guess = categories.is_guess and not is_confirmed_by_data(categories, context)

        def to_ir() -> ValueModel:
            member = _convert(model, dump, converter.convert(context.probes[:1]), context.sign)
            return bare_booster(member, converter)

        return describe_estimator(
            model,
            context,
            converter=converter,
            output=getattr(model, "predict_proba", model.predict),
            gives_probabilities=dump.objective in _PROBABILITY_OBJECTIVES,
            raw_output=partial(model.predict, raw_score=True),
            to_ir=to_ir,
            numeric_columns=dump.numeric_columns,
            steepness=dump.steepness,
            picks_class_by_raw_sign=dump.objective == "multiclassova",
            thresholds_any_output_at_half=True,
            unverifiable_reason=_GUESSED_CATEGORIES if is_guess else None,
            notes=(CODES_NOTE,) if converter.codes else (),
        )

    def numeric_columns(self, component: Any) -> Iterable[int]:
        if not hasattr(component, "model_to_string"):
            return ()
        return LightGBMDump(component).numeric_columns()

    def has_categories(self, booster: Any) -> bool:
        return bool(booster.pandas_categorical)

    def original_names(
        self,
        names: list[str],
        user_names: Collection[str],
        table_names: Collection[str],
        threat: Threat,
    ) -> tuple[list[list[str]], tuple[str, ...]]:
        return possible_spellings(names, user_names, table_names, threat)


def _booster_of(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _convert(model: Any, dump: LightGBMDump, sample: Any, sign: int) -> Member:
    """Do the work of `convert_component`."""
    booster = _booster_of(model)
    if model is not booster and model.get_params().get("pred_early_stop"):
        raise UnsupportedModelError("it stops adding up trees early")
    n_features = booster.num_feature()
    in_frame = category_columns(sample.dtypes) if hasattr(sample, "columns") else []
    function = partial(as_trees_see_it, booster.pandas_categorical)
    preprocessor = Preprocessor.columnwise(
        function, n_features, [*dump.category_codes(), *in_frame]
    )
    is_in_frame = np.isin(np.arange(n_features), in_frame)
    # Without stored categories, LightGBM takes the codes that a DataFrame happens to have.
    is_lookup = preprocessor.is_lookup & ~(is_in_frame & (booster.pandas_categorical is None))
    preprocessor = replace(preprocessor, is_lookup=is_lookup, is_monotone=~is_in_frame)
    steepness = dump.steepness
    has_sigmoid = dump.objective in _PROBABILITY_OBJECTIVES - {"multiclassova"}
    link = (lambda raw: expit(steepness * raw)) if has_sigmoid else None
    return Member(preprocessor, dump.to_trees(sign, issparse(sample)), link)
