"""What is known about a model, besides the model itself, when its adapter describes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_matrix

from unswayed.adapters.cells import ObjectStyle
from unswayed.adapters.classes import Classes
from unswayed.adapters.inputs import InputConverter
from unswayed.threats.domains import Domain

XGBoostInput = Literal["dense", "sparse"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What the user has said about a model. See `unswayed.audit` for the meanings."""

    names: Sequence[str] | None = None
    """The names of the model's columns, and of the columns of a bare matrix."""
    threshold: float | None = None
    positive: Collection[object] = ()
    """The labels that mean malicious."""
    xgboost_input: XGBoostInput | None = None
    numeric: Collection[str] = ()
    """The names and patterns of the features that the user declares to be numeric."""
    may_match_by_position: bool = True
    """Whether a model without names may be assumed to have the columns of X, in their order."""


class WrapperThreshold(NamedTuple):
    """The threshold above which a scikit-learn wrapper predicts the second class."""

    value: float
    is_probability: bool
    """Whether it applies to `predict_proba` rather than to `decision_function`."""


@dataclass(frozen=True)
class Wrappers:
    """What the scikit-learn wrappers around a model add to it."""

    outer: Any
    """The object that the user calls. Without wrappers, it is the model itself."""
    normalizer: Any = None
    """A fitted `Normalizer` that produces the model's columns, or None."""
    threshold: WrapperThreshold | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class AdapterContext:
    """What `ModelAdapter.wrap` needs to know about the audit.

    The functions in a description are sent to the workers of a cluster. They should hold on to the
    few values that they need, and not to the context, which holds all the data.
    """

    options: ModelOptions
    classes: Classes
    wrappers: Wrappers
    components: list[Any]
    """For an estimator, the model and every estimator inside it. Otherwise empty."""
    features: list[str]
    """The names of the model's columns."""
    stored_names: list[str] | None
    """The names as the model stores them, if it does. Its library may have made them up."""
    X: csr_matrix
    """The audited samples, in the model's columns."""
    probes: csr_matrix
    """A few samples near the data and far from it, on which to try the model."""
    input_form: InputConverter | None
    """The form in which to give the model its input. None leaves the choice to the adapter."""
    is_users_form: bool = True
    """False if `input_form` comes from an option or a guess, and not from the user's X."""
    dtype: DTypeLike | None = None
    """If set, the float type in which to give the model its input, whatever the form."""
    domains: Mapping[int, Domain] = field(default_factory=dict)
    """The domain of each column that is not a plain 0/1 feature."""
    object_columns: Collection[int] = ()
    """The columns whose numbers the model takes only as Python objects."""

    def converter(
        self, kind: Literal["dense", "sparse", "frame", "tensor"], names: Sequence[Any] = ()
    ) -> InputConverter:
        """Return a converter to this kind of input, in a float type that loses nothing."""
        dtype = np.float64 if self.domains else np.float32
        styles = dict.fromkeys(self.object_columns, ObjectStyle(number_type=int))
        return InputConverter(kind, names=names, dtype=dtype, domains=self.domains, styles=styles)

    @property
    def n_features(self) -> int:
        return len(self.features)

    @property
    def threshold(self) -> float | None:
        """The threshold that the user asked for, if any."""
        return self.options.threshold

    @property
    def sign(self) -> int:
        """1 if the model's second class is malicious, and -1 if its first is."""
        return self.classes.sign
