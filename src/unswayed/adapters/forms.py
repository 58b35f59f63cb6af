"""The forms of rows that an estimator may be given in use, where the audited rows do not tell.

XGBoost reads an absent cell as 0 in a dense matrix and as missing in a sparse one, and a model does
not record which it was fitted on. A table is neither, so both forms stay open until an option, or
the model's own scores, rule one out.
"""

from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np
from scipy.sparse import csr_matrix, issparse

from unswayed.adapters.boosters import Library
from unswayed.adapters.categories import USE_A_FRAME
from unswayed.adapters.estimators import library_of
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.wrappers import Estimator
from unswayed.adapters.xgboost_trees import XGBoostDump
from unswayed.errors import UnsupportedModelError, UnswayedError, warn
from unswayed.util.text import quoted

XGBoostInput = Literal["dense", "sparse"]
_MEANINGS = {
    "dense": "dense rows, where absent means 0",
    "sparse": "sparse rows, where absent means missing",
}


def check_xgboost_input(choice: object, estimator: Estimator | None, X: Any) -> None:
    """Refuse a choice that cannot be honoured, and rows that cannot be passed on exactly."""
    has_xgboost = (
        estimator is not None and estimator.boosters("xgboost") and not estimator.normalizer
    )
    if choice is not None and choice not in get_args(XGBoostInput):
        raise UnswayedError(f"--xgboost-input must be dense or sparse, not {quoted(choice)}.")
    if choice is not None and not has_xgboost:
        raise UnswayedError(
            "This model gives no rows of yours to XGBoost. Leave out --xgboost-input."
        )
    if has_xgboost and choice is None and issparse(X) and not X.tocsr().data.all():
        raise UnswayedError(
            "X stores some zeros, which XGBoost reads as 0, and omits others, which it reads as "
            "missing. If your rows store no zeros in use, call X.eliminate_zeros()."
        )


def open_forms(
    estimator: Estimator,
    given: InputConverter | None,
    choice: XGBoostInput | None,
    probes: csr_matrix,
) -> tuple[list[Library], tuple[str, ...]]:
    """Return the model under each form that it leaves open, the likeliest first, and notes."""
    width, boosters = probes.shape[1], estimator.boosters("xgboost")
    if estimator.normalizer:
        return [library_of(estimator, width, InputConverter("sparse"), is_users_form=True)], ()
    if given is None:
        _refuse_hidden_categories(estimator)
    if not boosters or (given and given.kind in ("table", "names")):
        return [library_of(estimator, width, given, is_users_form=True)], ()

    is_sparse = any(XGBoostDump(booster).seems_fitted_on_sparse_rows for booster in boosters)
    if given and (choice is None or (choice == "sparse") == (given.kind == "sparse")):
        if (
            choice is None
            and is_sparse != (given.kind == "sparse")
            and not _zero_is_missing(estimator)
        ):
            fitted, audited = ("sparse", "dense") if is_sparse else ("dense", "sparse")
            warn(
                f"The model seems fitted on {fitted} rows, and is audited on {audited} ones, which "
                "XGBoost scores differently. Give X in the form that you use in production."
            )
        return [library_of(estimator, width, given, is_users_form=True)], ()

    kinds: list[XGBoostInput] = ["sparse", "dense"] if is_sparse else ["dense", "sparse"]
    if choice or _zero_is_missing(estimator):
        kinds = [choice or "dense"]
    libraries = {kind: _library_for(estimator, width, kind) for kind in kinds}
    if len(kinds) > 1:
        libraries = {
            k: v for k, v in libraries.items() if _tells_rows_apart(v, probes)
        } or libraries
    first, *others = libraries
    if others:
        note = (
            "The model does not show whether XGBoost is given dense or sparse rows. The rates and "
            f"witnesses are for {_MEANINGS[first]}, and a row is proved only if that holds for "
            "both forms. To settle it, give --xgboost-input (in Python, xgboost_input)."
        )
        warn(note)
    else:
        reason = "" if len(kinds) == 1 else " In the other form it cannot tell rows apart."
        note = f"XGBoost was given {_MEANINGS[first]}.{reason}"
    return list(libraries.values()), (note,)


def _library_for(estimator: Estimator, width: int, kind: XGBoostInput) -> Library:
    is_named_wrapper = kind == "dense" and estimator.names and not estimator.is_booster
    given = (
        InputConverter("frame", estimator.names or ()) if is_named_wrapper else InputConverter(kind)
    )
    return library_of(estimator, width, given, is_users_form=False)


def _zero_is_missing(estimator: Estimator) -> bool:
    return bool(getattr(estimator.inner, "missing", np.nan) == 0)


def _tells_rows_apart(library: Library, probes: csr_matrix) -> bool:
    """A form in which the model fails, or gives every row one score, is not the one in use."""
    if library.is_booster:
        with suppress(UnsupportedModelError):
            library.read(1)  # this refuses a malformed tree, which XGBoost would follow blindly
    try:
        scores = library.feed.scores(library.raw or library.output, probes)
    except (ValueError, TypeError):
        return False
    return bool(np.ptp(scores, axis=0).any())


def _refuse_hidden_categories(estimator: Estimator) -> None:
    """A booster inside another estimator cannot be given codes in place of its categories."""
    if estimator.is_booster:
        return
    has_categories = any(booster.pandas_categorical for booster in estimator.boosters("lightgbm"))
    if has_categories or any(XGBoostDump(b).categories() for b in estimator.boosters("xgboost")):
        raise UnswayedError(f"A part of the model was fitted on pandas categories. {USE_A_FRAME}")
