"""The settings for training a detector under a discrete threat.

`image_config` has their counterpart for Lp-ball threats.
"""

from typing import Literal, get_args

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.models.config_common import check_beta, check_choice
from unswayed.models.detector_model import METHODS, Method
from unswayed.util.checks import check_count, check_fraction

ModelKind = Literal["trees", "mlp"]
DEFAULT_EPOCHS = 20
# These methods run no attack during training, and so need no gradients.
TREE_METHODS = ("certified", "natural", "normalized")


class DetectorConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """How a detector is trained. Invalid settings raise UnswayedError.

    Model files and checkpoints depend on the names and the order of the fields.
    """

    method: Method = "certified"
    fpr: float = 0.05
    """The false-positive rate that the thresholds must keep on the validation data."""
    free_share: float = 0.1
    """The share of that rate which goes to the uncertified submodel, for the method certified."""
    seed: int = 0
    model: ModelKind | None = None
    """The kind of model that was asked for, or None for the method's default."""
    epochs: int | None = None
    """For networks only. None stands for `DEFAULT_EPOCHS`."""
    beta: float | None = None
    """For the method trades only. None stands for `DEFAULT_TRADES_BETA`."""
    min_count: int = 1
    """Features that fewer training samples have are left out."""

    @property
    def kind(self) -> ModelKind:
        """The kind of model to train. The default is trees, unless the method needs gradients."""
        if self.model:
            return self.model
        return "trees" if self.method in TREE_METHODS else "mlp"

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS, "a discrete threat")
        check_choice("model", self.kind, get_args(ModelKind), "a discrete threat")
        if self.kind == "trees" and self.method not in TREE_METHODS:
            raise UnswayedError(f"The method {self.method} needs gradients. Use the model mlp.")
        if self.kind == "trees" and self.epochs is not None:
            raise UnswayedError("Trees have no epochs. Leave them out, or use the model mlp.")
        if self.epochs is not None and self.epochs < 1:
            raise UnswayedError(f"There must be at least one epoch, not {self.epochs}.")
        check_beta(self.beta, self.method, ["trades"])
        check_fraction("fpr", self.fpr)
        check_count("min_count", self.min_count)
        if not 0 <= self.free_share < 1:
            raise UnswayedError(
                "The free share, which is the uncertified submodel's share of the false-positive "
                f"rate, must be at least 0 and under 1, and is {self.free_share}."
            )
