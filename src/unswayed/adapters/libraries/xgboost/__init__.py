"""The adapter for XGBoost's Booster, its scikit-learn estimators and its JSON and UBJSON files."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from unswayed.adapters.base import register_adapter
from unswayed.adapters.context import AdapterContext, ModelOptions
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.base import BoosterAdapter
from unswayed.adapters.estimators.categories import CODES_NOTE
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.libraries.xgboost import forms
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump
from unswayed.adapters.libraries.xgboost.predictor import XGBoostPredictor
from unswayed.adapters.model_files import signature
from unswayed.errors import UnswayedError
from unswayed.util.extras import require_extra
from unswayed.util.limits import check_nesting

_PROBABILITY_OBJECTIVES = {"binary:logistic", "reg:logistic", "multi:softprob"}
_LABEL_OBJECTIVES = {"binary:hinge", "multi:softmax"}
# The old binary format may start with `binf`. Otherwise its objective follows 136 bytes of
# parameters and an 8-byte length.
_OLD_BINARY_FORMAT = re.compile(
    rb"binf|.{136}.\0{7}(binary|reg|multi|rank|count|survival):", re.DOTALL
)


@register_adapter
class XGBoostAdapter(BoosterAdapter):
    """Supports XGBoost's trees, DART and its linear booster, but not categorical splits."""

    name = "xgboost"
    priority = 40
    file_format = "XGBoost"
    package = "xgboost"
    skops_types = (
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRegressor",
    )
    absent_is_missing_when_sparse = True

    def load(self, path: Path, header: bytes) -> Any | None:
        if signature(header).startswith(b"{"):
            return _load_json(path)
        if _OLD_BINARY_FORMAT.match(header):
            raise UnswayedError(
                f"{path}: this is XGBoost's old binary format, which XGBoost 3.1 no longer reads. "
                "With XGBoost 3.0 or earlier, convert it: "
                "`xgboost.Booster(model_file=OLD).save_model('model.json')`."
            )
        return None

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        predictor = XGBoostPredictor(model, context)
        objective = predictor.dump.objective
        has_softmax = objective == "multi:softmax" and hasattr(model, "predict_proba")
        return describe_estimator(
            model,
            context,
            converter=predictor.converter,
            output=getattr(model, "predict_proba", predictor.predict),
            gives_probabilities=objective in _PROBABILITY_OBJECTIVES or has_softmax,
            raw_output=predictor.predict_margin,
            to_ir=partial(predictor.to_ir, context.sign),
            numeric_columns=predictor.numeric_columns,
            picks_class_by_raw_sign=objective in _LABEL_OBJECTIVES,
            thresholds_any_output_at_half=True,
            notes=() if predictor.converter.cell_values is None else (CODES_NOTE,),
        )

    def numeric_columns(self, component: Any) -> Iterable[int]:
        if not hasattr(component, "save_raw"):
            return ()
        dump = XGBoostDump(component)
        return dump.numeric_columns(absent_is_missing=dump.seems_fitted_on_sparse_rows)

    def has_categories(self, booster: Any) -> bool:
        return bool(XGBoostDump(booster).categories())

    def check_input(self, boosters: list[Any], options: ModelOptions, X: Any) -> None:
        forms.check_input(options.xgboost_input, X, has_xgboost=bool(boosters))

    def input_forms(
        self, model: Any, boosters: list[Any], context: AdapterContext
    ) -> tuple[list[AdapterContext], tuple[str, ...]]:
        return forms.possible_forms(model, boosters, context)


def _load_json(path: Path) -> Any:
    """Load a Booster from a JSON or UBJSON file, or return None if XGBoost did not save it."""
    content = path.read_bytes().removeprefix(BOM_UTF8).lstrip()
    if b"gradient_booster" not in content:
        return None
    require_extra("xgboost", "XGBoost's model files", "xgboost")
    import xgboost

    if re.match(rb'{\s*"', content):  # JSON, as opposed to UBJSON
        check_nesting(content.decode(), path)
    booster = xgboost.Booster(model_file=bytearray(content))
    # The XGBClassifier that saved the file stops at the best iteration, and a Booster does not.
    best_iteration = booster.attr("best_iteration")
    if best_iteration and booster.attr("scikit_learn"):
        return booster[: int(best_iteration) + 1]
    return booster
