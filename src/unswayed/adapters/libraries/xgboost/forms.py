"""Deciding whether XGBoost is given dense or sparse input, where the audited data does not tell.

XGBoost treats a zero as 0 in a dense matrix and as missing in a sparse one, and a model does not
record which of the two it was fitted on. A Table is neither, so both forms stay possible until one
is ruled out: by an option, by the model's own scores, or by its record of a DataFrame's dtypes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from scipy.sparse import issparse

from unswayed.adapters.context import AdapterContext, XGBoostInput
from unswayed.adapters.estimators.base import booster_adapters, is_from_package
from unswayed.adapters.libraries.xgboost.dump import read_booster
from unswayed.adapters.libraries.xgboost.evidence import guess_training_form
from unswayed.adapters.libraries.xgboost.inputs import choose_converter, has_pandas_categories
from unswayed.adapters.libraries.xgboost.predictor import XGBoostPredictor
from unswayed.errors import UnswayedError, warn
from unswayed.util.arrays import FloatArray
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
    dumps = list(map(read_booster, boosters))
    guess = max(map(guess_training_form, dumps), key=lambda guess: guess.kind == "sparse")
    likely = guess.kind
    unlikely: XGBoostInput = "dense" if likely == "sparse" else "sparse"
    is_bare = is_from_package(model, "xgboost")
    forms_agree = bool(getattr(model, "missing", np.nan) == 0)  # absent is then missing in both
    forms_agree |= is_bare and not dumps[0].tells_zero_from_missing()

    if context.input_form is not None:
        users_kind = "sparse" if context.input_form.kind == "sparse" else "dense"
        # The steps of a pipeline may turn one form into the other.
        has_steps = any(hasattr(component, "steps") for component in context.components)
        is_suspect = guess.is_clear and users_kind != likely and not (forms_agree or has_steps)
        if choice is None and is_suspect:
            warn(
                f"The model seems fitted on {likely} rows, and is audited on {users_kind} ones, "
                "which XGBoost scores differently. Give X in the form that you use in production."
            )
        if choice in (None, users_kind):
            return [context], ()

    is_coded = context.input_form is not None and context.input_form.kind != "frame"
    needs_dense = is_bare and has_pandas_categories(dumps[0]) and not is_coded
    if needs_dense and choice == "sparse":
        raise UnswayedError(
            "The model was fitted on pandas categories, which a sparse matrix cannot hold. Leave "
            "out --xgboost-input."
        )
    if choice or forms_agree or needs_dense:
        kind = choice or "dense"
        return [_in_form(kind, model, context)], (f"XGBoost was given {_MEANINGS[kind]}.",)

    variants = {kind: _in_form(kind, model, context) for kind in (likely, unlikely)}
    scores = {kind: _probe_scores(model, variant) for kind, variant in variants.items()}
    was_fitted_on_frame = dumps[0].was_fitted_on_frame if is_bare else bool(context.stored_names)
    if settled := _settle(scores, context, was_fitted_on_frame and likely == "dense"):
        kind, reason = settled
        return [variants[kind]], (f"XGBoost was given {_MEANINGS[kind]}. {reason}",)
    note = (
        "The model does not show whether XGBoost is given dense or sparse rows. The rates and "
        f"witnesses are for {_MEANINGS[likely]}, and a sample is proved only if the proof holds "
        "for both forms. To settle it, give --xgboost-input (in Python, xgboost_input)."
    )
    if not np.array_equal(scores["dense"], scores["sparse"]):
        warn(note)
    return list(variants.values()), (note,)


def _settle(
    scores: dict[XGBoostInput, FloatArray], context: AdapterContext, was_fitted_on_frame: bool
) -> tuple[XGBoostInput, str] | None:
    """Return the one form that can be in use and the reason, given the probes' scores in each."""
    working = [kind for kind in scores if len(scores[kind])]
    if len(working) == 1:
        return working[0], "It fails in the other form."
    if not context.domains:
        # Only on 0/1 features do the probes range widely enough to show that a model is constant.
        varying = [kind for kind in working if np.ptp(scores[kind], axis=0).any()]
        if len(varying) == 1:
            return varying[0], "In the other form it gives every sample the same score."
    elif was_fitted_on_frame:
        return "dense", (
            "It records that it was fitted on a DataFrame. If you give it sparse matrices all the "
            "same, say so with --xgboost-input (in Python, xgboost_input)."
        )
    return None


def _in_form(kind: XGBoostInput, model: Any, context: AdapterContext) -> AdapterContext:
    """Return the context with dense or sparse input."""
    is_booster = any(adapter.matches(model) for adapter in booster_adapters())
    if kind == "dense" and context.stored_names and not is_booster:
        # An estimator around the booster may select its columns by name.
        form = context.converter("frame", context.stored_names)
    else:
        form = context.converter(kind)
    # The cells of the user's own matrix are codes already, in whichever form they are passed on.
    is_matrix = context.input_form is not None and context.input_form.kind != "frame"
    return replace(context, input_form=form, is_users_form=is_matrix)


def _probe_scores(model: Any, context: AdapterContext) -> FloatArray:
    """Return the model's scores for the probes, or an empty array if it fails in this form."""
    if is_from_package(model, "xgboost"):
        predictor = XGBoostPredictor(model)
        converter = choose_converter(predictor.booster, predictor.dump, context)
        method: Callable[[Any], Any] = predictor.predict_margin
    else:
        from unswayed.adapters.libraries.sklearn import scoring

        output, raw_output = scoring.output_methods(model)
        converter = scoring.choose_converter(model, context)
        method = raw_output or output
    try:
        return converter.score_batched(method, context.probes)
    except (ValueError, TypeError):
        return np.empty(0)
