"""Converting a scikit-learn estimator, with everything that it holds, to a `ValueModel`."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.estimators.base import is_from_package
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.sklearn.members import Response, convert_members
from unswayed.adapters.libraries.sklearn.stage import Stage
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import ValueModel

# How many samples are sent through the steps, to see what each of them gives.
_N_SAMPLES = 4


def convert_estimator(
    model: Any, context: AdapterContext, converter: InputConverter, has_raw_output: bool
) -> ValueModel:
    """Return an IR of the estimator's score, up to a constant, for input in the converter's form.

    The score is `context.sign` times the raw output if there is one. Otherwise it is the
    probability of the malicious class, or that sign times a regressor's prediction.

    Raises
    ------
    UnsupportedModelError
        If any part cannot be converted.
    """
    if converter.passes_names:
        raise UnsupportedModelError("it is given names, and not columns")
    is_probability = hasattr(model, "predict_proba") and not has_raw_output
    response = Response.PROBABILITY if is_probability else Response.RAW
    stage = Stage.first(converter.convert, _sample(context))
    return ValueModel(convert_members(model, stage, response, context.sign))


def _sample(context: AdapterContext) -> csr_matrix:
    """Return a few encoded samples, and for CatBoost enough of them to hold every category.

    CatBoost keeps only the hashes of its categories, so its adapter must see them to follow them.
    """
    sample = context.X[:_N_SAMPLES]
    counts = {
        j: len(domain.categories) for j, domain in context.domains.items() if domain.categories
    }
    if not (counts and any(is_from_package(part, "catboost") for part in context.components)):
        return sample
    cells = np.repeat(sample[:1].toarray(), max(counts.values()) + 1, axis=0)
    for column, count in counts.items():
        has_zero = context.X[:, column].count_nonzero() < context.X.shape[0]
        cells[:, column] = np.resize(np.arange(0 if has_zero else 1, count + 1), len(cells))
    return csr_matrix(cells)
