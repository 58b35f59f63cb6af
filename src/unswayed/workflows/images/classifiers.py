"""From images to a model file, and from a model file and images to a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from unswayed.attacks.ball.batches import checked_pair
from unswayed.auditing.ball import audit_ball
from unswayed.auditing.docket import Limits
from unswayed.data.images import Images, read_images
from unswayed.errors import UnswayedError
from unswayed.files import writing
from unswayed.modelfile.images import ImageClassifier, read_image_classifier
from unswayed.models.mlp import find_device
from unswayed.results.ball import BallReport, Class
from unswayed.results.detection import Fit
from unswayed.threats import Threat
from unswayed.training.images import classes_of, fit_images, new_network
from unswayed.training.recipe import Recipe
from unswayed.training.settings import Runtime


def train(
    data: Sequence[Path],
    validation: Sequence[Path],
    threat: Threat,
    recipe: Recipe,
    output: Path,
    runtime: Runtime,
) -> Fit:
    images = read_images(data, "train", threat.as_ball())
    given = read_images(validation, "validation", threat.as_ball()) if validation else None
    model = fit_classifier(images, given, threat, recipe, runtime)
    if runtime.writes:
        model.save(output)
        runtime.discard_checkpoints()
    return model.fit


def audit(
    path: Path,
    data: Sequence[Path],
    threat: Threat | None,
    *,
    sample: int | None,
    limits: Limits,
    seed: int,
    device: str,
) -> BallReport:
    """A row's id is its place in the data."""
    model = read_image_classifier(path).to(find_device(device))
    rules = threat or model.threat
    images = read_images(data, "test", rules.as_ball())
    if images.x.shape[1:] != model.shape:
        raise UnswayedError(
            f"{data[0]}: its images have shape {images.x.shape[1:]}, with the channels first, and "
            f"{path} takes {model.shape}."
        )
    rows = images.sample(sample, seed)
    x, y = tensors(images[rows], model.classes, rules)
    return audit_ball(model, x, y, rules, limits, seed, rows.tolist())


def write_witnesses(report: BallReport, path: Path) -> None:
    """With the true labels, so that the file can be audited or trained on in its turn."""
    rows = [row for row in report.rows if row.witness]
    x = np.array([row.witness.input for row in rows if row.witness], np.float32)
    with writing(path) as stream:
        np.savez_compressed(stream, x=x, y=[r.label for r in rows], ids=[int(r.id) for r in rows])


def fit_classifier(
    images: Images, validation: Images | None, threat: Threat, recipe: Recipe, runtime: Runtime
) -> ImageClassifier:
    classes = classes_of(images)
    network = new_network(images, recipe, len(classes), runtime.device)
    fit = fit_images(network, images, validation, threat.as_ball(), recipe, runtime)
    return ImageClassifier(network, threat, recipe, fit, classes, images.x.shape[1:])


def tensors(
    images: Images, classes: Sequence[Class], threat: Threat
) -> tuple[torch.Tensor, torch.Tensor]:
    return checked_pair(images.values(), images.numbers(classes), threat.as_ball())
