"""The estimators inside an estimator, and whether any of them behaves unlike its library's."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

_LIBRARIES = "sklearn", "lightgbm", "xgboost", "unswayed"
SCORING_METHODS = "predict", "predict_proba", "decision_function"
# A subclass may replace these, because no score depends on them.
_HARMLESS_METHODS = {
    "__init__", "__repr__", "__str__", "__getstate__", "__setstate__", "__sklearn_tags__",
    "__sklearn_clone__", "fit", "partial_fit", "get_params", "set_params", "score", "save",
    "save_model", "calibrate", "floor", "radius",
}  # fmt: skip


def is_from(model: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def is_library_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _LIBRARIES


def components(model: Any) -> list[Any]:
    """Return the model and every estimator that it holds, at any depth, fitted or not."""
    found, seen, pending = [], set(), [model]
    while pending:
        if id(value := pending.pop()) in seen or isinstance(value, type):
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, np.ndarray):
            pending += list(value.flat) if value.dtype == object else []
        elif any(hasattr(type(value), name) for name in ("fit", "predict", "predict_proba")):
            found.append(value)
            pending += getattr(value, "__dict__", {}).values()
    return found


def replaced_methods(model: Any) -> Iterator[str]:
    """Yield the library's methods that a subclass, or the object itself, replaces.

    Such a model may answer like its parent on every row that we try, and otherwise elsewhere.
    """
    kinds = type(model).__mro__
    own = [vars(kind) for kind in kinds[:-1] if not is_library_class(kind)]
    for members in getattr(model, "__dict__", {}), *own:
        for name, member in members.items():
            is_code = inspect.isroutine(member) or isinstance(member, property) or callable(member)
            if is_code and name not in _HARMLESS_METHODS and not name.startswith("set_"):
                owners = [kind for kind in kinds if name in vars(kind)]
                is_first = members is getattr(model, "__dict__", None) or not is_library_class(
                    owners[0]
                )
                if is_first and any(map(is_library_class, owners)):
                    yield name
