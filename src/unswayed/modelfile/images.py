"""The image classifier that training under an Lp-ball threat produces, and its model file.

The file stores the name of the architecture and the weights, but no code. Importing this module
loads PyTorch.
"""

from collections.abc import Mapping, Sequence

import safetensors.torch
import torch
from msgspec import field
from torch import nn

from unswayed.errors import UnswayedError
from unswayed.modelfile.archive import (
    FORMAT_NAME,
    FORMAT_VERSION,
    DocumentHeader,
    read_archive,
    write_archive,
)
from unswayed.models.architectures import make_network
from unswayed.models.config import ImageTrainingConfig
from unswayed.results.ball_audit import ClassLabel
from unswayed.results.detection import Fit
from unswayed.threats import Threat
from unswayed.threats.naming import NAMING_VERSION
from unswayed.util.files import StrPath


class _ImageDocument(DocumentHeader, forbid_unknown_fields=True):
    """An image classifier's `model.json`. `ImageClassifier` describes the fields."""

    threat: Threat
    config: ImageTrainingConfig = field(name="recipe")
    fit: Fit
    classes: list[ClassLabel]
    shape: tuple[int, ...]


class ImageClassifier(nn.Module):
    """A PyTorch module that was trained under an Lp-ball threat, with the record of its training.

    `unswayed.load` returns one for a model that `unswayed train` fitted on images. It starts in
    evaluation mode. Each parameter is kept as an attribute of the same name.

    Parameters
    ----------
    network : torch.nn.Module
        The trained network, which has the architecture that `recipe.model` names.
    threat : Threat
        The Lp-ball threat that it was trained under. `unswayed.audit` uses it by default.
    recipe : ImageTrainingConfig
        The training settings, such as `method`, `model` and `epochs`.
    fit : Fit
        Its error and robust error on the validation samples.
    classes : sequence of int or str
        The label that each logit stands for.
    shape : sequence of int
        The shape of one input, such as (channels, height, width).

    Examples
    --------
    We wrap an untrained network here, only to have a file to load.

    >>> import torch
    >>> import unswayed
    >>> from unswayed.results.detection import Rate
    >>> ImageClassifier(
    ...     network=unswayed.make_network("mlp", (1, 4, 4), 2),
    ...     threat=unswayed.Threat.load("linf:0.1"),
    ...     recipe=ImageTrainingConfig(method="natural", model="mlp"),
    ...     fit=Fit(
    ...         training_rows=0, epoch=0, error=Rate(1, 2), robust_error=Rate(2, 2), judge="PGD"
    ...     ),
    ...     classes=["cat", "dog"],
    ...     shape=(1, 4, 4),
    ... ).save("pets.unswayed")
    >>> classifier = unswayed.load("pets.unswayed")
    >>> classifier.classes
    ['cat', 'dog']
    >>> classifier(torch.zeros(5, *classifier.shape)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        network: nn.Module,
        threat: Threat,
        recipe: ImageTrainingConfig,
        fit: Fit,
        classes: Sequence[ClassLabel],
        shape: Sequence[int],
    ) -> None:
        super().__init__()
        self.network = network
        self.threat = threat
        self.recipe = recipe
        self.fit = fit
        self.classes = list(classes)
        self.shape = tuple(shape)
        self.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Compute the logits of a batch of inputs.

        Parameters
        ----------
        x : torch.Tensor of shape (n_samples, *shape)
            The inputs, scaled as in training. Pixel values run from 0 to 1.

        Returns
        -------
        torch.Tensor of shape (n_samples, n_classes)
            A logit for each of `classes`.

        Raises
        ------
        UnswayedError
            If the inputs do not have the shape that the model was trained on.
        """
        if tuple(x.shape[1:]) != self.shape:
            raise UnswayedError(
                f"The model takes inputs of shape {self.shape}, not {tuple(x.shape[1:])}."
            )
        logits: torch.Tensor = self.network(x)
        return logits

    def save(self, path: StrPath) -> None:
        """Write a model file, which `unswayed.load` and the commands can open.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only once the new one is complete.

        Raises
        ------
        UnswayedError
            If the file cannot be written.
        """
        document = _ImageDocument(
            format=FORMAT_NAME,
            version=FORMAT_VERSION,
            naming_version=NAMING_VERSION,
            threat=self.threat,
            config=self.recipe,
            fit=self.fit,
            classes=self.classes,
            shape=self.shape,
        )
        tensors = {name: tensor.contiguous() for name, tensor in self.network.state_dict().items()}
        write_archive(path, document, safetensors.torch.save(tensors))


def read_image_classifier(path: StrPath) -> ImageClassifier:
    """Read an image classifier's model file. Raises UnswayedError if anything in it is wrong."""
    archive = read_archive(path)
    with archive.parse(_ImageDocument) as document:
        document.threat.as_ball()  # This refuses a threat that is not an Lp ball.
        # The meta device allocates no memory, however large a network the file describes.
        with torch.device("meta"):
            network = make_network(
                document.config.model or "", document.shape, len(document.classes)
            )
        stored_tensors = safetensors.torch.load(archive.weights or b"")
        tensors = {name: tensor.clone() for name, tensor in stored_tensors.items()}
        has_duplicate_classes = len(set(document.classes)) < len(document.classes)
        if _layout(tensors) != _layout(network.state_dict()) or has_duplicate_classes:
            raise UnswayedError("its weights do not fit its network")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UnswayedError("its weights are not finite")
        network.load_state_dict(tensors, assign=True)
    return ImageClassifier(
        network=network,
        threat=document.threat,
        recipe=document.config,
        fit=document.fit,
        classes=document.classes,
        shape=document.shape,
    )


def _layout(tensors: Mapping[str, torch.Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
