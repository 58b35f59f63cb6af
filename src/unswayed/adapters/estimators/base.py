"""The base classes of adapters for estimators.

To support another boosting library, add a module to `adapters.libraries` with a
subclass of `BoosterAdapter` whose `wrap` calls `describe_estimator`. Its models are then handled
bare, inside wrappers and as components of other estimators.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from typing import Any

from unswayed.adapters.base import ADAPTERS, ModelAdapter
from unswayed.adapters.context import AdapterContext, ModelOptions
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import Member
from unswayed.threats import Threat


class EstimatorAdapter(ModelAdapter):
    """An adapter whose `wrap` accounts for the wrappers around a model and the parts inside it.

    `describe_estimator` does that work.
    """

    applies_options = True

    package: str
    """The library's top-level package. A class from elsewhere must not override its methods."""
    skops_types: Collection[str] = ()
    """The library's classes that a skops file may hold, because loading them runs no code."""

    def n_features(self, model: Any) -> int | None:
        if hasattr(model, "num_features"):  # an XGBoost Booster, or a proxy for one
            return int(model.num_features())
        return super().n_features(model)


class BoosterAdapter(EstimatorAdapter):
    """An adapter for a boosting library, whose models treat their input in ways of their own.

    Those ways still matter when a booster is a component of another library's estimator, so the
    audit calls the methods below in that case too. Each default suits a library with no such quirk.
    """

    has_own_precision = True

    absent_is_missing_when_sparse: bool = False
    """Whether the library scores a sparse matrix differently from the equal dense one."""

    def matches(self, model: Any) -> bool:
        return is_from_package(model, self.package) and hasattr(model, "predict")

    def is_booster(self, component: Any) -> bool:
        """Return whether the component is the library's object that holds the fitted trees.

        By default that is any object of the library without `fit`. Override this if the library
        has no such class beneath its estimators.
        """
        return is_from_package(component, self.package) and not hasattr(component, "fit")

    @abstractmethod
    def numeric_columns(self, component: Any) -> Iterable[int]:
        """Return the columns in which a booster evidently uses values other than 0 and 1.

        The component may be from any library. Return nothing if it is not a booster of this one.
        """

    def convert_component(self, model: Any, sample: Any, sign: int) -> Member:
        """Convert a model of this library that may be a part of another estimator.

        `sample` is a batch of what the model receives: an array, a sparse matrix or a DataFrame.
        The member's preprocessor takes such a batch. Its predictor computes `sign` times the raw
        score, and its link gives the probability of the malicious class, if the model has one.
        """
        raise UnsupportedModelError(f"models of {self.name} are not converted")

    def has_categories(self, booster: Any) -> bool:
        """Return whether the booster was fitted on pandas categories."""
        return False

    def check_input(self, boosters: list[Any], options: ModelOptions, X: Any) -> None:
        """Raise UnswayedError if X cannot be passed on exactly, or an option cannot be honoured.

        `boosters` are the library's boosters that receive the user's X. This is called in every
        audit, even if there are none, so that an option without an effect is refused.
        """

    def input_forms(
        self, model: Any, boosters: list[Any], context: AdapterContext
    ) -> tuple[list[AdapterContext], tuple[str, ...]]:
        """Return the context for each form of input that the model may get in use, and notes.

        `model` is or holds the `boosters`. The likeliest form comes first.
        """
        return [context], ()

    def original_names(
        self,
        names: list[str],
        user_names: Collection[str],
        table_names: Collection[str],
        threat: Threat,
    ) -> tuple[list[list[str]], tuple[str, ...]]:
        """Return what the column names may have been before the library stored them, and notes.

        The likeliest list of names comes first.
        """
        return [names], ()


def estimator_adapters() -> list[EstimatorAdapter]:
    return [adapter for adapter in ADAPTERS if isinstance(adapter, EstimatorAdapter)]


def booster_adapters() -> list[BoosterAdapter]:
    return [adapter for adapter in ADAPTERS if isinstance(adapter, BoosterAdapter)]


def boosters_by_adapter(components: list[Any]) -> list[tuple[BoosterAdapter, list[Any]]]:
    """Return the adapter of each library that has boosters among the components, with those."""
    found = []
    for adapter in booster_adapters():
        if boosters := list(filter(adapter.is_booster, components)):
            found.append((adapter, boosters))
    return found


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def is_from_package(model: Any, package: str) -> bool:
    """Return whether the model's class, or one of its base classes, comes from the package."""
    return package in map(package_of, type(model).__mro__)
