"""Former home of two functions, kept until the modules that import them are updated."""

from unswayed.training.images import fit_classifier, tensors

__all__ = ["fit_classifier", "tensors"]
