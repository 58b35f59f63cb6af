"""The model file: a zip of a JSON document and any weights, checked whenever it is opened."""

from unswayed.modelfile.archive import holds_image_classifier
from unswayed.modelfile.detectors import read_model, write_model

__all__ = ["holds_image_classifier", "read_model", "write_model"]
