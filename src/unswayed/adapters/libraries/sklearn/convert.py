"""Converting a scikit-learn estimator, with everything that it holds, to a `ValueModel`."""

from typing import Any

from scipy.sparse import csr_matrix

from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.sklearn.members import Response, convert_members
from unswayed.adapters.libraries.sklearn.stage import Stage
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import ValueModel

# How many samples are sent through the steps, to see what each of them gives.
_N_SAMPLES = 4


def convert_estimator(
    model: Any, converter: InputConverter, X: csr_matrix, sign: int, has_raw_output: bool
) -> ValueModel:
    """Return an IR of the estimator's score, up to a constant, for input in the converter's form.

    The score is `sign` times the raw output if there is one. Otherwise it is the probability of the
    malicious class, or `sign` times a regressor's prediction. X holds some encoded samples.

    Raises
    ------
    UnsupportedModelError
        If any part cannot be converted.
    """
    if converter.passes_names:
        raise UnsupportedModelError("it is given names, and not columns")
    is_probability = hasattr(model, "predict_proba") and not has_raw_output
    response = Response.PROBABILITY if is_probability else Response.RAW
    stage = Stage.first(converter.convert, X[:_N_SAMPLES])
    return ValueModel(convert_members(model, stage, response, sign))
