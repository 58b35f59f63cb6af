"""A network that was trained under a ball, and its file."""

from collections.abc import Sequence

import safetensors.torch
import torch
from torch import nn

from unswayed.errors import UnswayedError
from unswayed.modelfile.archive import Envelope, envelope, opened, write_archive
from unswayed.models.architectures import make_network
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.ball_audit import Class
from unswayed.results.detection import Fit
from unswayed.threats import Threat
from unswayed.util.files import StrPath


class _Document(Envelope, forbid_unknown_fields=True):
    threat: Threat
    recipe: ImageTrainingConfig
    fit: Fit
    classes: list[Class]
    shape: tuple[int, ...]


class ImageClassifier(nn.Module):
    """Takes inputs of `shape`, and gives a logit for each of `classes`."""

    def __init__(
        self,
        network: nn.Module,
        threat: Threat,
        recipe: ImageTrainingConfig,
        fit: Fit,
        classes: Sequence[Class],
        shape: Sequence[int],
    ) -> None:
        super().__init__()
        self.network, self.threat, self.recipe, self.fit = network, threat, recipe, fit
        self.classes, self.shape = list(classes), tuple(shape)
        self.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if tuple(x.shape[1:]) != self.shape:
            raise UnswayedError(
                f"The model takes inputs of shape {self.shape}, not {tuple(x.shape[1:])}."
            )
        logits: torch.Tensor = self.network(x)
        return logits

    def save(self, path: StrPath) -> None:
        document = _Document(
            *envelope(), self.threat, self.recipe, self.fit, self.classes, self.shape
        )
        tensors = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        write_archive(path, document, safetensors.torch.save(tensors))


def read_image_classifier(path: StrPath) -> ImageClassifier:
    with opened(path, _Document) as (document, weights):
        document.threat.as_ball()
        with torch.device("meta"):  # so that the file's own claims allocate nothing
            network = make_network(
                document.recipe.model or "", document.shape, len(document.classes)
            )
        tensors = {k: v.clone() for k, v in safetensors.torch.load(weights or b"").items()}
        expected, found = (
            {name: (value.shape, value.dtype) for name, value in values.items()}
            for values in (network.state_dict(), tensors)
        )
        if found != expected or len(set(document.classes)) < len(document.classes):
            raise UnswayedError("its weights do not fit its network")
        if not all(value.isfinite().all() for value in tensors.values()):
            raise UnswayedError("its weights are not finite")
        network.load_state_dict(tensors, assign=True)
    return ImageClassifier(
        network, document.threat, document.recipe, document.fit, document.classes, document.shape
    )
