"""Listing the steps of a pipeline, through nested pipelines, searches and threshold wrappers."""

from typing import Any

from sklearn.pipeline import Pipeline

from unswayed.adapters.context import WrapperThreshold
from unswayed.adapters.estimators.wrappers import unwrap


def pipeline_steps(model: Any) -> tuple[list[Any], WrapperThreshold | None]:
    """Return the steps that a sample goes through, and the threshold of a wrapper around them.

    A model that is no pipeline is its own only step.
    """
    inner, wrappers = unwrap(model)
    if type(inner) is not Pipeline or wrappers.normalizer is not None:
        return [model if wrappers.normalizer is not None else inner], wrappers.threshold
    *transformers, final = flattened(inner)
    final_steps, threshold = pipeline_steps(final)
    return [*transformers, *final_steps], wrappers.threshold or threshold


def flattened(step: Any) -> list[Any]:
    """Return the steps of a pipeline and of the pipelines in it, or any other step by itself."""
    if type(step) is Pipeline:
        return [inner for _, part in step.steps for inner in flattened(part)]
    return [] if step in (None, "passthrough") else [step]
