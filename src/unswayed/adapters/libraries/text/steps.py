"""Listing the steps of a pipeline, through nested pipelines, searches and threshold wrappers."""

from typing import Any

from unswayed.adapters.context import WrapperThreshold
from unswayed.adapters.estimators.wrappers import unwrap
from unswayed.adapters.libraries.sklearn.structure import steps_of


def pipeline_steps(model: Any) -> tuple[list[Any], WrapperThreshold | None]:
    """Return the steps that a sample goes through, and the threshold of a wrapper on the way.

    A model that is no pipeline is its own only step.
    """
    inner, wrappers = unwrap(model)
    if wrappers.normalizer is not None:
        return [model], None
    *transformers, final = steps_of(inner)
    if final is inner:
        return [final], wrappers.threshold
    final_steps, threshold = pipeline_steps(final)
    return [*transformers, *final_steps], wrappers.threshold or threshold
