"""The result of `info`: how the model in a file was trained, and what its guarantee covers."""

from typing import Any, Literal

from msgspec import Struct

from unswayed.results.ball_audit import ClassLabel
from unswayed.results.detection import Fit, Validation
from unswayed.results.training_history import Calibration, DatasetSummary

CoreKind = Literal["monotone", "leaning", "bounded"]
"""A "leaning" core is non-monotone and budget-bounded. A "bounded" one is non-monotone and reads
values. Its floor comes from the leaves that each sample can reach."""


class Info(Struct, frozen=True, tag_field="kind"):
    """What `info` says about every kind of model. In JSON, the key `kind` names the subclass."""

    method: str
    """The training method."""
    model: str
    """The type of model, such as "trees" or "cnn"."""
    threat: str
    """The threat in words."""
    rules: dict[str, Any]
    """The threat as data, which `Threat.load` accepts."""
    leaves_out: list[str]
    """What the guarantee does not cover, in words."""


class DetectorInfo(Info, frozen=True, tag="relation"):
    """The description of a detector, which is trained for a discrete threat."""

    core: CoreKind | None
    """The type of certified submodel, if any."""
    has_free_part: bool
    """Whether there is an uncertified submodel."""
    features_known: int
    features_read: int
    """How many of the known features the model uses."""
    target_fpr: float
    """The FPR that the model was trained for. A calibration has a target of its own."""
    trained_on: DatasetSummary | None
    """None for model files older than format 5, as is `validated_on`."""
    validated_on: DatasetSummary | None
    validation: Validation
    calibration: Calibration | None
    """The latest calibration, if there was one."""
    domains: dict[str, dict[str, Any]]
    """The `kind`, and any `categories`, of each feature that is not a plain 0/1 feature."""
    extractor: str | None
    """The extractor and version whose features the model is for, such as "pe/1", if known."""
    judges: list[str]
    """The kinds of file that the detector gives verdicts on, in words."""


class ImageInfo(Info, frozen=True, tag="ball"):
    """The description of an image classifier, which is trained for an Lp-ball threat."""

    classes: list[ClassLabel]
    shape: tuple[int, ...]
    """The shape of one input."""
    fit: Fit
