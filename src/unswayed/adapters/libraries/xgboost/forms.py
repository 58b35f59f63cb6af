"""Deciding whether XGBoost is given dense or sparse input, where the audited data does not tell.

XGBoost treats an absent feature as 0 in a dense matrix and as missing in a sparse one, and a model
does not record which it was fitted on. A Table is neither, so both forms stay possible until an
option, or the model's own scores, rule one out.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from scipy.sparse import issparse

from unswayed.adapters.context import AdapterContext, XGBoostInput
from unswayed.adapters.estimators.base import booster_adapters, is_from_package
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.xgboost.dump import XGBoostDump
from unswayed.adapters.libraries.xgboost.predictor import XGBoostPredictor
from unswayed.errors import UnsupportedModelError, UnswayedError, warn
from unswayed.util.text import quote

_MEANINGS = {
    "dense": "dense rows, where absent means 0",
    "sparse": "sparse rows, where absent means missing",
}


def check_input(choice: object, X: Any, has_xgboost: bool) -> None:
    """Refuse an `xgboost_input` that cannot be honoured, or an X that cannot be passed on."""
    if choice is not None and choice not in get_args(XGBoostInput):
        raise UnswayedError(f"--xgboost-input must be dense or sparse, not {quote(choice)}.")
    if choice is not None and not has_xgboost:
        raise UnswayedError(
            "This model does not pass your samples to XGBoost. Leave out --xgboost-input."
        )
    if has_xgboost and choice is None and issparse(X) and not X.tocsr().data.all():
        raise UnswayedError(
            "X stores some zeros, which XGBoost reads as 0, and omits others, which it reads as "
            "missing. If your input stores no zeros in production, call X.eliminate_zeros()."
        )


def possible_forms(
    model: Any, boosters: list[Any], context: AdapterContext
) -> tuple[list[AdapterContext], tuple[str, ...]]:
    """Return the context for each form that remains possible, the likeliest first, and notes."""
    choice = context.options.xgboost_input
    seems_sparse = any(XGBoostDump(booster).seems_fitted_on_sparse_rows for booster in boosters)
    likely: XGBoostInput = "sparse" if seems_sparse else "dense"
    unlikely: XGBoostInput = "dense" if seems_sparse else "sparse"
    forms_agree = bool(getattr(model, "missing", np.nan) == 0)  # absent is then missing in both

    if context.input_form is not None:
        users_kind = "sparse" if context.input_form.kind == "sparse" else "dense"
        if choice is None and users_kind != likely and not forms_agree:
            warn(
                f"The model seems fitted on {likely} rows, and is audited on {users_kind} ones, "
                "which XGBoost scores differently. Give X in the form that you use in production."
            )
        if choice in (None, users_kind):
            return [context], ()

    if choice or forms_agree:
        kind = choice or "dense"
        return [_in_form(kind, model, context)], (f"XGBoost was given {_MEANINGS[kind]}.",)

    variants = {kind: _in_form(kind, model, context) for kind in (likely, unlikely)}
    plausible = [kind for kind, variant in variants.items() if _tells_samples_apart(model, variant)]
    if len(plausible) == 1:
        [kind] = plausible
        note = (
            f"XGBoost was given {_MEANINGS[kind]}. In the other form it gives every sample the "
            "same score."
        )
        return [variants[kind]], (note,)
    note = (
        "The model does not show whether XGBoost is given dense or sparse rows. The rates and "
        f"witnesses are for {_MEANINGS[likely]}, and a sample is proved only if the proof holds "
        "for both forms. To settle it, give --xgboost-input (in Python, xgboost_input)."
    )
    warn(note)
    return list(variants.values()), (note,)


def _in_form(kind: XGBoostInput, model: Any, context: AdapterContext) -> AdapterContext:
    """Return the context with dense or sparse input."""
    is_booster = any(adapter.matches(model) for adapter in booster_adapters())
    if kind == "dense" and context.stored_names and not is_booster:
        # An estimator around the booster may select its columns by name.
        form = InputConverter("frame", names=context.stored_names)
    else:
        form = InputConverter(kind)
    return replace(context, input_form=form, is_users_form=False)


def _tells_samples_apart(model: Any, context: AdapterContext) -> bool:
    """Return False if the model fails in this form, or gives every probe the same score.

    Such a form cannot be the one that is used in production.
    """
    if is_from_package(model, "xgboost"):
        predictor = XGBoostPredictor(model, context)
        with suppress(UnsupportedModelError):
            predictor.to_ir(sign=1)  # this refuses a malformed tree, which XGBoost would follow
        converter = predictor.converter
        method: Callable[[Any], Any] = predictor.predict_margin
    else:
        from unswayed.adapters.libraries.sklearn import scoring

        output, raw_output = scoring.output_methods(model)
        converter = scoring.choose_converter(model, context)
        method = raw_output or output
    try:
        scores = converter.score_batched(method, context.probes)
    except (ValueError, TypeError):
        return False
    return bool(np.ptp(scores, axis=0).any())
