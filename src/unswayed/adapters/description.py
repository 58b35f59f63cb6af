"""The description of a model that an adapter returns.

A description is only a claim. `fidelity.validate_conversion` tests it before any proof uses it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from typing import NoReturn

from scipy.sparse import csr_matrix

from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.models.values.model import ValueModel
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, FloatArray

# The intermediate representation. A list of submodels flags a sample if any of them does. Only a
# `ValueModel` holds for inputs other than 0 and 1.
IR = TreeEnsemble | ReLUNetwork | list[Submodel] | ValueModel

# Beyond this logit, a probability in float32 no longer gives the logit back to four digits.
FLOAT32_SATURATION = 6.0
HALF_PRECISION_REASON = "it computes in half precision, whose rounding no bound covers"


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """How to call a model, and how to convert it for the verifiers.

    `score`, `predict` and `raw_score` take a CSR matrix of 0 and 1, with a row for each sample and
    the model's own columns. They return one value for each row. They must call the model itself,
    since the audit uses them to test the conversion and to confirm every witness.

    If the samples have other numbers, so has the matrix, with NaN for a missing value. A model that
    is converted to a `TreeEnsemble` or a `ReLUNetwork` is then audited as a black box.

    Parameters
    ----------
    score : callable
        Return the model's scores. A higher score is more malicious.
    threshold : float
        The score above which the model flags a sample.
    predict : callable, optional
        Return the model's verdicts, with True for malicious. The default is `score > threshold`.
    to_ir : callable, optional
        Return a `TreeEnsemble` or a `ReLUNetwork` that computes the score, up to a constant. It
        takes no arguments. If it is missing or raises `UnsupportedModelError`, the model is
        audited as a black box.
    gradient : callable, optional
        Return the gradient of the score at each row of a dense float array. Only attacks use it.
    notes : tuple of str, optional
        Sentences for the report.
    raw_score : callable, optional
        Give this if `score` is a probability that equals ``sigmoid(steepness * raw_score)``.
        `to_ir` must then compute the raw score.
    steepness : float, default 1
        The factor in that sigmoid.
    saturation : float, default inf
        The absolute raw score beyond which `raw_score` is too imprecise to be compared. It must be
        at least 6, since a smaller value would hide conversion errors from the test.
    unverifiable_reason : str, optional
        Why nothing may be proved about the model, as a clause that follows "because".
    numeric_columns : callable, optional
        Return the indices of the columns in which the model evidently uses values other than 0
        and 1. Nothing is proved if such a column was binarised on the way in.
    threat : Threat, optional
        The threat under which the model claims to be certified.
    certified : callable, optional
        Mark the samples that the model claims to be certified. The audit checks the claim.

    Raises
    ------
    UnswayedError
        If `raw_score` is given and `threshold` is not a probability, `to_ir` is not a function, or
        `saturation` is too small.

    Examples
    --------
    >>> import numpy as np
    >>> from unswayed.adapters import ModelDescription, ReLUNetwork
    >>> weights = np.array([2.0, -1.0, 0.5])
    >>> description = ModelDescription(
    ...     score=lambda X: X @ weights,
    ...     threshold=1.0,
    ...     to_ir=lambda: ReLUNetwork([(weights[:, None], np.zeros(1))]),
    ... )
    >>> description.to_ir().n_features
    3
    """

    score: Callable[[csr_matrix], FloatArray]
    threshold: float
    predict: Callable[[csr_matrix], BoolArray] | None = None
    to_ir: Callable[[], IR] | None = None
    gradient: Callable[[FloatArray], FloatArray] | None = None
    notes: tuple[str, ...] = ()
    raw_score: Callable[[csr_matrix], FloatArray] | None = None
    steepness: float = 1.0
    saturation: float = inf
    unverifiable_reason: str | None = None
    numeric_columns: Callable[[], Iterable[int]] | None = None
    threat: Threat | None = None
    certified: Callable[[csr_matrix], BoolArray] | None = None

    def __post_init__(self) -> None:
        if self.raw_score and not 0 < self.threshold < 1:
            raise UnswayedError(
                "This model gives probabilities, so the threshold must lie between 0 and 1, "
                f"and is {self.threshold:g}."
            )
        if self.to_ir is not None and not callable(self.to_ir):
            raise UnswayedError("`to_ir` must be a function. Write `to_ir=lambda: ...`.")
        if not self.saturation >= FLOAT32_SATURATION:
            raise UnswayedError(
                f"`saturation` must be at least {FLOAT32_SATURATION:g}, and is {self.saturation:g}."
            )


def unsupported(reason: str) -> Callable[[], NoReturn]:
    """Return a `to_ir` for a model that cannot be converted. `reason` follows "because"."""

    def to_ir() -> NoReturn:
        raise UnsupportedModelError(reason)

    return to_ir
