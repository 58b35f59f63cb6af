"""Fitting an image classifier and converting images to tensors."""

from collections.abc import Sequence

import torch

from unswayed.attacks.lp.inputs import checked_pair
from unswayed.data.images import Images
from unswayed.modelfile.images import ImageClassifier
from unswayed.models.config import Runtime
from unswayed.models.image_config import ImageTrainingConfig
from unswayed.results.ball_audit import Class
from unswayed.threats import Threat
from unswayed.training.images import classes_of, fit_images, new_network


def fit_classifier(
    images: Images,
    validation: Images | None,
    threat: Threat,
    recipe: ImageTrainingConfig,
    runtime: Runtime,
) -> ImageClassifier:
    classes = classes_of(images)
    network = new_network(images, recipe, len(classes), runtime.device)
    fit = fit_images(network, images, validation, threat.as_ball(), recipe, runtime)
    return ImageClassifier(network, threat, recipe, fit, classes, images.x.shape[1:])


def tensors(
    images: Images, classes: Sequence[Class], threat: Threat
) -> tuple[torch.Tensor, torch.Tensor]:
    return checked_pair(images.values(), images.numbers(classes), threat.as_ball())
