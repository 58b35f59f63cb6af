"""A fitted detector with all that its file keeps."""

from dataclasses import dataclass

from unswayed.models.config import DetectorConfig
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Validation
from unswayed.results.training_history import Calibration, History

Label = int | float | bool | str


@dataclass(frozen=True)
class ModelBundle:
    model: DetectorModel
    config: DetectorConfig
    validation: Validation
    """At the cut-offs of the fit."""
    classes: tuple[Label, Label] = (0, 1)
    history: History | None = None
    """Files before format 5 have none."""
    calibration: Calibration | None = None
