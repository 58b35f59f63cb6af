"""The interface of a model adapter, and the registry of all adapters.

The built-in adapters are the modules and subpackages of `unswayed.adapters.libraries`. The registry
imports them on first use, so supporting another library takes one new file there.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TypeVar

from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.inputs import InputConverter
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.util.registry import DEFAULT_PRIORITY, Registry


class ModelAdapter(ABC):
    """Support for one kind of model in the audit.

    A subclass sets `name` and defines `matches` and `wrap`. Everything else is optional.

    Attributes
    ----------
    name : str
        A name that no other adapter has.
    priority : int, default 100
        Adapters are tried from the lowest number up, and the first that matches is used. The
        default comes after the adapters for PyTorch, LightGBM, XGBoost and ONNX, and before those
        that take any object with `predict` and any function.
    file_format : str or None, default None
        What messages call the files that `load` opens.
    applies_options : bool, default False
        Whether `wrap` itself applies `context.threshold` and `context.sign`. If not, the audit
        compares the described score with the user's threshold, and refuses a model whose first
        class is the malicious one.
    works_inside_wrappers : bool, default True
        Whether the adapter is also used for a model inside a scikit-learn parameter search, or
        behind a `Normalizer` in a Pipeline.
    has_own_precision : bool, default False
        Whether the model converts its input to a float type of its own. If not, and the data has no
        type, a black box is audited in both float32 and float64.

    Examples
    --------
    This adapter does not convert its model, which is then audited as a black box.

    >>> from unswayed.adapters import ModelAdapter, ModelDescription
    >>> class Blocklist(list):
    ...     '''The columns that make a sample malicious.'''
    >>> class BlocklistAdapter(ModelAdapter):
    ...     name = "blocklist"
    ...
    ...     def matches(self, model):
    ...         return type(model) is Blocklist
    ...
    ...     def wrap(self, model, context):
    ...         def count_blocked(X):
    ...             return X.toarray()[:, model].sum(axis=1)
    ...
    ...         return ModelDescription(score=count_blocked, threshold=0.5)
    >>> BlocklistAdapter().matches(Blocklist([0, 3]))
    True
    """

    name: str
    priority: int = DEFAULT_PRIORITY
    file_format: str | None = None
    applies_options: bool = False
    works_inside_wrappers: bool = True
    has_own_precision: bool = False

    @abstractmethod
    def matches(self, model: Any) -> bool:
        """Return whether this adapter handles the model.

        Prefer a test of the exact type. A subclass may score differently from its parent on a few
        samples, which the test of the conversion would miss.

        Parameters
        ----------
        model : object
            Anything that a user passed to the audit, or that a file held.

        Returns
        -------
        bool
        """

    @abstractmethod
    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        """Describe how to call the model, and how to convert it.

        One audit may call this more than once.

        Parameters
        ----------
        model : object
            A model that `matches` accepted.
        context : object
            What the audit knows. `context.features` lists the names of the model's columns, and
            `context.n_features` counts them. If `applies_options` is set, two more attributes
            matter: `context.threshold` is the user's threshold or None, and `context.sign` is 1 if
            the model's second class is malicious and -1 if its first is.

        Returns
        -------
        ModelDescription

        Raises
        ------
        UnswayedError
            If the model cannot be audited at all, even as a black box.
        """

    def load(self, path: Path, header: bytes) -> Any | None:
        """Open a model file, if it is in this adapter's format.

        The file is not trusted. Never run code from it, as `pickle` and `torch.load` do.

        Parameters
        ----------
        path : pathlib.Path
            The file. Decide by its content, not by its name.
        header : bytes
            The first 256 bytes of the file.

        Returns
        -------
        object or None
            The model, or None if the file is in another format.

        Raises
        ------
        Exception
            If the file is in this format but is damaged. The user sees the message.
        """
        return None

    def feature_names(self, model: Any) -> list[str] | None:
        """Return the names of the model's columns in order, or None if it has none.

        By default they come from the model's `feature_names_in_` or `feature_names`.
        """
        names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
        return None if names is None else [str(name) for name in names]

    def n_features(self, model: Any) -> int | None:
        """Return the number of the model's columns, or None if the model does not record it."""
        return len(self.feature_names(model) or ()) or getattr(model, "n_features_in_", None)

    def column_kinds(self, model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
        """Return the columns that the model shows to be numeric or categorical. By default none.

        `form` is the form of the user's samples, or None if they are a Table.
        """
        return ColumnKinds()

    def encoder(self, model: Any) -> FeatureEncoder | None:
        """Return the model's own mapping from names to columns, if it merges names by a rule."""
        return None

    def prepare(self, model: Any) -> Any:
        """Return the object that stands for the model from here on, such as a runtime session.

        `matches` must accept the result too.
        """
        return model

    def title(self, model: Any) -> str:
        """Return what the report calls the model."""
        package = type(model).__module__.partition(".")[0]
        class_name = f"{package}.{type(model).__name__}".removeprefix("__main__.")
        return getattr(model, "__name__", class_name)


ADAPTERS = Registry[ModelAdapter]("model adapter", "unswayed.adapters.libraries")

AdapterClass = TypeVar("AdapterClass", bound=type[ModelAdapter])


def register_adapter(adapter_class: AdapterClass) -> AdapterClass:
    """Make the audit use an adapter. This works as a class decorator.

    Parameters
    ----------
    adapter_class : type
        A subclass of `ModelAdapter` whose constructor needs no arguments.

    Returns
    -------
    type
        The same class.

    Raises
    ------
    UnswayedError
        If the class is not a `ModelAdapter`, has no `name`, or has the name of another adapter.

    Examples
    --------
    >>> from unswayed.adapters import ModelAdapter, register_adapter
    >>> @register_adapter
    ... class Nameless(ModelAdapter):
    ...     pass
    Traceback (most recent call last):
    unswayed.errors.UnswayedError: The adapter Nameless has no name. Set its attribute `name`.

    The docstring of `unswayed.adapters` has a complete example.
    """
    if not (isinstance(adapter_class, type) and issubclass(adapter_class, ModelAdapter)):
        raise UnswayedError("register_adapter takes a subclass of ModelAdapter, not an instance.")
    if not isinstance(getattr(adapter_class, "name", None), str):
        raise UnswayedError(
            f"The adapter {adapter_class.__name__} has no name. Set its attribute `name`."
        )
    ADAPTERS.register(adapter_class())
    return adapter_class


def unregister_adapter(name: str) -> None:
    """Stop using an adapter, for example at the end of a test.

    Parameters
    ----------
    name : str
        The adapter's `name`.

    Raises
    ------
    KeyError
        If no adapter is registered under that name.

    Examples
    --------
    >>> from unswayed.adapters import unregister_adapter
    >>> unregister_adapter("never registered")
    Traceback (most recent call last):
    KeyError: 'never registered'
    """
    ADAPTERS.unregister(name)
