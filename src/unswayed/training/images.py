"""From arrays of images to a fitted network: hold out, draw batches, augment, train."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unswayed.data.images import Images
from unswayed.errors import UnswayedError
from unswayed.models.architectures import make_network
from unswayed.models.config import Runtime
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.ball_audit import Class
from unswayed.results.detection import Fit
from unswayed.threats.ball import Ball
from unswayed.training.ball_fit import BallFit
from unswayed.training.ball_objectives import Objective
from unswayed.util.text import format_count
from unswayed.util.torch import find_device, fork_rng

MAX_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.1
_PADDING = 4


@dataclass(frozen=True)
class ImageBatches:
    images: Images
    classes: Sequence[Class]
    size: int = 128
    shuffles: bool = False
    augments: bool = False

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        count, labels = len(self.images), torch.from_numpy(self.images.numbers(self.classes))
        # Drawn before any attack does, so that all processes of a team have the same batches.
        order = torch.randperm(count) if self.shuffles else torch.arange(count)
        # Even parts, since batch normalisation cannot take a last batch of one.
        for rows in order.tensor_split(-(-count // self.size)):
            x = torch.from_numpy(self.images.values(rows.numpy()))
            yield _cropped_and_flipped(x) if self.augments else x, labels[rows]


def classes_of(images: Images) -> list[Class]:
    classes: list[Class] = np.unique(images.y).tolist()
    if not 2 <= len(classes) < len(images):
        raise UnswayedError(
            f"There are {format_count(len(images), 'training image')} with {len(classes):,} "
            "distinct "
            "labels. Training needs at least two classes, and more images than classes."
        )
    return classes


def new_network(
    images: Images, recipe: ImageTrainingConfig, outputs: int, device: str
) -> nn.Module:
    with fork_rng(recipe.seed):
        network = make_network(recipe.model or "cnn", images.x.shape[1:], outputs)
    return network.to(find_device(device))


def fit_images(
    module: nn.Module,
    images: Images,
    validation: Images | None,
    ball: Ball,
    recipe: ImageTrainingConfig,
    runtime: Runtime,
    objective: Objective | None = None,
) -> Fit:
    """Without `validation`, a tenth of the images is held out, and at most MOST_HELD_OUT."""
    classes = classes_of(images)
    if validation is None:
        held = np.zeros(len(images), bool)
        count = min(MAX_HELD_OUT, max(1, round(_HELD_OUT_SHARE * len(images))))
        held[images.sample(count, recipe.seed)] = True
        images, validation = images[~held], images[held]
    elif validation.x.shape[1:] != images.x.shape[1:]:
        raise UnswayedError("The validation images differ in shape from the training images.")
    batches = ImageBatches(images, classes, recipe.batch_size or 1, True, recipe.is_residual)
    task = BallFit(
        module, ball, recipe, batches, ImageBatches(validation, classes), "auto", objective
    )
    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    fit, seconds = task.run(runtime.checkpoint_of("free"))
    module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    runtime.seconds += seconds
    return fit


def _cropped_and_flipped(x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    padded = functional.pad(x, [_PADDING] * 4, value=float(x.min()))
    corners = torch.randint(2 * _PADDING + 1, (len(x), 2)).tolist()
    crops = torch.stack(
        [
            image[:, i : i + height, j : j + width]
            for image, (i, j) in zip(padded, corners, strict=True)
        ]
    )
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, crops.flip(3), crops)
