"""What a model file says about itself."""

from typing import Any, Literal

from msgspec import Struct

from unswayed.results.ball_audit import Class
from unswayed.results.detection import Fit, Validation
from unswayed.results.training_history import Calibration, DatasetSummary


class Info(Struct, frozen=True, tag_field="kind"):
    method: str
    model: str
    threat: str
    rules: dict[str, Any]
    leaves_out: list[str]


class DetectorInfo(Info, frozen=True, tag="relation"):
    core: Literal["monotone", "leaning"] | None
    has_free_part: bool
    features_known: int
    features_read: int
    target_fpr: float
    """Of the fit. A calibration has its own."""
    trained_on: DatasetSummary | None
    validated_on: DatasetSummary | None
    validation: Validation
    calibration: Calibration | None


class ImageInfo(Info, frozen=True, tag="ball"):
    classes: list[Class]
    shape: tuple[int, ...]
    fit: Fit
