"""Finding the estimators inside an estimator, and any methods that a user has overridden.

A conversion assumes that a model computes what its library's class computes. A subclass can agree
with its parent on every sample that the fidelity check tries and still differ elsewhere, so
overridden methods are looked for directly.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unswayed.adapters.estimators.base import estimator_adapters, package_of

# An object whose class has one of these counts as an estimator.
_ESTIMATOR_METHODS = "fit", "predict", "predict_proba"
_SCORING_METHODS = "predict", "predict_proba", "decision_function"
# A subclass may override these, because no score depends on them.
_HARMLESS_METHODS = {
    "__init__", "__repr__", "__str__", "__getstate__", "__setstate__", "__sklearn_tags__",
    "__sklearn_clone__", "fit", "partial_fit", "get_params", "set_params", "score", "save",
    "save_model", "calibrate", "floor", "radius",
}  # fmt: skip


def library_packages() -> set[str]:
    """Return the top-level packages whose estimators we know, our own among them."""
    return {adapter.package for adapter in estimator_adapters()}


def find_components(model: Any) -> list[Any]:
    """Return the model and then every estimator that it holds, at any depth, fitted or not."""
    components = []
    seen = set()
    pending = [model]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, type):
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, np.ndarray):
            if value.dtype == object:
                pending += list(value.flat)
        elif any(hasattr(type(value), name) for name in _ESTIMATOR_METHODS):
            components.append(value)
            pending += getattr(value, "__dict__", {}).values()
    return components


def overridden_methods(model: Any) -> Iterator[str]:
    """Yield the library methods that the object itself, or a user's subclass, overrides."""
    packages = library_packages()
    classes = type(model).__mro__

    def is_library_class(cls: type) -> bool:
        return package_of(cls) in packages

    def classes_defining(name: str) -> list[type]:
        return [cls for cls in classes if name in vars(cls)]

    for name in _methods_that_may_affect_scores(getattr(model, "__dict__", {})):
        if any(map(is_library_class, classes_defining(name))):
            yield name
    for cls in classes[:-1]:  # the last is `object`
        if is_library_class(cls):
            continue
        for name in _methods_that_may_affect_scores(vars(cls)):
            in_effect, *shadowed = classes_defining(name)
            if not is_library_class(in_effect) and any(map(is_library_class, shadowed)):
                yield name


def first_overridden_method(model: Any) -> str | None:
    """Return a method that is overridden in the model or in any estimator inside it."""
    for component in find_components(model):
        for name in overridden_methods(component):
            return name
    return None


def overridden_scoring_method(model: Any) -> str | None:
    """Return `predict`, `predict_proba` or `decision_function`, if the model overrides one."""
    return next((name for name in overridden_methods(model) if name in _SCORING_METHODS), None)


def _methods_that_may_affect_scores(members: Mapping[str, Any]) -> Iterator[str]:
    for name, member in members.items():
        is_code = inspect.isroutine(member) or isinstance(member, property) or callable(member)
        if is_code and name not in _HARMLESS_METHODS and not name.startswith("set_"):
            yield name
