"""The adapter for LightGBM's Booster, its scikit-learn estimators and its text files."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from unswayed.adapters.base import register_adapter
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.base import BoosterAdapter
from unswayed.adapters.estimators.categories import CODES_NOTE, USE_A_DATAFRAME
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.libraries.lightgbm.dump import LightGBMDump
from unswayed.adapters.libraries.lightgbm.inputs import choose_input
from unswayed.adapters.libraries.lightgbm.names import possible_spellings
from unswayed.adapters.model_files import signature
from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import TreeEnsemble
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

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        booster = _booster_of(model)
        dump = LightGBMDump(booster)
        converter, cell_values, is_guess = choose_input(booster, dump, context.input_form)
        sign = context.sign

        def to_ir() -> TreeEnsemble:
            if model is not booster and model.get_params().get("pred_early_stop"):
                raise UnsupportedModelError("it stops adding up trees early")
            return dump.to_ir(sign, cell_values)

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
            notes=() if converter.cell_values is None else (CODES_NOTE,),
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
