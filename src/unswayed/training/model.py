"""A fitted detector with all that its file keeps."""

from dataclasses import dataclass

from unswayed.models.scorer import Scorer
from unswayed.results.detection import Validation
from unswayed.results.history import Calibration, History
from unswayed.training.settings import Settings

Label = int | float | bool | str


@dataclass(frozen=True)
class StoredModel:
    scorer: Scorer
    settings: Settings
    validation: Validation
    """At the cut-offs of the fit."""
    classes: tuple[Label, Label] = (0, 1)
    history: History | None = None
    """Files before format 5 have none."""
    calibration: Calibration | None = None
