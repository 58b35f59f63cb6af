"""A fitted detector together with the record of how it was made.

Training returns a `ModelBundle`, and a detector's model file stores exactly one.
"""

from dataclasses import dataclass, replace

from unswayed.data.expected import ExpectedColumns
from unswayed.extractors.text_column import reads_words
from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Validation
from unswayed.results.training_history import Calibration, History

Label = int | float | bool | str


@dataclass(frozen=True)
class ModelBundle:
    """Everything that is known about a fitted detector. Only `model` is needed to score samples."""

    model: DetectorModel
    config: DetectorConfig
    """The settings that it was trained with."""
    validation: Validation
    """Its error rates at the thresholds that training chose. Calibration leaves these unchanged."""
    classes: tuple[Label, Label] = (0, 1)
    """The user's labels for benign and for malicious samples."""
    history: History | None = None
    """A summary of the training data. Model files before format 5 have none."""
    calibration: Calibration | None = None
    """The record of the latest calibration, if the thresholds were set again after training."""
    extractor: str | None = None
    """The extractor and version whose features the model is for, such as "pe/1", if known."""

    @property
    def expected_columns(self) -> ExpectedColumns:
        """The columns that a table needs, and what else the record of the extractor requires."""
        columns = self.model.expected_columns
        return replace(columns, extractor=self.extractor, reads_words=reads_words(self.extractor))
